"""Times FP8 decoder layers of Llama-3-8B's sizes, with preamp and with torch.compile between their GEMMs."""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import preamp
from benchmarks import formulation, timing
from benchmarks.measure import roof_rate

HIDDEN, INTERMEDIATE, HEADS, KV_HEADS, HEAD_SIZE = 4096, 14336, 32, 8, 128
LAYERS = 4  # each has its own weights and inputs, so that none finds its own in a cache
EPS = 1e-5


class Steps(NamedTuple):
    """Everything outside GEMMs and attention. Each gives a `Quantized`, the first with the residual sum."""

    add_norm: Callable[[Tensor, Tensor, Tensor], Any]
    quantize: Callable[[Tensor], Any]
    gate: Callable[[Tensor], Any]


def preamp_steps(format: str) -> Steps:
    return Steps(
        lambda x, residual, weight: preamp.rms_norm(x, weight, eps=EPS, residual=residual, quantize=format),
        lambda x: preamp.quantize(x, format),
        lambda both: preamp.glu(*both.chunk(2, -1), quantize=format),
    )


def compiled_steps(format: str) -> Steps:
    def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
        return formulation.quantize(x, format, x)

    def add_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        total = x + residual
        return *quantize(functional.rms_norm(total, (HIDDEN,), weight, EPS)), total

    def gate(both: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = both.chunk(2, -1)
        return quantize(functional.silu(gate) * up)

    def wrapped(step: Callable[..., Any], *inputs: Tensor) -> Any:
        data, scales, *total = step(*inputs)
        quantized = preamp.Quantized(data, scales, format)
        return (quantized, *total) if total else quantized

    torch.compiler.reset()
    compile = functools.partial(
        torch.compile, fullgraph=True, dynamic=False, options={"coordinate_descent_tuning": True}
    )
    return Steps(*(functools.partial(wrapped, compile(step)) for step in (add_norm, quantize, gate)))


def random(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


@torch.compile(dynamic=False)
def rotary(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.float().chunk(2, -1)
    return torch.cat([first * angles[0] - second * angles[1], second * angles[0] + first * angles[1]], -1).to(x.dtype)


class Layer:
    def __init__(self, format: str, tokens: int) -> None:
        def weight(outputs: int, inputs: int) -> preamp.Quantized:
            return preamp.quantize(random(outputs, inputs) * inputs**-0.5, format.replace("1x128", "128x128"))

        self.qkv, self.out = weight((HEADS + 2 * KV_HEADS) * HEAD_SIZE, HIDDEN), weight(HIDDEN, HIDDEN)
        self.gate_up, self.down = weight(2 * INTERMEDIATE, HIDDEN), weight(HIDDEN, INTERMEDIATE)
        self.norms = 1 + random(2, HIDDEN) / 8
        turns = torch.outer(torch.arange(tokens), 5e5 ** -(torch.arange(HEAD_SIZE // 2) * 2 / HEAD_SIZE)).cuda()
        self.angles = torch.stack([turns.cos(), turns.sin()])[:, :, None]
        self.inputs, self.wide_input = random(5, tokens, HIDDEN), random(tokens, 2 * INTERMEDIATE)

    def attend(self, qkv: Tensor) -> Tensor:
        heads = qkv.unflatten(1, (-1, HEAD_SIZE))
        q, k = rotary(heads[:, :-KV_HEADS], self.angles).split([HEADS, KV_HEADS], 1)
        q, k, v = (part.transpose(0, 1)[None] for part in (q, k, heads[:, -KV_HEADS:]))
        return (
            functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)[0]
            .transpose(0, 1)
            .flatten(1)
        )

    def whole(self, steps: Steps) -> tuple[Tensor, Tensor]:
        x, residual = steps.add_norm(self.inputs[0], self.inputs[1], self.norms[0])
        attended = preamp.matmul(steps.quantize(self.attend(preamp.matmul(x, self.qkv))), self.out)
        x, residual = steps.add_norm(attended, residual, self.norms[1])
        return preamp.matmul(steps.gate(preamp.matmul(x, self.gate_up)), self.down), residual

    def steps_alone(self, steps: Steps) -> tuple[Any, ...]:
        return (
            steps.add_norm(self.inputs[0], self.inputs[1], self.norms[0]),
            steps.quantize(self.inputs[2]),
            steps.add_norm(self.inputs[3], self.inputs[4], self.norms[1]),
            steps.gate(self.wide_input),
        )


def bytes_outside(format: str, tokens: int) -> int:
    """That the four steps must move."""
    scales = 4 / 128 * (3 * HIDDEN + INTERMEDIATE) if format == "fp8_1x128" else 4 * 4
    return int(tokens * ((2 * 7 + 3) * HIDDEN + 5 * INTERMEDIATE + scales))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=["fp8_row", "fp8_1x128"], default=["fp8_row", "fp8_1x128"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[16, 8192], help="multiples of 4")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("error: this example needs a GPU")
    rate = roof_rate("cuda")
    print(f"{torch.cuda.get_device_name()}, microseconds a layer")
    print("| Format | Tokens | Steps: preamp | Steps: compiled | Steps: roof | Layer: preamp | Layer: compiled |")
    print("| --- " * 7 + "|")
    for format in arguments.formats:
        for tokens in arguments.tokens:
            layers, moved = [Layer(format, tokens) for _ in range(LAYERS)], bytes_outside(format, tokens)
            both = preamp_steps(format), compiled_steps(format)
            ours, theirs = (layers[0].whole(steps)[0].float() for steps in both)
            if not (ours - theirs).norm() < 0.1 * theirs.norm():
                raise SystemExit("error: the two layers disagree")
            alone, whole = (
                [timing.replayed([functools.partial(run, layer, steps) for layer in layers], moved) for steps in both]
                for run in (Layer.steps_alone, Layer.whole)
            )
            times = " | ".join(f"{time:.1f}" for time in (*alone, moved / rate, *whole))
            print(f"| {format} | {tokens} | {times} |", flush=True)


if __name__ == "__main__":
    main()
