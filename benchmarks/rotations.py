"""Rotations of whole rows, alone and fused, and by a caller's own matrix."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

import preamp
from benchmarks import formulation
from benchmarks.cases import Case, Chain, Inputs
from benchmarks.contenders import Call, compile_alone

POWERS = [32, 128, 512, 1024, 4096, 8192, 16384, 32768]
SMALL_FACTORS = [12, 80, 96, 768, 3072, 5120, 7168, 12288, 14336, 20480, 28672, 40960]
LARGE_FACTORS = {2880: 180, 11008: 172, 13824: 108, 18944: 148, 23552: 368, 29568: 924}
SLICED = [53248, 65536, 2**20]
FUSED = [
    *((Chain("rms_norm", format="fp8_row"), width) for width in (2880, 4096, 5120, 7168, 8192)),
    (Chain("rms_norm", residual=True, format="mxfp4"), 4096),
    *((Chain("silu", format="mxfp4"), 2 * width) for width in (11008, 14336, 28672)),
]


@dataclass(frozen=True)
class RotationCase(Case):
    own_order: int | None = None

    @property
    def size(self) -> int:
        return self.own_order or self.width // (2 if self.chain.head == "silu" else 1)

    @property
    def name(self) -> str:
        rotation = f"matrix of {self.size}" if self.own_order else f"H{self.size}"
        return ", ".join(filter(None, ["add" * self.chain.residual, self.chain.head, rotation, self.chain.format]))

    @property
    def times_host(self) -> bool:
        return False

    def goal(self, roof_us: float, elementwise_us: float, flops_per_us: float) -> float | None:
        if self.device == "cpu":
            return 2 * elementwise_us if self.size <= 32768 and not self.chain.head and not self.own_order else None
        if self.rows <= 128 or self.own_order or self.size in SLICED:
            return None
        if self.chain.head:
            return roof_us / 0.7 if (self.chain.format, self.size) == ("fp8_row", 4096) else None
        if (factor := LARGE_FACTORS.get(self.size, 0)) > 180:
            return 2 * self.rows * self.width * factor / (flops_per_us / 2)
        return roof_us / (0.6 if factor else 0.9 if self.size in POWERS else 0.8)

    def call(self, contender: str, inputs: Inputs) -> Call | None:
        x, chain = inputs.x, self.chain
        if contender == "preamp":
            return self._with_preamp(inputs)
        if contender in ("eager", "compile"):
            function = _evaluate if contender == "eager" else compile_alone(_evaluate, self)
            return functools.partial(function, chain, inputs, *_matrices(self.size, bool(self.own_order), self.device))
        if contender == "quack" and self.size in POWERS and not (chain.head or chain.format or self.own_order):
            from quack.transform import hadamard_transform_fwd

            return functools.partial(hadamard_transform_fwd, x, self.size**-0.5)
        return None

    def _with_preamp(self, inputs: Inputs) -> Call:
        x, format = inputs.x, self.chain.format
        rotation = torch.randn(self.size, self.size).to(x) if self.own_order else preamp.Hadamard()
        if self.chain.head == "silu":
            return functools.partial(preamp.glu, *x.chunk(2, 1), rotate=rotation, quantize=format)
        if self.chain.head == "rms_norm":
            residual = inputs.residual if self.chain.residual else None
            return lambda: preamp.rms_norm(x, inputs.weight, residual=residual, rotate=rotation, quantize=format)
        return lambda: preamp.hadamard(x, rotation)


@functools.cache
def _matrices(size: int, alone: bool, device: str) -> tuple[Tensor | None, Tensor]:
    """Two matrices of about the same order whose Kronecker product is the rotation's, or the one if that is small."""
    if alone or size <= 128:
        return None, preamp.hadamard(torch.eye(size)).to(formulation.sylvester(1, device))
    fast = min(size & -size, 1 << size.bit_length() // 2)
    while True:
        try:
            slow = preamp.hadamard(torch.eye(size // fast)).T.contiguous()
        except ValueError:
            fast //= 2
        else:
            right = formulation.sylvester(fast, device)
            return slow.to(right), right


def _evaluate(chain: Chain, inputs: Inputs, left: Tensor | None, right: Tensor) -> tuple[Tensor, ...]:
    """As GEMMs, which round between the two products."""

    def rotate(y: Tensor) -> Tensor:
        runs = y.view(-1, len(right)).to(right.dtype) @ right
        return (runs if left is None else left @ runs.view(-1, len(left), len(right))).to(y.dtype).view(y.shape)

    return formulation.evaluate(chain, inputs, rotate)


def rotation_cases(device: str) -> list[RotationCase]:
    def filling(chain: Chain, width: int, own_order: int | None = None) -> RotationCase:
        elements = 2**26 if device == "cuda" else 2**24
        rows = elements // width
        return RotationCase(chain, rows & -256 if width < 1024 else rows, width, device, own_order)

    cases = [filling(Chain(), width) for width in [*POWERS, *SMALL_FACTORS, *LARGE_FACTORS, *SLICED]]
    cases += [filling(chain, width) for chain, width in FUSED]
    cases += [filling(Chain(), 4096, order) for order in (16, 32, 64, 128, 256)]
    few = [(Chain(), 4096), (Chain(), 14336), (Chain(), 32768), FUSED[1]] if device == "cuda" else []
    return cases + [RotationCase(chain, rows, width, device) for chain, width in few for rows in (1, 16, 128)]
