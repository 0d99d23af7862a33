"""Language models: texts, caches, and figures over every position."""

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.accuracy.models import WORDS, genai_folder, in_4_bits, language_model, log_softmax, logits_of, texts

pytest.importorskip("tokenizers", reason="needs the extra `text`")
FLOAT = language_model()
INT4 = in_4_bits(FLOAT)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return genai_folder(tmp_path_factory.mktemp("int4"), INT4)


def divergence(model, samples):
    pairs = [[log_softmax(logits_of(side, text)[1]) for side in (FLOAT, model)] for text in samples]
    return np.concatenate([(np.exp(p) * (p - q)).sum(1) for p, q in pairs])


@pytest.mark.parametrize("block", [1 << 18, 200])
def test_the_figures_count_every_position(folder, block, monkeypatch):
    monkeypatch.setattr("workbench._accuracy.choices.BLOCK", block)
    table = workbench.evaluate(folder, fakes.plain, texts(12), golden=FLOAT).metrics.set_index("metric")
    runs = [[logits_of(model, text) for text in texts(12)] for model in (FLOAT, INT4)]
    surprises = [np.concatenate([-log_softmax(x)[np.arange(len(x) - 1), ids[1:]] for ids, x in run]) for run in runs]
    tops, kl = [np.concatenate([x.argmax(1) for _, x in run]) for run in runs], divergence(INT4, texts(12))
    assert list(table.shipped) == pytest.approx(
        [np.mean(tops[0] == tops[1]), kl.mean(), np.exp(surprises[1].mean())], 1e-4
    )
    assert table.original["perplexity"] == pytest.approx(np.exp(surprises[0].mean()), 1e-4)
    assert table.p99["kl"] == pytest.approx(np.percentile(kl, 99), 1e-3)


def test_a_text_is_padded_to_a_fixed_length_and_a_longer_one_is_refused(tmp_path):
    net = build.Net()
    ids, mask = (net.input(name, np.zeros((1, 4), np.int64)) for name in ("input_ids", "attention_mask"))
    folder = genai_folder(tmp_path / "fixed", net.done(net.Add("sum", ids, mask))[0])
    given = workbench.record(folder, "cpu", f"{WORDS[2]} {WORDS[1]}").inputs
    assert (given["input_ids"].tolist(), given["attention_mask"].tolist()) == ([[2, 1, 0, 0]], [[1, 1, 0, 0]])
    with pytest.raises(workbench.WorkbenchError, match="5 tokens, and the model takes 4"):
        workbench.record(folder, "cpu", " ".join(WORDS[:5]))


def test_padding_counts_for_nothing(folder):
    rows = [[WORDS.index(word) for word in text.split()] for text in texts(6)]
    ids = np.array([row + [0] * (24 - len(row)) for row in rows])
    padded = workbench.evaluate(INT4, "cpu", {"input_ids": ids, "attention_mask": np.sign(ids)}, golden=FLOAT)
    plain = workbench.evaluate(folder, "cpu", texts(6), golden=FLOAT)
    np.testing.assert_allclose(padded.metrics.shipped, plain.metrics.shipped, 1e-4)


def test_a_cache_decides_neither_the_verdict_nor_the_costs(folder):
    result = workbench.compare(folder, "cpu", texts(3), golden=FLOAT)
    costs = result.quantization.set_index("tensor").cost
    assert list(result.accuracy.kind) == ["tokens", "state"] and costs["value"] == 0
    assert costs.sum() == pytest.approx(1) and costs["loud"] > 100 * costs["faint"]
    assert f"costs most at {result.quantization.name[result.quantization.cost.idxmax()]!r}" in str(result)
    spoiled = workbench.compare(FLOAT, fakes.faulty({"value": np.zeros_like}), {"input_ids": np.array([[1, 2, 3]])})
    assert not spoiled.ok and spoiled.usable is True


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_folder_of_text_files_is_a_data_set(folder, start, end, tmp_path):
    for number, text in enumerate(texts(3)):
        (tmp_path / f"{number}.txt").write_bytes(f"{start}{text}{end}".encode())
    files, given = (workbench.evaluate(folder, "cpu", inputs, golden=FLOAT) for inputs in (tmp_path, texts(3)))
    assert files.metrics.equals(given.metrics) and given.samples.label[0].startswith(texts(1)[0][:12])


def test_each_prompt_is_decoded_up_to_its_end_of_text(tmp_path):
    prompts = ["w1 w2", "w7 w30 w4"]
    free = workbench.compare(genai_folder(tmp_path, FLOAT, end=None), "cpu", prompts, steps=5).samples
    assert list(free.label) == [f"input {prompt}, step {step}" for prompt in (0, 1) for step in range(5)]
    tokens = free.token.to_numpy(int).reshape(2, 5).tolist()
    ended = workbench.compare(genai_folder(tmp_path, FLOAT, end=[end := tokens[0][2]]), "cpu", prompts, steps=5)
    assert list(ended.samples.token) == [x for row in tokens for x in row[: [*row, end].index(end) + 1]]
    assert len(ended.samples) < 10 and "end-of-text" in str(ended)
    assert workbench.compare(tmp_path, workbench.record(tmp_path, "cpu", prompts, steps=5), steps=5).ok


def test_made_up_inputs_get_an_empty_cache(folder):
    assert workbench.compare(folder, "cpu").ok


@pytest.mark.parametrize(("inputs", "words"), [("", "no token"), ("prompts.txt", "prompts.txt"), ("data/x", "data")])
def test_an_empty_text_or_a_missing_file_is_refused(folder, inputs, words):
    with pytest.raises(workbench.WorkbenchError, match=words):
        workbench.compare(folder, "cpu", inputs)


def test_a_text_needs_a_tokenizer_or_preprocess():
    with pytest.raises(workbench.WorkbenchError, match=r"tokenizer\.json"):
        workbench.compare(FLOAT, "cpu", "w1 w2")
    assert workbench.compare(FLOAT, "cpu", "ab", preprocess=lambda text: {"input_ids": [ord(x) % 9 for x in text]}).ok


@pytest.mark.parametrize("config", ["{", '{"model": {}}', '{"model": {"decoder": {"filename": "../x.onnx"}}}'])
def test_a_bad_genai_folder_is_refused(config, tmp_path):
    (tmp_path / "genai_config.json").write_text(config)
    with pytest.raises(workbench.WorkbenchError, match=r"genai_config\.json"):
        workbench.compare(tmp_path, "cpu")


@pytest.mark.parametrize("options", [{}, {"is_symmetric": True}, {"quant_format": "QDQ"}], ids=str)
def test_a_budget_goes_to_the_weights_that_cost_most(options, tmp_path):
    from onnxruntime.quantization import QuantFormat

    model = in_4_bits(FLOAT, **{key: QuantFormat[x] if x == "QDQ" else x for key, x in options.items()})
    result = workbench.evaluate(genai_folder(tmp_path, model), fakes.plain, texts(8), golden=FLOAT)
    remedy = result.remedy(budget=(budget := model.ByteSize() + 4500))
    assert set(remedy.in_8_bits) == {"loud", "logits"} and remedy.layers == () and remedy.model.ByteSize() <= budget
    assert divergence(remedy.model, texts(8, seed=9)).mean() < divergence(model, texts(8, seed=9)).mean() / 20


def test_weights_get_8_bits_before_float(folder):
    result = workbench.evaluate(folder, "cpu", texts(8), golden=FLOAT)
    kl = result.metrics.shipped[1]
    near, far = (result.remedy(at_most={"kl": kl / factor}) for factor in (1.2, 400))
    assert len(near.in_8_bits) == 1 and not near.layers and far.layers
    assert divergence(near.model, texts(8)).mean() <= kl / 1.2 and divergence(far.model, texts(8)).mean() <= kl / 400
    with pytest.raises(workbench.WorkbenchError, match="cannot be reached"):
        result.remedy(at_most={"kl": kl / 100}, budget=INT4.ByteSize() + 100)
    with pytest.raises(workbench.WorkbenchError, match="bytes already"):
        result.remedy(budget="1KB")
