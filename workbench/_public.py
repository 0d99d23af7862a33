"""Loads the public names. `__init__.py` lists them."""

# ruff: noqa: F401

import logging

import onnxruntime

from ._api import assert_matches, compare, evaluate, quantize, read_log, record, tap
from ._core.errors import WorkbenchError
from ._devices.c_backends.build import get_include
from ._devices.conformance import check_device
from ._devices.discover import devices
from ._devices.protocol import Runtime
from ._devices.registry import device
from ._devices.runtimes import ort_wheels as _wheels
from ._logs.dumps.vsinpu_diff import diff
from ._logs.log import Log
from ._result.comparison import Comparison
from ._result.finding import Finding
from ._result.layer_result import LayerResult
from ._runs.jobs import load
from ._runs.summary import summary
from ._sweep.api import sweep
from ._sweep.result import Sweep, SweepFinding

onnxruntime.disable_telemetry_events()  # in case it was imported before
if _wheels.was_replaced(onnxruntime):
    logging.getLogger("workbench").warning(_wheels.clash(onnxruntime))
