"""Quantizes with AMD's Quark, and writes the layers of its QDQ model, q.onnx, to dump/."""

import sys
from copy import deepcopy
from types import SimpleNamespace

import onnxruntime
from job import run_each
from onnxruntime.quantization import CalibrationDataReader

# Importing Quark compiles its C++ operators, which takes minutes. XINT8 and A8W8 use none of them.
no_library = dict.fromkeys(["get_library_path", "get_legacy_torch_library_path"], lambda *_, **__: "")
sys.modules["quark.onnx.operators.custom_ops.build_custom_ops"] = SimpleNamespace(**no_library)
onnxruntime.SessionOptions.register_custom_ops_library = lambda *_: None


class Reader(CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def work(feed, calibration, config, equalize=True, **options):
    from quark.onnx import ModelQuantizer, QConfig
    from quark.onnx.utils.deploy_utils import dump_model

    settings = deepcopy(QConfig.get_default_config(config))
    settings.global_quant_config.include_cle &= equalize
    settings.global_quant_config.extra_options |= options
    ModelQuantizer(settings).quantize_model("model.onnx", "q.onnx", Reader(calibration))
    dump_model("q.onnx", dump_data_reader=Reader([feed]), dump_float=True, output_dir="dump")


run_each(work)
