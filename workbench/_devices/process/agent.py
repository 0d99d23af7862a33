"""The program in the child process, and the frames that it speaks.

It is sent as source to any Python from 3.8 on, so it imports nothing but NumPy and the runtime that it hosts.
`Runtime` in ../protocol.py says what it expects of that runtime.

A child reads requests on stdin and writes replies on stdout. It starts with an empty `hello` frame, and answers each
request with `ok`, or with `error` or `missing` and a sentence. Both ends come from one installation, so this is no
public interface. The agent's texts are JSON, and its verbs are the methods of `Agent`. Numbers are little-endian:

    frame:  "WBFR"  u32 version  verb[8]  u32 bytes of text  u32 number of values  text  values
    value:  u32 bytes of name  u32 ONNX type  u32 rank  u64 bytes of data  name  i64 shape[rank]  data

Type 0 is a sequence: its rank is its length, and its items follow as values. Each string ends with the byte 0xFF.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import importlib
import inspect
import json
import math
import os
import select
import shutil
import struct
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from typing import IO, Any

import numpy as np

GROUP = "workbench.devices"
# The optional attributes of a runtime that the caller reads.
FACTS = ["version", "precision", "placement", "simulator", "note", "static_shapes", "tflite", "profile"]
FACTS += ["big_models", "failures", "providers", "maps_files"]  # only built-in runtimes have these

MAGIC, VERSION = b"WBFR", 1
FRAME = struct.Struct("<4sI8sII")  # magic, version, verb, bytes of text, number of values
TENSOR = struct.Struct("<IIIQ")  # bytes of name, ONNX element type, rank, bytes of data
SEQUENCE, STRING = 0, 8
DTYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8", 12: "u4", 13: "u8"}
CODES = {np.dtype(dtype).str: code for code, dtype in DTYPES.items()}
MOST_BYTES, MOST_TEXT, MOST_BANNER, MOST_RANK = 1 << 31, 1 << 26, 1 << 16, 32
# Fewer outputs pass through the pipe: each file that the caller maps takes one of its descriptors.
OUTPUTS_FILE, LEAST_FILE_BYTES, ALIGNMENT = "outputs", 1 << 24, 64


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
    array = _as_array(value)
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


def write_arrays(path: str, arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    """Write the arrays into a file, and return their offsets. Return none if they would take half of the free space."""
    with contextlib.suppress(OSError), open(path, "wb") as file:
        if 2 * sum(array.nbytes for array in arrays.values()) < shutil.disk_usage(os.path.dirname(path)).free:
            offsets = {}
            for name, array in arrays.items():
                offsets[name] = file.tell()
                file.write(array.ravel().view(np.uint8).data)
                file.write(bytes(-array.nbytes % ALIGNMENT))
            return offsets
    return {}


def _as_array(value: Any) -> np.ndarray:
    """Return a tensor as an array, and a map as the array of its values in key order."""
    return np.asarray([value[key] for key in sorted(value)] if isinstance(value, dict) else value)


def _checked(name: str, value: Any) -> Any:
    """Return a runtime's output in a form that a frame can hold, or raise."""
    if value is None or isinstance(value, list):
        return [_checked(name, item) for item in value or ()]
    array = _as_array(value)
    is_text = array.dtype.kind in "OU" and all(isinstance(item, str) for item in array.flat)
    if not is_text and array.dtype.str not in CODES:
        raise TypeError(f"its output {name!r} is a {type(value).__name__} of {array.dtype}. Return NumPy arrays")
    return array


class SentModules:
    """An importer for the modules whose source came over the connection. Installed modules come first."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: Any) -> Any:
        is_package = f"{name}.__init__" in self.sources
        if not is_package and name not in self.sources:
            return None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        exec(compile(self.sources.get(f"{name}.__init__", self.sources.get(name, "")), name, "exec"), vars(module))


def installed_plugins() -> dict[str, str]:
    """Return the entry point of each device that a package adds to this interpreter. None of them is imported."""
    from importlib import metadata

    found: Any = metadata.entry_points()
    points = found.select(group=GROUP) if hasattr(found, "select") else found.get(GROUP, ())  # a dict before 3.10
    return {point.name: point.value for point in points}


def _load(entry: str) -> Any:
    """Import what an entry point such as `module:Class` names."""
    module, _, path = entry.partition("[")[0].partition(":")
    return functools.reduce(getattr, filter(None, path.strip().split(".")), importlib.import_module(module.strip()))


def _option_error(factory: Any, options: dict[str, Any]) -> str:
    """Return why `factory` cannot be called with these options, or "" if it can."""
    try:
        signature = inspect.signature(factory)
        signature.bind(**options)
    except ValueError:  # a class written in C has no signature
        return ""
    except TypeError as error:
        return f"{error}. Its options are: {', '.join(signature.parameters) or 'none'}" if callable(factory) else ""
    return ""


class Agent:
    """Answers requests, with one method for each verb. Each returns the facts and the values of its reply."""

    def __init__(self) -> None:
        self.parts: dict[str, np.ndarray] = {}
        self.programs: dict[str, Any] = {}
        self.runtime: Any = None
        self.timeout, self.built_in, self.folder = 0.0, True, ""

    def open(self, facts: Any, _: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Make the runtime from its entry point and the user's options."""
        self.timeout, self.built_in, options = facts["timeout"], facts["built_in"], facts["options"]
        self.folder = facts["folder"]
        sys.path += [folder for folder in facts["path"] if folder not in sys.path]
        sys.meta_path.append(SentModules(facts["sources"]))
        entry = facts["entry"] or installed_plugins().get(facts["name"])
        if not entry:
            raise ImportError(f"no package in {sys.executable} adds a device of that name")
        factory = _load(entry)
        if _option_error(factory, options):  # then precision= only says what the device computes in
            options.pop("precision", None)
        if _option_error(factory, options):
            raise TypeError(_option_error(factory, options))
        self.runtime = factory(**options)
        if not callable(getattr(self.runtime, "compile", None)):
            raise TypeError(f"{entry} gave a {type(self.runtime).__name__}, which has no compile(model) method")
        getattr(self.runtime, "open", lambda: None)()
        abilities = {"dumps": _dumps(self.runtime), "streams": hasattr(self.runtime, "compile_stream")}
        return {**_facts(self.runtime), "took_precision": "precision" in options, **abilities}, {}

    def plugins(self, *_: Any) -> tuple[Any, dict[str, Any]]:
        return sorted(installed_plugins()), {}

    def store(self, _: Any, parts: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self.parts.update(parts)
        return {}, {}

    def forget(self, *_: Any) -> tuple[Any, dict[str, Any]]:
        self.programs.clear()
        self.parts.clear()
        return {}, {}

    def sample(self, _: Any, feed: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Give the runtime one sample to calibrate with."""
        if not hasattr(self.runtime, "calibrate"):
            raise TypeError("its profile says that it quantizes, and it has no calibrate(feed) method")
        self.runtime.calibrate(feed)
        return {}, {}

    def compile(self, facts: Any, _: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        # Serialized protobuf messages merge when they are joined, so a model is its skeleton and then its weights.
        model = facts.get("path") or b"".join(self.parts[name].data for name in facts["parts"])
        if not getattr(self.runtime, "serialized", False) and not getattr(self.runtime, "tflite", False):
            model = importlib.import_module("onnx").load_from_string(model)
        weights = {name: self.parts[f"array/{name}"] for name in facts.get("arrays", ())}
        self.programs.pop(facts["label"], None)
        compile = self.runtime.compile_stream if facts.get("stream") else self.runtime.compile
        run = compile(model, weights) if weights else compile(model)
        if not callable(run):
            raise TypeError(f"compile() returned a {type(run).__name__}. Return a function run(feed)")
        self.programs[facts["label"]] = run, facts["outputs"]
        return {}, {}

    def run(self, facts: Any, feed: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Run a program. The reply has its outputs by name and, if asked, what the runtime says of it.

        That is asked on a program's first run. Only its outputs may go into a file, because a result keeps those whole.
        """
        run, names = self.programs[facts["label"]]
        outputs = run(feed)
        if _dumps(self.runtime) and isinstance(outputs, Mapping):
            names = list(outputs)
        if isinstance(outputs, (list, tuple)) and len(outputs) == len(names):
            outputs = dict(zip(names, outputs))
        if not isinstance(outputs, Mapping) or not any(name in outputs for name in names):
            got = f"the keys {list(outputs)[:3]}" if isinstance(outputs, Mapping) else f"a {type(outputs).__name__}"
            raise TypeError(f"run() returned {got}. Return a dict of the graph's outputs by name: {names[:3]}")
        values = {name: _checked(name, outputs[name]) for name in names if name in outputs}
        if not facts["describe"]:
            return {}, values
        places = self._written(values)
        rest = {name: None if name in places else value for name, value in values.items()}
        return {**_facts(self.runtime), **_facts(run), "places": places}, rest

    def _written(self, values: dict[str, Any]) -> dict[str, Any]:
        """Write large outputs into the caller's folder, and return their places. Windows removes no mapped file."""
        arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray) and x.dtype.str in CODES}
        if not self.folder or os.name != "posix" or sum(x.nbytes for x in arrays.values()) < LEAST_FILE_BYTES:
            return {}
        offsets = write_arrays(os.path.join(self.folder, OUTPUTS_FILE), arrays)
        return {name: (arrays[name].shape, arrays[name].dtype.str, offset) for name, offset in offsets.items()}

    def remove_files(self) -> None:
        """Remove the folder that it shares with the caller. A caller that was killed cannot do that."""
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)


def _facts(source: Any) -> dict[str, Any]:
    """Return the optional attributes that a runtime, or one of its compiled models, has set."""
    return {name: getattr(source, name) for name in FACTS if getattr(source, name, None) is not None}


def _dumps(runtime: Any) -> bool:
    profile = getattr(runtime, "profile", None)
    return isinstance(profile, Mapping) and bool(profile.get("dumps"))


def _end_with_input(descriptor: int, agent: Agent) -> None:
    """End the process when its input closes, so that a runtime that hangs does not outlive its connection."""
    poll = select.poll()
    poll.register(descriptor, getattr(select, "POLLRDHUP", 0))
    poll.poll()
    agent.remove_files()
    time.sleep(1)
    os._exit(1)


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a runtime that reads or prints must not touch the frames
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    sys.unraisablehook = lambda _: None  # what a half-made object raises as it is deleted is not the cause of an error
    agent = Agent()
    if sys.platform == "linux":
        threading.Thread(target=_end_with_input, args=[requests.fileno(), agent], daemon=True).start()
    write_frame(replies, "hello", "", {})
    while True:
        try:
            verb, text, values = read_frame(requests)
        except EOFError:
            agent.remove_files()
            getattr(agent.runtime, "close", lambda: None)()
            return
        if agent.timeout:  # this ends even a hang that holds Python's lock
            faulthandler.dump_traceback_later(agent.timeout + 1, exit=True)
        try:
            facts, values = getattr(agent, verb)(json.loads(text), values)
            verb, text = "ok", json.dumps(facts, default=str)
        except Exception as error:
            verb, text, values = "missing" if isinstance(error, ImportError) else "error", str(error) or repr(error), {}
            if not agent.built_in and verb == "error":
                traceback.print_exc()  # the plugin's author needs the line
        faulthandler.cancel_dump_traceback_later()
        write_frame(replies, verb, text, values)


if __name__ == "__main__":
    main()
