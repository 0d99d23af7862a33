"""Compiles with Canaan's nncase for the K230.

It writes the compiler's own estimate of each layer under ir/, or runs the chip's simulator and writes outputs.npz.
"""

import os
import sys
import sysconfig

import numpy as np
import onnx
from job import run_each

os.environ["DOTNET_ROOT"] = os.path.join(sys.prefix, "dotnet", "lib", "dotnet")
os.environ["DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"] = "1"
os.environ["PATH"] += os.pathsep + sysconfig.get_path("purelib")  # where its simulator lies

import nncase


def compile_model(model, calibration, dump):
    options, quantization = nncase.CompileOptions(), nncase.PTQTensorOptions()
    options.target, options.dump_ir, options.dump_dir = "k230", dump, "ir"
    quantization.samples_count = len(calibration)
    quantization.set_tensor_data([[sample[name] for sample in calibration] for name in calibration[0]])
    quantization.dump_quant_error = quantization.export_quant_scheme = dump
    compiler = nncase.Compiler(options)
    compiler.import_onnx(model.SerializeToString(), nncase.ImportOptions())
    compiler.use_ptq(quantization)
    compiler.compile()
    return compiler


def work(feed, calibration, simulate=False):
    model = onnx.shape_inference.infer_shapes(onnx.load("model.onnx"))
    if not simulate:
        compile_model(model, [feed, *calibration], dump=True)  # it dumps the first sample
        return
    model.graph.output.extend(model.graph.value_info)
    simulator = nncase.Simulator()
    simulator.load_model(compile_model(model, calibration, dump=False).gencode_tobytes())
    for index, value in enumerate(feed.values()):
        simulator.set_input_tensor(index, nncase.RuntimeTensor.from_numpy(value))
    simulator.run()
    outputs = enumerate(model.graph.output)
    np.savez("outputs.npz", **{output.name: simulator.get_output_tensor(at).to_numpy() for at, output in outputs})


run_each(work)
