"""Models with state: each step is fed from the device's own outputs."""

import numpy as np
import onnx
import pytest

import workbench
from tests import build, fakes
from workbench._cli.main import main

PROMPT, WORDS, WIDTH = np.array([[3, 1, 4]]), 24, 16
PAST = ("past_key_values.0.key", "past_key_values.0.value")


def decoder(twins=False):
    """One layer of attention. With `twins`, each odd word scores as the even one before it."""
    net = build.Net(3)
    ids, positions = net.input("input_ids", PROMPT), net.input("position_ids", PROMPT)
    mask = net.Cast("mask", net.input("attention_mask", np.ones((1, 3), np.int64)), to=1)
    words = net.Gather("words", net.normal(WORDS, WIDTH), ids)
    x = net.Add("x", words, net.Gather("places", net.normal(64, WIDTH), positions))
    keys, values = (
        net.Concat(
            f"present.0.{kind}", net.input(past, net.normal(1, 0, WIDTH)), net.dense(kind, x, WIDTH, WIDTH), axis=1
        )
        for kind, past in zip(("key", "value"), PAST, strict=True)
    )
    scores = net.MatMul("scores", net.dense("query", x, WIDTH, WIDTH), net.Transpose("keys", keys, perm=[0, 2, 1]))
    weights = net.Softmax("softmax", net.Mul("kept", net.Mul("scaled", scores, 0.25), net.Unsqueeze("row", mask, [1])))
    hidden = net.Tanh("tanh", net.Add("residual", x, net.MatMul("context", weights, values)))
    head = net.normal(WIDTH, WORDS // 2).repeat(2, 1) if twins else net.normal(WIDTH, WORDS)
    model, _ = net.done(net.MatMul("logits", hidden, head), keys, values)
    for info in (*model.graph.input, *model.graph.output):
        for axis, size in enumerate(("batch", f"{info.name}_tokens")):
            info.type.tensor_type.shape.dim[axis].dim_param = size
    return model


def decoded(device, steps, prompt=PROMPT):
    """The tokens of a greedy loop that is written out here."""
    tokens, ids, past = [], prompt, [np.zeros((1, 0, WIDTH), np.float32)] * 2
    for _ in range(steps):
        positions = np.arange(past[0].shape[1] + ids.size)[None]
        feed = {"input_ids": ids, "position_ids": positions[:, -ids.size :], "attention_mask": np.ones_like(positions)}
        logits, *past = device(decoder(), feed | dict(zip(PAST, past, strict=True))).values()
        ids = logits[:, -1:].argmax(-1)
        tokens.append(ids.item())
    return tokens


def from_step(step, damages):
    def device(model, feed):
        is_late = PAST[0] in feed and feed[PAST[0]].shape[1] >= PROMPT.size + step - 1
        return (fakes.faulty(damages) if is_late else fakes.plain)(model, feed)

    return device


def integrator():
    """A streaming model that adds each chunk to its state."""
    net = build.Net()
    state = net.Add("total", net.input("state", net.normal(1, 32, scale=30)), net.input("chunk", net.normal(1, 32)))
    return net.done(net.Tanh("level", net.Mul("small", state, 0.01)), state)


def streaming(feed, outputs):
    return {"chunk": np.roll(feed["chunk"], 1), "state": outputs["total"]}


@pytest.mark.parametrize("inputs", [PROMPT, {"input_ids": PROMPT}])
def test_the_usual_names_decode_greedily_from_a_prompt_alone(inputs):
    result = workbench.compare(decoder(), "cpu", inputs, steps=8)
    assert list(result.samples.token) == decoded(fakes.plain, 8) and len(set(result.samples.token)) > 2
    assert result.ok and "Every step gives the same token as the CPU." in str(result) and "on 8 steps" in str(result)


def test_a_batch_that_is_padded_on_the_left_keeps_its_positions():
    prompts = {"input_ids": np.array([[0, 5, 6], [3, 1, 4]]), "attention_mask": np.array([[0, 1, 1], [1, 1, 1]])}
    first, second = (step.inputs for step in workbench.record(decoder(), "cpu", prompts, steps=2).samples)
    assert first["position_ids"].tolist() == [[0, 0, 1], [0, 1, 2]] and first[PAST[0]].shape == (2, 0, WIDTH)
    assert second["position_ids"].tolist() == [[2], [3]] and second["attention_mask"].tolist() == [
        [0, 1, 1, 1],
        [1] * 4,
    ]


def test_a_model_without_keys_and_values_reads_its_whole_text_again():
    net = build.Net()
    model, _ = net.done(net.Gather("logits", np.eye(9, k=1, dtype=np.float32), net.input("input_ids", PROMPT)))
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[1].dim_param = "tokens"
    assert workbench.record(model, "cpu", PROMPT, steps=3).samples[2].inputs["input_ids"].tolist() == [[3, 1, 4, 5, 6]]


def test_a_fault_is_pinned_to_its_layer_and_to_the_step_where_it_starts():
    def growing(model, feed):
        return from_step(5, {"context": fakes.scaled(-feed[PAST[0]].shape[1])})(model, feed)

    result = workbench.compare(decoder(), growing, PROMPT, steps=9)
    (finding,) = result.findings
    assert (finding.layers, finding.sample) == (("context",), 5) and "step 5" in str(result)
    assert list(result.samples.status) == ["ok"] * 5 + ["fault"] * 4


def test_the_first_token_that_differs_is_that_of_two_free_runs():
    """The fault is in the values that are kept, so the CPU on the device's state would hardly show it."""
    device = from_step(2, {"value": fakes.scaled(-4)})
    ours, theirs = decoded(device, 12), decoded(fakes.plain, 12)
    step = next(at for at in range(12) if ours[at] != theirs[at])
    result = workbench.compare(decoder(), device, PROMPT, steps=12)
    assert list(result.samples.token) == ours
    assert f"differs is at step {step}: {ours[step]}, where the CPU gives {theirs[step]}" in str(result)
    assert "more than rounding explains" in str(result)


def test_a_tie_is_no_fault():
    def rounding_up(x):
        x[..., 1::2] = np.nextafter(x[..., 1::2], np.float32(np.inf))
        return x

    result = workbench.compare(decoder(twins=True), fakes.faulty({"logits": rounding_up}), PROMPT, steps=6)
    assert result.ok and result.usable and "differs is at step 0" in str(result) and "a tie and no fault" in str(result)


def test_advance_gets_the_devices_outputs_once_for_each_later_step():
    (model, feed), seen = integrator(), []

    def advance(feed, outputs, step):
        seen.append((step, outputs["total"].copy()))
        return streaming(feed, outputs)

    result = workbench.compare(model, fakes.faulty({"total": lambda x: x + 8}), feed, steps=4, advance=advance)
    assert [step for step, _ in seen] == [1, 2, 3] and result.findings[0].layers == ("total",)
    assert np.mean(seen[2][1] - feed["state"] - 3 * feed["chunk"].mean()) == pytest.approx(24, abs=1e-3)


def test_an_error_that_builds_up_in_the_state_shows_in_the_accuracy():
    model, feed = integrator()
    feed["chunk"] = np.full_like(feed["chunk"], 0.03)  # under half a step of bfloat16 at most of the state's values
    short, long = (
        workbench.compare(model, fakes.narrow("bfloat16"), feed, steps=steps, advance=streaming) for steps in (1, 40)
    )
    assert long.ok and long.accuracy.sqnr_db[1] < short.accuracy.sqnr_db[1] - 15
    assert long.accuracy.device_sqnr_db[1] > long.accuracy.sqnr_db[1] + 15


def test_a_recorded_run_is_judged_like_the_live_one(tmp_path):
    device = from_step(2, {"context": np.negative})
    log = workbench.record(decoder(), device, PROMPT, steps=4).save(tmp_path / "log")
    result = workbench.load(workbench.compare(decoder(), log, steps=4).save(tmp_path / "result"))
    assert (result.findings[0].layers, result.findings[0].sample) == (("context",), 2)
    assert list(result.samples.token) == decoded(device, 4)
    with pytest.raises(workbench.WorkbenchError, match="Pass steps=4"):
        workbench.compare(decoder(), log, steps=5)


def test_a_simulator_calibrates_on_all_steps():
    model, feed = integrator()
    feed = {"state": 0 * feed["state"], "chunk": np.abs(feed["chunk"])}
    result = workbench.compare(model, "vsi-sim", feed, steps=8, advance=streaming)
    assert result.ok and result.accuracy.sqnr_db.min() > 25


def test_a_remedy_is_confirmed_on_the_same_steps():
    def device(model, feed):
        return from_step(3, {"tanh": np.negative})(model, feed) if PAST[0] in feed else fakes.plain(model, feed)

    remedy = workbench.compare(decoder(), device, PROMPT, steps=5).remedy()
    assert remedy.layers == ("tanh",) and list(remedy.comparison.samples.token) == decoded(fakes.plain, 5)


def test_a_step_that_fails_keeps_the_steps_before_it():
    model, feed = integrator()
    with pytest.raises(workbench.WorkbenchError, match=r"advance= raised IndexError.* before step 3") as raised:
        workbench.compare(model, "cpu", feed, steps=5, advance=lambda feed, outputs, step: [feed, feed][step - 1])
    assert len(raised.value.partial.samples) == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"steps": 2}, "Pass advance="),
        ({"advance": streaming}, "as steps= too"),
        ({"steps": 0, "advance": streaming}, "1 or more"),
        ({"steps": 2, "advance": "greedy"}, "is a function"),
        ({"steps": 2, "advance": lambda feed, outputs: None}, "returned None"),
        ({"steps": 2, "advance": lambda feed, outputs: {"state": outputs["total"]}}, "step 1. The inputs lack 'chunk'"),
    ],
)
def test_bad_steps_are_refused(options, words):
    model, feed = integrator()
    with pytest.raises(workbench.WorkbenchError, match=words):
        workbench.compare(model, "cpu", **{"inputs": feed} | options)


def test_the_command_takes_steps_and_makes_up_a_prompt(tmp_path, capsys):
    model = decoder()
    next(x for x in model.graph.input if x.name == "input_ids").type.tensor_type.shape.dim[1].dim_value = 1
    onnx.save(model, tmp_path / "decoder.onnx")
    assert main(["compare", str(tmp_path / "decoder.onnx"), "cpu", "--steps", "3"]) == 0
    assert "on 3 steps" in (printed := capsys.readouterr().out) and "seeded random" in printed
