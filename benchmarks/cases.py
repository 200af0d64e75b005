"""The chains and shapes that are timed, and the bytes that each must move."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

EPS = 1e-6
# Rotating over several sets keeps large inputs out of the cache.
INPUT_SETS = 4
HOST_TIME_ROWS = 32


@dataclass(frozen=True)
class Chain:
    head: str | None = None  # rms_norm, layer_norm or silu
    residual: bool = False
    rotate: int | None = None
    format: str | None = None
    measured: bool = False  # its tensor-wide scale

    @property
    def name(self) -> str:
        stages = ["add" * self.residual, self.head, f"H{self.rotate}" if self.rotate else None, self.format]
        return ", ".join(filter(None, [*stages, "measured" * self.measured]))

    @property
    def has_scale(self) -> bool:
        return self.format in ("fp8_tensor", "nvfp4")

    @property
    def is_single(self) -> bool:
        return "," not in self.name

    @property
    def is_four_bit(self) -> bool:
        return self.format in ("mxfp4", "nvfp4")


CHAINS = [
    Chain("rms_norm"),
    Chain("layer_norm"),
    Chain("rms_norm", residual=True),
    Chain("rms_norm", format="fp8_tensor"),
    Chain("rms_norm", format="fp8_row"),
    Chain("rms_norm", residual=True, format="fp8_row"),
    Chain("rms_norm", residual=True, format="fp8_1x128"),
    Chain("rms_norm", format="mxfp8"),
    Chain(format="fp8_1x128"),
    Chain("silu", format="fp8_1x128"),
    Chain(rotate=128, format="fp8_1x128"),
    Chain("rms_norm", rotate=128, format="fp8_1x128"),
    Chain(format="nvfp4"),
    Chain("rms_norm", rotate=16, format="nvfp4"),
    Chain("rms_norm", rotate=32, format="mxfp4"),
    Chain("rms_norm", residual=True, rotate=32, format="mxfp4"),
]
CPU_ONLY_CHAINS = [Chain("silu"), Chain(rotate=32), Chain(rotate=256)]


class Inputs(NamedTuple):
    x: Tensor  # for a gate, its first half is the gate and its second `up`
    residual: Tensor
    weight: Tensor
    bias: Tensor
    scale: Tensor


@dataclass(frozen=True)
class Case:
    chain: Chain
    rows: int
    width: int
    device: str

    @property
    def name(self) -> str:
        return self.chain.name

    @property
    def variant(self) -> str:
        return str([self.rows, self.width])

    @property
    def times_host(self) -> bool:
        return self.device == "cuda" and self.rows == HOST_TIME_ROWS

    @property
    def bytes_moved(self) -> int:
        chain = self.chain
        out_width = self.width // 2 if chain.head == "silu" else self.width
        result = {
            None: 2 * out_width,
            "fp8_tensor": out_width,
            "fp8_row": out_width + 4,
            "fp8_1x128": out_width + 4 * -(-out_width // 128),
            "mxfp8": out_width + out_width // 32,
            "mxfp4": out_width // 2 + out_width // 32,
            "nvfp4": out_width // 2 + out_width // 16,
        }[chain.format]
        return self.rows * ((6 if chain.residual else 2) * self.width + result)

    def make_inputs(self) -> Inputs:
        def randn(*shape: int) -> Tensor:
            return torch.randn(shape, dtype=torch.bfloat16, device=self.device)

        x = randn(self.rows, self.width)
        residual = torch.randn_like(x) if self.chain.residual else x
        scale = torch.full((1,), 0.02, device=self.device)
        return Inputs(x, residual, 1 + randn(self.width) / 5, randn(self.width), scale)


def cases(chains: list[Chain], shapes: list[tuple[int, int]], device: str) -> list[Case]:
    """Every chain at every (rows, width) that its rotation divides."""
    return [Case(chain, *shape, device) for chain in chains for shape in shapes if shape[1] % (chain.rotate or 1) == 0]
