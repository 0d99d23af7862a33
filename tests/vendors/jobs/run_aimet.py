"""Quantizes with Qualcomm's AIMET, and writes its simulation's layers to dump/, and its scales to q.encodings."""

import onnx
from aimet_onnx import QuantizationSimModel
from aimet_onnx.cross_layer_equalization import equalize_model
from aimet_onnx.layer_output_utils import LayerOutputUtil
from job import run_each


def work(feed, calibration, equalize=False, **types):
    model = onnx.load("model.onnx")
    if equalize:
        equalize_model(model)
    simulation = QuantizationSimModel(model, **types)
    simulation.compute_encodings(calibration)
    inputs = list(feed.values())
    LayerOutputUtil(simulation.model.model, "dump").generate_layer_outputs(inputs if len(inputs) > 1 else inputs[0])
    simulation.export(".", "q", export_model=False)


run_each(work)
