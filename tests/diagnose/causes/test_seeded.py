"""Each cause, seeded at random layers of a CNN, a transformer and quantized models."""

import pytest

import workbench
from tests import build
from tests.diagnose.causes.seeds import SEEDS, seeded

MODELS = {
    "cnn": build.segmenter(7),
    "transformer": build.encoder(7, tokens=10, width=36),
    "qdq": build.quantized(build.segmenter(7), per_channel=True),
}


@pytest.mark.parametrize("cause", SEEDS)
def test_the_seeded_cause_is_named_on_its_layer_alone(cause):
    named = []
    for model, feed in MODELS.values():
        for layer, device in seeded(model, feed, cause, count=3, seed=7):
            for finding in workbench.compare(model, device, feed).findings:
                assert layer in finding.layers, finding
                named.append(finding.cause)
    assert len(named) >= 3
    assert set(named) == {cause}


@pytest.mark.parametrize("cause", ["missing-bias", "transposed-weights", "padding", "activation"])
def test_a_cause_is_proved_inside_the_merged_layers_of_a_thin_log(cause):
    model, feed = MODELS["cnn"]
    named = []
    for layer, device in seeded(model, feed, cause, count=3, seed=3):
        log = workbench.record(model, device, feed)
        findings = workbench.compare(model, {name: log[name] for name in ("resize", "softmax")}, feed).findings
        named += [(finding.cause, layer in finding.layers) for finding in findings]
    assert set(named) == {(cause, True)}
