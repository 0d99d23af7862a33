"""A Hugging Face language model as `golden=`, with its own cache."""

import numpy as np
import pytest

import workbench
from tests.accuracy.models import in_4_bits, log_softmax

torch = pytest.importorskip("torch", reason="needs the extra `torch`")
hf = pytest.importorskip("transformers", reason="needs the extra `exports`")
IDS = np.random.default_rng(0).integers(50, size=(3, 1, 12))


@pytest.fixture(scope="module")
def exported():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    module = hf.LlamaForCausalLM(
        hf.LlamaConfig(vocab_size=50, initializer_range=0.2, attn_implementation="eager", **sizes)
    )

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = module

        def forward(self, ids, mask, keys, values):
            (cache := hf.DynamicCache()).update(keys, values, 0)
            logits = self.model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
            return logits, cache.layers[0].keys, cache.layers[0].values

    example = torch.tensor(IDS[0, :, :3]), torch.ones(1, 7, dtype=torch.int64), *torch.randn(2, 1, 2, 4, 16).clone()
    inputs = ["input_ids", "attention_mask", "past_key_values.0.key", "past_key_values.0.value"]
    free = [{axis: torch.export.Dim.DYNAMIC} for axis in (1, 1, 2, 2)]
    names = {"input_names": inputs, "output_names": ["logits", "present.0.key", "present.0.value"]}
    example = tuple(x.clone() for x in example)
    return module, torch.onnx.export(Step().eval(), example, dynamic_shapes=free, verbose=False, **names).model_proto


def test_a_quantized_model_is_measured_against_the_module(exported):
    module, model = exported
    small = in_4_bits(model)
    result = workbench.evaluate(small, "cpu", list(IDS), golden=module)
    log = workbench.record(small, "cpu", list(IDS), layers=[])
    p = log_softmax(module(torch.tensor(IDS[:, 0])).logits.detach().numpy())
    q = log_softmax(np.concatenate([sample.tensors["logits"] for sample in log.samples]))
    assert result.metrics.set_index("metric").shipped["kl"] == pytest.approx((np.exp(p) * (p - q)).sum(-1).mean(), 1e-3)


def test_a_right_export_decodes_as_the_module_does(exported):
    module, model = exported
    result = workbench.compare(model, "cpu", IDS[0], golden=module, steps=4)
    assert result.ok and result.usable and result.accuracy.sqnr_db.min() > 90
    assert "Every step gives the same token as the PyTorch module" in str(result)
