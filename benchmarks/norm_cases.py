"""Norms alone, forward and backward, over widths and layouts."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

ELEMENTS = {"cuda": 2**26, "cpu": 2**23}
TUNED_WIDTHS = [64, 128, 768, 2880, 4096, 7168, 8192, 16384, 32768]
OTHER_WIDTHS = [769, 4097, 11111, 65536, 2**20]
SMALL_SHAPE = (32, 4096)


class NormInputs(NamedTuple):
    x: Tensor
    weight: Tensor  # for adaLN, the scale
    bias: Tensor  # for adaLN, the shift
    second: Tensor  # a residual, a gate or `up`
    grad: Tensor  # of each result


@dataclass(frozen=True)
class NormCase:
    head: str  # rms_norm, layer_norm or silu
    direction: str  # forward, backward, or step for both
    shape: tuple[int, ...]
    device: str
    dims: tuple[int, ...] = (-1,)
    channels_last: bool = False
    extra: str | None = None  # residual, adaLN or gated
    dtype: torch.dtype = torch.bfloat16

    @property
    def normalized_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[dim] for dim in self.dims)

    @property
    def width(self) -> int:
        return math.prod(self.normalized_shape)

    @property
    def rows(self) -> int:
        return math.prod(self.shape) // self.width

    @property
    def is_plain(self) -> bool:
        return len(self.shape) == 2 and self.head != "silu"

    @property
    def name(self) -> str:
        return f"{self.head} {self.direction}"

    @property
    def variant(self) -> str:
        details = [
            None if self.dims == (-1,) else f"over {''.join('NCHW'[dim] for dim in self.dims)}",
            "channels-last" if self.channels_last else None,
            self.extra,
            None if self.dtype is torch.bfloat16 else str(self.dtype).removeprefix("torch."),
        ]
        return ", ".join(filter(None, [str(list(self.shape)), *details]))

    @property
    def times_host(self) -> bool:
        return self.direction == "step"

    @property
    def bytes_moved(self) -> int:
        forward, backward = {"residual": (4, 4), "gated": (3, 5)}.get(self.extra or "", (2, 3))
        if self.head == "silu":
            forward, backward = 3, 5
        tensors = {"forward": forward, "backward": backward, "step": forward + backward}[self.direction]
        return tensors * math.prod(self.shape) * self.dtype.itemsize

    def make_inputs(self) -> NormInputs:
        def randn(shape: tuple[int, ...]) -> Tensor:
            values = torch.randn(shape, dtype=self.dtype, device=self.device)
            return (
                values.to(memory_format=torch.channels_last) if self.channels_last and shape is self.shape else values
            )

        x = randn(self.shape)
        weights = (self.shape[0], 1, self.width) if self.extra == "adaLN" else self.normalized_shape
        second = randn(self.shape) if self.extra in ("residual", "gated") or self.head == "silu" else x
        grad = x if self.direction == "forward" else randn(self.shape)
        return NormInputs(x, 1 + randn(weights) / 5, randn(weights), second, grad)


def norm_cases(device: str, shapes: list[tuple[int, int]] | None = None) -> list[NormCase]:
    """By default every width and layout; else plain norms of these (rows, width)."""
    elements = ELEMENTS[device]
    samples = elements // 2**18
    variants: list[dict[str, Any]] = [{"shape": shape} for shape in shapes or ()]
    if shapes is None:
        variants = [
            *({"shape": (elements // width, width)} for width in TUNED_WIDTHS + OTHER_WIDTHS),
            {"shape": (elements // 4096, 4096), "dtype": torch.float32},
            {"shape": (elements // 4096, 4096), "extra": "residual"},
            {"shape": (4, elements // 12288, 3072), "extra": "adaLN"},
            {"shape": (elements // 4096, 32, 128), "extra": "gated"},
            {"shape": (samples, 64, 64, 64), "dims": (2, 3), "channels_last": True},
            {"shape": (samples, 64, 64, 64), "dims": (1, 2, 3), "channels_last": True},
            {"shape": (samples, 256, 32, 32), "dims": (1,)},
            {"shape": (samples, 256, 32, 32), "dims": (1,), "channels_last": True},
            {"shape": SMALL_SHAPE},
        ]
    heads = ("rms_norm", "layer_norm")
    directions = ("forward", "backward") if device == "cuda" else ("backward",)
    cases = [
        NormCase(head, direction, device=device, **variant)
        for variant in variants
        for head in heads
        for direction in directions
    ]
    if shapes is None:
        cases += [NormCase("silu", "backward", (elements // 4096, 4096), device)]
        cases += [NormCase(head, "step", SMALL_SHAPE, device) for head in heads if device == "cuda"]
    return cases
