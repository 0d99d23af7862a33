"""The program in the child process, and the frames that it speaks (see docs/formats.md).

It is sent as source to any Python from 3.8 on, so it imports nothing but NumPy and the runtime that it hosts.
"""

from __future__ import annotations

import faulthandler
import hashlib
import importlib
import json
import math
import os
import platform
import select
import struct
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    Arrays = dict[str, Any]

MAGIC, VERSION = b"WBFR", 1
FRAME = struct.Struct("<4sI8sII")  # magic, version, verb, bytes of text, number of values
TENSOR = struct.Struct("<IIIQ")  # bytes of name, ONNX element type, rank, bytes of data
SEQUENCE, STRING = 0, 8
DTYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8", 12: "u4", 13: "u8"}
CODES = {np.dtype(dtype).str: code for code, dtype in DTYPES.items()}
MOST_BYTES, MOST_TEXT, MOST_BANNER, MOST_RANK = 1 << 31, 1 << 26, 1 << 16, 32
CPU = "CPUExecutionProvider"


def write_frame(stream: IO[bytes], verb: str, text: str, values: dict[str, Any]) -> None:
    encoded = text.encode(errors="replace")
    stream.write(FRAME.pack(MAGIC, VERSION, verb.encode(), len(encoded), len(values)) + encoded)
    for name, value in values.items():
        _write_value(stream, name.encode(), value)
    stream.flush()


def _write_value(stream: IO[bytes], name: bytes, value: Any) -> None:
    if value is None or isinstance(value, list):
        stream.write(TENSOR.pack(len(name), SEQUENCE, len(value or ()), 0) + name)
        for item in value or ():
            _write_value(stream, b"", item)
        return
    array = np.asarray([value[key] for key in sorted(value)] if isinstance(value, dict) else value)
    if array.dtype.kind in "OU":
        code, data = STRING, memoryview(b"".join(string.encode() + b"\xff" for string in array.flat))
    else:
        code, data = CODES[array.dtype.str], array.ravel().view(np.uint8).data
    dims = struct.pack(f"<{array.ndim}q", *array.shape)
    stream.write(TENSOR.pack(len(name), code, array.ndim, len(data)) + name + dims)
    stream.write(data)


def read_frame(stream: IO[bytes]) -> tuple[str, str, dict[str, Any]]:
    """Raises EOFError if the stream ends, and ValueError if it holds no frame."""
    magic, version, verb, length, count = FRAME.unpack(_read(stream, FRAME.size).data)
    if (magic, version) != (MAGIC, VERSION):
        raise ValueError(f"expected a frame of version {VERSION}, and got {magic!r}")
    text = _read(stream, length, MOST_TEXT).tobytes().decode(errors="replace")
    return verb.rstrip(b"\0").decode(), text, dict(_read_value(stream) for _ in range(count))


def skip_to_hello(stream: IO[bytes]) -> None:
    """A child's first frame may come after a login banner."""
    hello, seen = FRAME.pack(MAGIC, VERSION, b"hello", 0, 0), b""
    for _ in range(MOST_BANNER):
        seen = seen[1 - len(hello) :] + _read(stream, 1).tobytes()
        if seen == hello:
            return
    raise ValueError(f"it printed over {MOST_BANNER} bytes as it started")


def _read_value(stream: IO[bytes], nested: bool = False) -> tuple[str, Any]:
    length, code, rank, size = TENSOR.unpack(_read(stream, TENSOR.size).data)
    name = _read(stream, length, MOST_TEXT).tobytes().decode()
    if code == SEQUENCE and not nested:
        return name, [_read_value(stream, nested=True)[1] for _ in range(rank)]
    shape = _read(stream, 8 * rank, 8 * MOST_RANK).view("<i8").tolist()
    if code == STRING:
        strings = _read(stream, size).tobytes().split(b"\xff")[:-1]  # UTF-8 never has that byte
        return name, np.array([string.decode() for string in strings], object).reshape(shape)
    if code not in DTYPES or min(shape, default=0) < 0 or size != math.prod(shape) * np.dtype(DTYPES[code]).itemsize:
        raise ValueError(f"no tensor has type {code}, shape {shape} and {size} bytes")
    return name, _read(stream, size).view(DTYPES[code]).reshape(shape)


def _read(stream: Any, size: int, most: int = MOST_BYTES) -> np.ndarray:
    if size > most:
        raise ValueError(f"a part claims {size} bytes, and the limit is {most}")
    data = np.empty(size, np.uint8)
    if stream.readinto(data) != size:
        raise EOFError
    return data


class Missing(Exception):
    """The runtime or the hardware is not there."""


def lend_weights(ort: Any, options: Any, weights: Arrays, big: bool) -> list[Any]:
    """Gives a session the weights that `Program.with_placeholders` left out. Keep the result as long as the session.

    A recent ONNX Runtime reads them where they are. Packing would copy them after all, so a big model goes without.
    """
    if big:
        options.add_session_config_entry("session.disable_prepacking", "1")
    if not hasattr(options, "add_external_initializers_from_files_in_memory"):
        values = [ort.OrtValue.ortvalue_from_numpy(weight) for weight in weights.values()]
        options.add_external_initializers(list(weights), values)
        return values
    files = [np.ravel(weight).view(np.uint8) for weight in weights.values()]
    if files:
        names, sizes = [str(position) for position in range(len(files))], [file.size for file in files]
        options.add_external_initializers_from_files_in_memory(names, files, sizes)
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    return files


class OnnxRuntime:
    def __init__(self, provider: str, options: dict[str, str], plugin: str, library: str | None) -> None:
        import onnxruntime as ort

        ort.disable_telemetry_events()
        ort.set_default_logger_severity(3)
        self.ort, self.provider, self.options, self.devices = ort, provider, options, []
        self.facts = {"runtime": f"onnxruntime {ort.__version__}", "system": [platform.system(), platform.machine()]}
        built_in = self.facts["providers"] = ort.get_available_providers()
        if provider in built_in and not library:
            return
        absent = f"onnxruntime {ort.__version__} in {sys.executable} has only {', '.join(built_in)}"
        try:
            package = None if library else importlib.import_module(plugin)
        except ImportError:
            raise Missing(absent) from None
        if not hasattr(ort, "register_execution_provider_library"):
            raise Missing(f"{absent}, and is too old for plugins")
        ort.register_execution_provider_library(
            provider, package.get_library_path() if package else os.path.abspath(os.path.expanduser(library or ""))
        )
        self.devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]
        if not self.devices:
            raise Missing(f"the plugin for {provider} finds no hardware that it can use")
        if package and hasattr(package, "get_qnn_htp_path") and options.get("backend_type") == "htp":
            del options["backend_type"]
            options["backend_path"] = package.get_qnn_htp_path()

    def compile(self, model: bytes, weights: Arrays, options: dict[str, str], feed: Arrays) -> tuple[Any, Any]:
        """A function that runs the model, and the providers that took its nodes."""
        if hasattr(self.ort.InferenceSession, "get_provider_graph_assignment_info"):
            session = self._session(model, weights, options)
            parts = session.get_provider_graph_assignment_info()
            nodes = {node.name: part.ep_name for part in parts for node in part.get_nodes()}
        else:  # before 1.24, only the profile of a run tells
            with tempfile.TemporaryDirectory() as folder:
                session = self._session(model, weights, options, profile=os.path.join(folder, "profile"))
                session.run(None, feed)
                with open(session.end_profiling(), encoding="utf-8") as file:
                    events = [event for event in json.load(file) if event["name"].endswith("_kernel_time")]
            nodes = {event["name"][: -len("_kernel_time")]: event["args"]["provider"] for event in events}
        return lambda feed: session.run(None, feed), {"nodes": nodes}

    def _session(self, model: bytes, weights: Arrays, extra: dict[str, str], profile: str = "") -> Any:
        settings = {**self.options, **extra}
        options = self.ort.SessionOptions()
        options.log_severity_level = 3
        options.enable_profiling, options.profile_file_prefix = bool(profile), profile
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        lent = lend_weights(self.ort, options, weights, big=True) if weights else []
        if self.devices:
            options.add_provider_for_devices(self.devices[:1], settings)
        providers = None if self.devices else [(self.provider, settings)]
        session = self.ort.InferenceSession(model, options, providers, enable_fallback=0)
        session.disable_fallback()
        session.lent_weights = lent
        if self.provider not in session.get_providers():
            raise Missing(f"{self.provider} is installed but did not load")
        return session


class OpenVino:
    def __init__(self, target: str, config: dict[str, str]) -> None:
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # importing it sends telemetry
        import openvino

        self.core, self.target, self.config = openvino.Core(), target, config
        self.facts = {"runtime": f"openvino {openvino.get_version().split('-')[0]}"}
        found = self.core.available_devices
        if target.split(":")[0].split(".")[0] not in ["AUTO", "HETERO", *(name.split(".")[0] for name in found)]:
            raise Missing(f"OpenVINO finds no {target}, only {', '.join(found)}")

    def compile(self, model: bytes, weights: Arrays, options: dict[str, str], feed: Arrays) -> tuple[Any, Any]:
        """A function that runs the model, and the precision and hardware that OpenVINO chose."""
        compiled = self.core.compile_model(self._read(model, weights), self.target, {**self.config, **options})
        request = compiled.create_infer_request()

        def run(feed: dict[str, Any]) -> list[Any]:
            request.infer(list(feed.values()))  # by position: an input that a Dropout reads loses its name
            return [
                t.str_data if t.element_type.get_type_name() == "string" else t.data for t in request.output_tensors
            ]

        hardware = compiled.get_property("EXECUTION_DEVICES")
        facts = {"hardware": [hardware] if isinstance(hardware, str) else list(hardware), "precision": None}
        if "INFERENCE_PRECISION_HINT" in compiled.get_property("SUPPORTED_PROPERTIES"):
            facts["precision"] = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        return run, facts

    def _read(self, serialized: bytes, weights: Arrays) -> Any:
        """OpenVINO takes external data only from files, so the model has these weights as inputs."""
        from openvino.op import Constant

        model = self.core.read_model(serialized)
        for parameter in model.get_parameters():
            for name in parameter.output(0).get_names() & weights.keys():
                parameter.output(0).replace(Constant(weights[name], shared_memory=True).output(0))
                model.remove_parameter(parameter)
        return model


class Agent:
    """One method for each verb. Each returns the facts and the values of its reply."""

    def __init__(self) -> None:
        self.parts: dict[str, np.ndarray] = {}
        self.programs: dict[str, Any] = {}
        self.runtime: Any = None
        self.timeout = 0.0

    def open(self, facts: Any, _: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """`files` are options that name a file here. The reply has their full paths, and a digest of their content."""
        self.timeout, paths, digest = facts.pop("timeout"), {}, hashlib.sha256()
        for option, path in facts.pop("files").items():
            paths[option] = os.path.abspath(os.path.expanduser(path))
            if option.endswith("_file"):
                try:
                    digest.update(Path(paths[option]).read_bytes())
                except OSError as error:
                    raise ValueError(f"Cannot read {option} {path}: {error.strerror}. Check the path") from None
        self.runtime = {"onnxruntime": OnnxRuntime, "openvino": OpenVino}[facts.pop("runtime")](**facts)
        return {**self.runtime.facts, "paths": paths, "digest": digest.hexdigest()}, {}

    def store(self, _: Any, parts: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self.parts.update(parts)
        return {}, {}

    def compile(self, facts: Any, feed: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        # Serialized protobuf messages merge when they are joined, so a model is its skeleton and then its weights.
        model = b"".join(self.parts[name].data for name in facts["parts"])
        weights = {name: self.parts[f"array/{name}"] for name in facts["arrays"]}
        self.programs.pop(facts["label"], None)
        self.programs[facts["label"]], found = self.runtime.compile(model, weights, facts["options"], feed)
        return found, {}

    def run(self, facts: Any, feed: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return {}, {str(index): value for index, value in enumerate(self.programs[facts["label"]](feed))}


def _end_with_input() -> None:
    """A runtime that hangs must not outlive its connection."""
    poll = select.poll()
    poll.register(0, getattr(select, "POLLRDHUP", 0))
    poll.poll()
    time.sleep(1)
    os._exit(1)


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print
    if sys.platform == "linux":
        threading.Thread(target=_end_with_input, daemon=True).start()
    agent = Agent()
    write_frame(replies, "hello", "", {})
    while True:
        try:
            verb, text, values = read_frame(sys.stdin.buffer)
        except EOFError:
            return
        if agent.timeout:  # this ends even a hang that holds Python's lock
            faulthandler.dump_traceback_later(agent.timeout + 1, exit=True)
        try:
            facts, values = getattr(agent, verb)(json.loads(text), values)
            verb, text = "ok", json.dumps(facts)
        except Exception as error:
            verb, text, values = "missing" if isinstance(error, (Missing, ImportError)) else "error", str(error), {}
        faulthandler.cancel_dump_traceback_later()
        write_frame(replies, verb, text, values)


if __name__ == "__main__":
    main()
