"""Converts a Hugging Face decoder for low-precision inference. It knows their modules by name, and imports none."""

import collections
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import Linear, Module

from preamp._calls import glu
from preamp._checks import require_type
from preamp._options import Format, Hadamard, as_format
from preamp.nn._inference import FusedGatedMLP, FusedNorm, QuantizedLinear

_FAMILIES = "Llama|Qwen2|Qwen3|Mistral|Gemma|Gemma2|Gemma3"
_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "sigmoid")


@dataclass(frozen=True)
class Conversion:
    """By the names of the modules: what each that was replaced became, and why each other with weights was left."""

    replaced: dict[str, str]
    left: dict[str, str]

    def __str__(self) -> str:
        lines = []
        for title, modules in (("Replaced", self.replaced), ("Left", self.left)):
            alike = collections.Counter((re.sub(r"\b\d+\b", "*", name), text) for name, text in modules.items())
            lines += [f"{title}:", *(f"  {count:4} x {name}: {text}" for (name, text), count in alike.items())]
        return "\n".join(lines)


def convert(model: Module, format: Format | str = "fp8_row", *, rotate: Hadamard | int | None = None) -> Conversion:
    """Replaces the norms, gates and linear layers of a Llama, Qwen, Mistral or Gemma model, and freezes it.

    `rotate` is applied to the input of each linear layer, and folded into its weight. An error changes nothing.
    """
    require_type("model", model, Module, "a torch.nn.Module")
    format, modules = as_format(format), dict(model.named_modules())
    new: dict[str, Module] = {}
    for name, module in modules.items():
        if _is(module, "DecoderLayer"):
            try:
                new |= {f"{name}.{part}".lstrip("."): each for part, each in _layer(module, format, rotate).items()}
            except (TypeError, ValueError) as error:
                raise type(error)(f"{name} cannot be converted: {error}") from error
    if not new:
        families = _FAMILIES.replace("|", ", ")
        raise ValueError(f"model must have unconverted decoder layers of {families}; got a {type(model).__name__}")
    new |= {name: _norm(module) for name, module in modules.items() if _is(module, "RMSNorm") and name not in new}

    for name, module in new.items():
        model.set_submodule(name, module)
    model.requires_grad_(False)
    ours = (FusedGatedMLP, FusedNorm, QuantizedLinear)
    after = dict(model.named_modules())
    return Conversion(
        {name: f"{type(each).__name__}({each.extra_repr()})" for name, each in after.items() if isinstance(each, ours)},
        {
            name: f"{type(each).__name__}, which is not a plain part of a decoder layer"
            for name, each in after.items()
            if not isinstance(each, ours) and list(each.parameters(recurse=False))
        },
    )


def _is(module: Module, kind: str) -> bool:
    return re.fullmatch(f"({_FAMILIES}){kind}", type(module).__name__) is not None


def _norm(norm: Any, **options: Any) -> FusedNorm:
    """With the rounding points of the model's own."""
    if type(norm).__name__.startswith("Gemma"):
        return FusedNorm(norm.weight, eps=norm.eps, zero_centered=True, **options)
    return FusedNorm(norm.weight, eps=norm.variance_epsilon, round_before_weight=True, **options)


def _layer(layer: Any, format: Format, rotate: Hadamard | int | None) -> dict[str, Module]:
    """Its new modules. A norm quantizes only if everything that reads it is converted."""
    names = [f"self_attn.{part}_proj" for part in "qkvo"] + [f"mlp.{part}_proj" for part in ("gate", "up", "down")]
    linears = {
        name: QuantizedLinear(module, format, rotate)
        for name, module in layer.named_modules()
        if name in names and type(module) is Linear
    }
    new: dict[str, Module] = dict(linears)
    readers = {"input_layernorm": names[:3]}
    activation = _activation_name(layer.mlp.act_fn) if _is(layer.mlp, "MLP") else None
    if activation is not None and all(name in linears for name in names[4:]):
        gate, up, down = (linears[name] for name in names[4:])
        new["mlp"] = FusedGatedMLP(gate, up, down, activation)
        sandwiched = hasattr(layer, "pre_feedforward_layernorm")
        readers["pre_feedforward_layernorm" if sandwiched else "post_attention_layernorm"] = names[4:6]
    for name, following in readers.items():
        if _is(getattr(layer, name), "RMSNorm") and all(reader in linears for reader in following):
            new[name] = _norm(getattr(layer, name), **linears[following[0]].input_options())
    return new


@torch.no_grad()
def _activation_name(function: Any) -> str | None:
    """By its values, since its class differs from one release of transformers to the next."""
    if isinstance(function, Module) and list(function.parameters()):
        return None
    x = torch.linspace(-6, 6, 97, dtype=torch.float32, device="cpu")
    values, ones = function(x.clone()), torch.ones_like(x)
    return next((name for name in _ACTIVATIONS if (glu(x, ones, activation=name) - values).abs().max() < 1e-5), None)
