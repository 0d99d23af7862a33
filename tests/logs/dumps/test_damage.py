"""Whatever a file holds, a reader gives a result or a WorkbenchError, and takes no memory on a header's word."""

import json
import os
import struct
import tracemalloc
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import workbench
from tests.build import Net, quantized
from tests.logs.dumps import writers as w

HUGE = 10**12
ODD_JSON = [None, -1, HUGE, 1e308, "", "STRING", [], [[]], [HUGE, HUGE], [-1], {}, {"a": 1}, True]


@pytest.fixture(scope="module")
def run():
    net = Net()
    x = net.conv("conv", net.input("x", net.normal(1, 2, 3, 3)), 2, 2)
    return w.Run(quantized(net.done(net.Sigmoid("sigmoid", x))))


def mutants(data, count):
    rng = np.random.default_rng(len(data))
    for _ in range(count):
        at, to = sorted(rng.integers(len(data) + 1, size=2))
        word = [b"\xff" * 8, b"9" * 12, b"-", b"nan", b"\0", b"[" * 9, rng.bytes(1)][rng.integers(7)]
        yield [
            data[:at],
            data[:at] + data[to:],
            data[:to] + data[at:],
            data[:at] + word + data[at:],
            data[:at] + word + data[at + len(word) :],
            data[:at] + word[:1] + data[at + 1 :],
        ][rng.integers(6)]


def refusals(path, contents, read):
    """How many of the contents are refused. Any other exception fails the test."""
    count = 0
    for content in contents:
        path.write_bytes(content)
        count += 1
        with suppress(workbench.WorkbenchError):
            read()
            count -= 1
    return count


@pytest.mark.parametrize(**w.every_format)
def test_a_mutated_dump_is_read_or_refused(write, run, tmp_path):
    write(tmp_path, run)
    path = w.files(tmp_path)[-1]
    rounds = int(os.environ.get("FUZZ_ROUNDS", 20))
    assert refusals(path, mutants(path.read_bytes(), rounds), lambda: run.compare(tmp_path))


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pb", "tensors.safetensors"])
def test_a_mutated_input_file_is_read_or_refused(name, run, tmp_path):
    np.save(tmp_path / "x.npy", run.feed["x"])
    np.savez_compressed(tmp_path / "x.npz", **run.feed)
    (tmp_path / "x.pb").write_bytes(numpy_helper.from_array(run.feed["x"]).SerializeToString())
    (inputs := w.Run((run.model, run.feed))).tensors = run.feed
    w.safetensors(tmp_path, inputs)
    path = tmp_path / name
    assert workbench.compare(run.model, run.tensors, path).ok
    assert refusals(path, mutants(path.read_bytes(), 40), lambda: workbench.compare(run.model, run.tensors, path))


def stored(run, kind, path):
    """The file's bytes, and a function that opens it and reads all of it."""
    if kind == "log":
        return workbench.record(run.model, "cpu", run.feed).save(path).read_bytes(), lambda: run.compare(path)
    result = run.compare({name: 255 - value for name, value in run.tensors.items() if value.itemsize > 1})
    return result.save(path).read_bytes(), lambda: str(workbench.load(path))


def with_header(data, header):
    """A stored file with another header, and a checksum that is right for it."""
    length = struct.unpack_from("<Q", data, 24)[0]
    return data[:20] + struct.pack("<IQ", zlib.crc32(header), len(header)) + header + data[32 + length :]


def altered(node, rng):
    if not node or not isinstance(node, dict | list) or rng.random() < 0.1:
        return ODD_JSON[rng.integers(len(ODD_JSON))]
    copy = node.copy()
    key = (list(node) if isinstance(node, dict) else range(len(node)))[rng.integers(len(node))]
    copy[key] = altered(node[key], rng)
    return copy


@pytest.mark.parametrize("kind", ["log", "result"])
def test_a_mutated_stored_file_is_read_or_refused(kind, run, tmp_path):
    data, read = stored(run, kind, path := tmp_path / kind)
    assert refusals(path, mutants(data, 200), read) > 150
    assert refusals(path, [with_header(data, b"[" * 100_000)], read) == 1


@pytest.mark.parametrize("kind", ["log", "result"])
def test_a_stored_file_whose_header_is_whole_but_senseless_is_read_or_refused(kind, run, tmp_path):
    data, read = stored(run, kind, path := tmp_path / kind)
    header, rng = json.loads(data[32 : 32 + struct.unpack_from("<Q", data, 24)[0]]), np.random.default_rng(0)
    rounds = int(os.environ.get("FUZZ_ROUNDS", 150))
    assert refusals(path, (with_header(data, json.dumps(altered(header, rng)).encode()) for _ in range(rounds)), read)


def npy_claiming(size):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({size},)}}".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + bytes(8)


def safetensors_claiming(size):
    header = json.dumps({"x": {"dtype": "F32", "shape": [size], "data_offsets": [0, 4 * size]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(8)


CLAIMS = {
    "x.npy": npy_claiming(10**9),
    "conv.npy": npy_claiming(HUGE),
    "header.npy": b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**31),
    "x.safetensors": safetensors_claiming(10**9),
    "header.safetensors": struct.pack("<Q", HUGE) + b"{}",
    "x.pb": TensorProto(dims=[10**9], data_type=TensorProto.INT4, raw_data=b"1").SerializeToString(),
    "external.pb": TensorProto(dims=[1], data_type=1, data_location=TensorProto.EXTERNAL).SerializeToString(),
    "nested.json": b'{"lst": ' + b"[" * 100_000,
    f"CONV2D_uid_1_t_0_s_{HUGE}_{HUGE}.txt": b"1\n",
}


@pytest.mark.parametrize("name", CLAIMS)
def test_what_a_header_claims_is_not_allocated(name, run, tmp_path):
    (path := tmp_path / name).write_bytes(CLAIMS[name])
    tracemalloc.start()
    try:
        for arguments in (path, run.feed), (run.tensors, path):
            with pytest.raises(workbench.WorkbenchError, match=name):
                workbench.compare(run.model, *arguments)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_a_pickle_is_never_opened(run, tmp_path):
    np.save(tmp_path / "conv.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(workbench.WorkbenchError, match="pickles are never opened"):
        run.compare(tmp_path)


def test_an_archive_that_would_unpack_beyond_the_limit_is_refused(run, tmp_path):
    with zipfile.ZipFile(tmp_path / "dump.npz", "w") as archive:
        archive.writestr("conv.npy", npy_claiming(2))
        archive.infolist()[0].file_size = HUGE
    with pytest.raises(workbench.WorkbenchError, match="bytes unpacked, which is the limit"):
        run.compare(tmp_path)


def test_a_file_beyond_the_limit_is_refused(run, tmp_path):
    (path := tmp_path / "conv.raw").touch()
    os.truncate(path, 2**32 + 1)
    with pytest.raises(workbench.WorkbenchError, match=r"conv\.raw has over 4,294,967,296 bytes"):
        run.compare(tmp_path)


def test_folders_nested_beyond_the_limit_are_refused(run, tmp_path):
    w.npy(tmp_path.joinpath(*"a" * 17), run)
    with pytest.raises(workbench.WorkbenchError, match="over 16 levels"):
        run.compare(tmp_path)


def test_pipes_and_loops_of_links_do_not_hang(run, tmp_path):
    w.npy(tmp_path, run)
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(pipe := tmp_path / "pipe.npy")
    assert run.compare(tmp_path).ok
    for read in run.compare, workbench.load, lambda path: workbench.compare(run.model, "cpu", path):
        with pytest.raises(workbench.WorkbenchError, match="pipe"):
            read(pipe)


def test_a_word_in_a_list_of_numbers_is_named_with_its_line(run, tmp_path):
    (tmp_path / "npu_res0.txt").write_text("0.5\n0.25\n0,75\n")
    with pytest.raises(workbench.WorkbenchError, match=r"npu_res0\.txt .* line 3 has '0,75'"):
        run.compare(tmp_path)


def test_an_empty_folder_is_refused(run, tmp_path):
    with pytest.raises(workbench.WorkbenchError, match="holds no tensor in a known format"):
        run.compare(tmp_path)
