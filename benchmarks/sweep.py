"""Cases drawn at random: every operation, direction and dtype, at shapes that nothing was tuned to."""

import functools
import math
import random
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import preamp
from benchmarks import timing
from benchmarks.cases import EPS, Case, Chain, Inputs
from benchmarks.contenders import CONTENDERS, Call
from benchmarks.norm_cases import NormCase, NormInputs
from benchmarks.norm_contenders import NORM_CONTENDERS
from benchmarks.rotations import RotationCase

OPERATIONS = {"rms_norm": 6, "layer_norm": 4, "silu": 3, "hadamard": 3, "quantize": 3, "dequantize": 1, "swizzle": 0.5}
FORMATS = ["fp8_tensor", "fp8_row", "fp8_1x128", "int8_row", "mxfp8", "mxfp4", "nvfp4"]
MODEL_WIDTHS = [
    64, 128, 256, 384, 512, 576, 768, 896, 1024, 1152, 1280, 1536, 2048, 2304, 2560, 2880, 3072, 3584, 3840, 4096, 4608,
    5120, 5376, 6144, 7168, 8192, 11008, 12288, 13824, 14336, 16384, 18432, 18944, 24576, 28672, 53248, 65536,
]  # fmt: skip
MOST_ROWS = 10**6
# Of one input. From the first size on, a case is large: it outruns the caches, and its launch is small beside it.
LARGE_BYTES = {"cuda": (2**26.5, 2**28), "cpu": (2**24, 2**25)}
WHOLE_ROW = -1


@dataclass(frozen=True)
class DrawnCase:
    operation: str
    backward: bool
    residual: bool
    rotate: int  # a block size, WHOLE_ROW or 0
    format: str | None
    measured: bool  # a tensor-wide scale
    columnwise: bool
    dtype: torch.dtype
    rows: int
    width: int
    device: str
    times_host = False

    @property
    def name(self) -> str:
        rotation = self.rotate and ("whole-row H" if self.rotate == WHOLE_ROW else f"H{self.rotate}")
        head = None if self.operation in ("hadamard", "quantize") else self.operation
        stages = ["add" * self.residual, head, rotation or None, self.format, "measured" * self.measured]
        return ", ".join(filter(None, [*stages, "both copies" * self.columnwise])) + " backward" * self.backward

    @property
    def variant(self) -> str:
        return f"{[self.rows, self.width]}, {str(self.dtype).removeprefix('torch.')}"

    @property
    def is_large(self) -> bool:
        return self.rows * self.width * self.dtype.itemsize >= LARGE_BYTES[self.device][0]

    @property
    def bytes_moved(self) -> int:
        """A statistic that spans what a block cannot hold makes a call read its inputs twice."""
        tensor = self.rows * self.width * self.dtype.itemsize
        inputs = 2 if self.residual or self.operation == "silu" else 1
        if self.backward:
            return tensor * {"hadamard": 2, "silu": 5}.get(self.operation, 3 + self.residual)
        if self.format is None:
            return tensor * (inputs + 1 + self.residual)
        specs = preamp.Quantized.empty((self.rows, self.width), self.format, device="meta")
        quantized = int(specs.data.nbytes + specs.scales.nbytes) * (1 + self.columnwise)
        twice = self.measured or (self.columnwise and self.operation.endswith("norm"))
        return tensor * (inputs * (1 + twice) + self.residual) + quantized

    def goal(self, roof_us: float, elementwise_us: float, flops_per_us: float) -> None:
        return None

    def for_cpp(self) -> str:
        """A line for benchmarks/cpp/main.cpp."""
        flags = (self.backward, self.residual, self.rotate, self.measured, self.columnwise, self.rows, self.width)
        dtype = str(self.dtype).removeprefix("torch.")
        return " ".join([self.operation, self.format or "none", dtype, *(str(int(flag)) for flag in flags)])

    def make_inputs(self) -> NormInputs:
        if self.operation == "swizzle":
            return NormInputs(*[torch.randint(256, (self.rows, self.width), dtype=self.dtype, device=self.device)] * 5)
        return self._as_norm().make_inputs()

    def call(self, contender: str, inputs: NormInputs) -> Call | None:
        if contender == "preamp":
            return self._with_preamp(inputs)
        if self.operation in ("dequantize", "swizzle") or self.columnwise:
            return None
        if not self.rotate and self.format is None:
            return NORM_CONTENDERS[contender](self._as_norm(), inputs)
        if self.backward:
            return None
        x = torch.cat([inputs.x, inputs.second], 1) if self.operation == "silu" else inputs.x
        theirs = Inputs(x, inputs.second, inputs.weight, inputs.bias, torch.full((1,), 0.02, device=self.device))
        head = None if self.operation in ("hadamard", "quantize") else self.operation
        chain = Chain(head, self.residual, self.rotate if self.rotate > 0 else None, self.format, self.measured)
        if self.rotate == WHOLE_ROW:
            return RotationCase(chain, self.rows, x.shape[1], self.device).call(contender, theirs)
        return CONTENDERS[contender](Case(chain, self.rows, x.shape[1], self.device), theirs)

    def _as_norm(self) -> NormCase:
        direction, extra = "backward" if self.backward else "forward", "residual" if self.residual else None
        return NormCase(self.operation, direction, (self.rows, self.width), self.device, extra=extra, dtype=self.dtype)

    def _with_preamp(self, inputs: NormInputs) -> Call:
        if self.operation == "swizzle":
            return functools.partial(preamp.swizzle_scales, inputs.x)
        if self.operation == "dequantize":
            return functools.partial(preamp.quantize(inputs.x, str(self.format)).dequantize, self.dtype)
        x, weight, bias, second = (tensor.detach().requires_grad_(self.backward) for tensor in inputs[:4])
        rotate = preamp.Hadamard() if self.rotate == WHOLE_ROW else self.rotate or None
        given = self.format in ("fp8_tensor", "nvfp4") and not self.measured
        options: dict[str, Any] = {"scale": 0.02 if given else None, "columnwise": self.columnwise}
        operands: list[Tensor] = [x]
        if self.operation == "quantize":
            options.update(format=self.format)
        elif self.operation == "hadamard":
            options.update(rotation=rotate, quantize=self.format)
        else:
            operands += {"silu": [second], "rms_norm": [weight], "layer_norm": [weight, bias]}[self.operation]
            options.update(rotate=rotate, quantize=self.format)
        if self.operation.endswith("norm"):
            options.update(eps=EPS, residual=second if self.residual else None)
        forward = functools.partial(getattr(preamp, self.operation.replace("silu", "glu")), *operands, **options)
        if not self.backward:
            return forward
        grads = [inputs.grad, inputs.grad.clone()] if self.residual else inputs.grad
        with timing.on_capture_stream(self.device):
            results = forward()
        return functools.partial(torch.autograd.grad, results, operands + [second] * self.residual, grads, True)


def drawn_cases(device: str, seed: int, count: int) -> list[DrawnCase]:
    """Half are large."""
    generator = random.Random(seed)
    cases: dict[DrawnCase, None] = {}
    while len(cases) < count:
        if case := _draw(generator, device, large=len(cases) % 2 == 0):
            cases[case] = None
    return list(cases)


def _draw(generator: random.Random, device: str, large: bool) -> DrawnCase | None:
    """None if the draws do not go together."""

    def chance(probability: float) -> bool:
        return generator.random() < probability

    def spread(low: float, high: float) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    (operation,) = generator.choices(list(OPERATIONS), list(OPERATIONS.values()))
    has_stages = operation not in ("quantize", "dequantize", "swizzle")
    backward = has_stages and chance(0.25)
    quantizes = operation in ("quantize", "dequantize") or (has_stages and not backward and chance(0.6))
    format = generator.choice(FORMATS) if quantizes else None
    rotates = operation == "hadamard" or (has_stages and chance(0.25))
    rotate = generator.choice([16, 32, 64, 128, 256, WHOLE_ROW, WHOLE_ROW]) if rotates else 0
    writes_codes = quantizes and operation != "dequantize"
    dtype = torch.uint8 if operation == "swizzle" else generator.choice([torch.bfloat16, torch.float16, torch.float32])
    (width,) = generator.choices([generator.choice(MODEL_WIDTHS), 64 * spread(1, 1024), spread(64, 65536)], [3, 1, 1])
    smallest, largest = (size / (width * dtype.itemsize) for size in LARGE_BYTES[device])
    rows = spread(smallest + 1, largest) if large else spread(1, MOST_ROWS)
    if rows > (MOST_ROWS if large else smallest) or (format in ("mxfp4", "nvfp4") and width % 2 != 0):
        return None
    if (rotate > 0 and width % rotate != 0) or (rotate == WHOLE_ROW and width not in MODEL_WIDTHS):
        return None
    residual = operation.endswith("norm") and chance(0.4)
    measured = writes_codes and format in ("fp8_tensor", "nvfp4") and chance(0.4)
    columnwise = writes_codes and format not in ("fp8_row", "int8_row") and chance(0.15)
    return DrawnCase(operation, backward, residual, rotate, format, measured, columnwise, dtype, rows, width, device)
