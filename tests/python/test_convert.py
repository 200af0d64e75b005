"""Small random models of each family, converted, against themselves."""

import copy

import pytest
import torch
import transformers

import preamp

FAMILIES = ["llama", "qwen2", "qwen3", "mistral", "gemma", "gemma2", "gemma3_text"]
SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 96, "head_dim": 32}


def model_of(family, device, **more):
    config = transformers.AutoConfig.for_model(family, num_attention_heads=4, num_key_value_heads=2, **SIZES | more)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if "norm" in name or "bias" in name:
            parameter.data += torch.randn_like(parameter) / 4
    return model.to(device).eval(), torch.randint(96, (2, 9), device=device)


def distance(model, original, tokens):
    with torch.no_grad():
        expected = original(tokens).logits.float()
    return (model(tokens).logits - expected).norm() / expected.norm()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_keeps_its_logits(family, device):
    original, tokens = model_of(family, device)
    model = copy.deepcopy(original)
    report = preamp.nn.convert(model, "int8_row", rotate=32)
    assert 0 < distance(model, original, tokens) < 0.04
    assert set(report.left) == {"model.embed_tokens", "lm_head"}
    assert "int8_row" in report.replaced["model.layers.1.input_layernorm"]
    assert "2 x model.layers.*.mlp: FusedGatedMLP" in str(report)
    assert not any("RMSNorm" in type(module).__name__ for module in model.modules())


@pytest.mark.parametrize(
    ("format", "bound"), [("fp8_row", 0.08), ("fp8_tensor", 0.08), ("fp8_1x128", 0.08), ("nvfp4", 0.3)]
)
def test_a_converted_model_casts_stores_compiles_and_generates(format, bound, device):
    original, tokens = model_of("qwen2", device)
    model, twin = copy.deepcopy(original), model_of("qwen2", device)[0]
    for each in (model, twin):
        preamp.nn.convert(each, format, rotate=16)
        each.bfloat16()
    assert distance(model, original, tokens) < bound
    twin.load_state_dict(model.state_dict())
    assert torch.equal(twin(tokens).logits, model(tokens).logits)
    assert model.generate(tokens, max_new_tokens=3, min_new_tokens=3).shape == (2, 12)
    torch.compiler.reset()
    mlp, x = model.model.layers[0].mlp, torch.randn(8, 128, device=device, dtype=torch.bfloat16)
    assert torch.equal(torch.compile(mlp, fullgraph=True, backend="aot_eager")(x), mlp(x))


def test_what_is_not_plain_is_left_and_gets_plain_inputs():
    class Adapted(torch.nn.Linear):
        pass

    original, tokens = model_of("llama", "cpu", hidden_act="relu")
    original.model.layers[0].self_attn.k_proj.__class__ = Adapted
    model = copy.deepcopy(original)
    report = preamp.nn.convert(model, "int8_row")
    assert "Adapted" in report.left["model.layers.0.self_attn.k_proj"]
    assert "model.layers.0.mlp" not in report.replaced
    assert distance(model, original, tokens) < 0.025


def test_after_an_error_nothing_has_changed():
    model, _ = model_of("llama", "cpu", intermediate_size=192)
    before = repr(model)
    with pytest.raises(ValueError, match=r"model.layers.0 cannot be converted.* divides the width, 192"):
        preamp.nn.convert(model, rotate=128)
    assert repr(model) == before
    assert all(parameter.requires_grad for parameter in model.parameters())
    with pytest.raises(ValueError, match="must have unconverted decoder layers of Llama"):
        preamp.nn.convert(torch.nn.Linear(8, 8))
