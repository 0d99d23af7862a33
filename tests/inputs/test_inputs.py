import numpy as np
import pytest

import workbench
from tests.fakes import faulty, plain
from tests.model.models import FORMS, accused, chain, normal, parse

X = normal(2, 32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.savez("named.npz", x=X)
    np.savez_compressed("bare.npz", X)
    np.save("pickle.npy", np.array([{}]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "named.npz").read_bytes()[:200])
    (tmp_path / "header.npy").write_bytes((tmp_path / "x.npy").read_bytes().replace(b"}", b" ", 1))


@pytest.mark.parametrize(
    "inputs",
    [
        X,
        {"x": X},
        {"x": X.tolist()},
        [X],
        [{"x": X}],
        np.asfortranarray(X),
        X.astype(">f4"),
        "x.npy",
        ["named.npz"],
        "bare.npz",
    ],
)
def test_every_form_of_inputs_gives_the_same_feed(inputs):
    log = workbench.record(chain(), "cpu", inputs)
    np.testing.assert_array_equal(log.inputs["x"], X, strict=True)
    np.testing.assert_allclose(log["a"], X @ normal(32, 64), atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"X1": X}, "no input 'X1'.*'x'"),
        ({"x": X, "w": X}, "'w' has a value in the model"),
        ({}, "lack 'x'"),
        (X[0], r"shape \[32\], not \[N, 32\]"),
        (X.astype(float), r"float64, not float32. Use .astype\('float32'\)"),
        ({"x": [[1.0], [1.0, 2.0]]}, "not an array"),
        ({"x": None}, "'x'"),
        ([X, X.T], "Sample 1: Input 'x' has shape"),
        ([], "no sample"),
        (3, "not int"),
        ("absent.npy", "No such file"),
        ("pickle.npy", "pickles are never opened"),
        ("cut.npz", "not a whole"),
        ("header.npy", "not a whole"),
    ],
)
def test_bad_inputs_are_refused_with_their_cause(inputs, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(chain(), "cpu", inputs)


def test_one_array_does_not_do_for_two_inputs():
    with pytest.raises(workbench.WorkbenchError, match=r"takes 'x', 'c'\. Pass a dict"):
        workbench.compare(FORMS["if"], "cpu", normal(4))


@pytest.mark.parametrize(
    "strings", [["a", "é", ""], np.array(["a", "é", ""]), np.array([b"a", "é".encode(), b""], object)]
)
def test_strings_come_as_text_or_as_utf8(strings):
    log = workbench.record(FORMS["strings"], "cpu", {"x": strings})
    assert list(workbench.read_log(log.save("log"), FORMS["strings"])["a"]) == ["aa", "éé", ""]


def test_samples_of_varying_shapes_merge_and_the_worst_is_named():
    device = faulty({"b": lambda b: b + np.float32(len(b) == 3)})
    result = workbench.compare(chain(), device, ({"x": normal(rows, 32)} for rows in (1, 3, 0, 2)))
    assert accused(result) == [("squash",)]
    assert result.findings[0].sample == 1 and "on 4 samples" in str(result)


def test_an_iterator_may_reuse_its_buffer():
    def samples():
        buffer = np.empty_like(X)
        for seed in range(2):
            buffer[:] = normal(2, 32, seed=seed)
            yield buffer

    log = workbench.record(chain(), "cpu", samples())
    np.testing.assert_array_equal(log.samples[0].inputs["x"], X)
    assert workbench.compare(chain(), log, samples()).ok


def test_the_arrays_of_the_user_stay_untouched():
    def scribble(model, feed):
        outputs = plain(model, feed)
        feed["x"][:] = 0
        model.Clear()
        return outputs

    x = X.copy()
    assert workbench.compare(chain(), scribble, x).ok
    assert x.flags.writeable and (x == X).all()


def test_seeded_inputs_are_valid_repeatable_and_declared():
    text = """g (int64[N, T] ids, float[N, T] mask, float[2] p) => (float[N, T] y, float[2] z) {
        a = Gather(table, ids)  y = Mul(a, mask)  z = Log(p) }"""
    model = parse(text, table=normal(5))
    first, second = (workbench.record(model, "cpu") for _ in range(2))
    np.testing.assert_equal(dict(first.inputs), dict(second.inputs))
    assert set(first.inputs["ids"].flat) == set(range(5))
    assert first.inputs["mask"].all() and np.isfinite(first["z"]).all()
    assert "seeded" in str(workbench.compare(model, "cpu"))
    assert "seeded" not in str(workbench.compare(model, "cpu", first.inputs))


@pytest.mark.parametrize("dims", ["", "N, A, B, C, D, E"])
def test_inputs_that_cannot_be_made_up_are_asked_for(dims):
    model = parse(f"g (float[{dims}] x) => (float[] y) {{ a = Neg(x)  y = Abs(a) }}")
    with pytest.raises(workbench.WorkbenchError, match="Pass inputs="):
        workbench.compare(model, "cpu")
    assert workbench.compare(model, "cpu", X.reshape((2,) * 6)).ok
