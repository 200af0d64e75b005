"""Both copies, square blocks, delayed scaling, groups, dequantizing and swizzling."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import preamp
from benchmarks.cases import EPS, Case, Chain, Inputs
from benchmarks.contenders import Call, compile_alone

SIGNS = [1 if sign == "+" else -1 for sign in "+++-+------+-+--"]
BYTES = {"fp8_tensor": 1, "fp8_1x128": 33 / 32, "fp8_128x128": 1, "mxfp8": 33 / 32, "mxfp4": 17 / 32, "nvfp4": 9 / 16}
BOTH, PRETRAINING = "both copies", "both copies, H16 and stochastic"
LIST_LENGTH, GROUPS = 256, 32


@dataclass(frozen=True)
class TrainingCase(Case):
    job: str = BOTH

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.chain.name, self.job]))

    @property
    def times_host(self) -> bool:
        return self.device == "cuda" and self.job.startswith("swizzle") and self.rows < 2**16

    @property
    def bytes_moved(self) -> int:
        """A norm before a column-wise copy, or a measured scale, reads the input twice."""
        elements = self.rows * self.width
        if self.chain.format is None:
            return 2 * elements
        codes = BYTES[self.chain.format]
        if self.job == "of the gradient":
            return int(elements * (6 + codes))
        both = self.job in (BOTH, PRETRAINING)
        passes = 2 if both and (self.chain.head or self.chain.has_scale) else 1
        return int(elements * (2 * passes + codes * (2 if both else 1)))

    def goal(self, roof_us: float, elementwise_us: float, flops_per_us: float) -> float | None:
        if self.device == "cpu" or self.bytes_moved < 2**25:
            return None
        share = {BOTH: 0.8 if self.chain.head else 0.9, PRETRAINING: 0.8, "dequantize": 0.9, "swizzle": 0.95}
        return roof_us / share[self.job] if self.job in share else None

    def call(self, contender: str, inputs: Inputs) -> Call | None:
        if contender not in ("preamp", "torchao"):
            return None
        if self.chain.format is None:
            return self._swizzle(contender, inputs.x.view(torch.uint8).view(2, self.rows, self.width)[0])
        if contender == "preamp":
            return self._with_preamp(self.chain.format, inputs)
        if self.job in (BOTH, PRETRAINING) and self.rows % 128 == 0 and self.width % 128 == 0:
            rotation = preamp.hadamard(torch.eye(16), preamp.Hadamard(signs=SIGNS)).to(inputs.x)
            compiled = compile_alone(_both_with_torchao, self)
            return functools.partial(compiled, self.chain, inputs, rotation if self.job == PRETRAINING else None)
        return None

    def _with_preamp(self, format: str, inputs: Inputs) -> Call:
        x, weight = inputs.x, inputs.weight
        if self.job == "dequantize":
            return functools.partial(preamp.quantize(x, format).dequantize, x.dtype)
        if self.job == "of the gradient":
            saved = (torch.randn_like(x), x, torch.ones(len(x), device=x.device), weight)
            return functools.partial(preamp.rms_norm_backward, *saved, weight_grad=weight.clone(), quantize=format)
        state = torch.zeros(2, dtype=torch.int64, device=x.device)
        ends = torch.arange(1, GROUPS + 1, dtype=torch.int32, device=x.device) * (len(x) - 1) // GROUPS + 1
        options: dict[str, dict[str, Any]] = {
            BOTH: {"columnwise": True},
            PRETRAINING: {"columnwise": preamp.Hadamard(16, signs=SIGNS), "random_state": state},
            "delayed": {"scale": inputs.scale, "amax": inputs.scale.clone()},
            f"{GROUPS} groups": {"group_offsets": ends},
            "": {},
        }
        if self.chain.head:
            return functools.partial(preamp.rms_norm, x, weight, quantize=format, **options[self.job])
        return functools.partial(preamp.quantize, x, format, **options[self.job])

    def _swizzle(self, contender: str, scales: Tensor) -> Call | None:
        parts = list(scales.chunk(LIST_LENGTH))
        if contender == "torchao":
            compiled = compile_alone(_swizzle_with_torchao, self)
            return functools.partial(compiled, scales) if self.job == "swizzle" else None
        calls: dict[str, Call] = {
            "swizzle": lambda: preamp.swizzle_scales(scales),
            "swizzle column-wise": lambda: preamp.swizzle_scales(scales, columnwise=True),
            "unswizzle": lambda: preamp.unswizzle_scales(scales.view(-1), *scales.shape),
            f"swizzle a list of {LIST_LENGTH}": lambda: preamp.swizzle_scales(parts),
            f"swizzle in {LIST_LENGTH} calls": lambda: [preamp.swizzle_scales(part) for part in parts],
        }
        return calls[self.job]


def _swizzle_with_torchao(scales: Tensor) -> Any:
    from torchao.prototype.mx_formats.utils import to_blocked

    return to_blocked(scales)


def _torchao_quantizer(format: str | None) -> Callable[[Tensor, Tensor], Any]:
    """A function of the values, and of those whose largest magnitude sets a tensor-wide scale."""
    from torchao.float8.float8_utils import tensor_to_scale, to_fp8_saturated
    from torchao.prototype.blockwise_fp8_training.kernels import torch_blockwise_scale_act_quant_lhs
    from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
    from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

    def quantize(y: Tensor, measured: Tensor) -> Any:
        if format == "fp8_tensor":
            scale = tensor_to_scale(measured, torch.float8_e4m3fn)
            return to_fp8_saturated(y.float() * scale, torch.float8_e4m3fn), scale
        if format == "fp8_1x128":
            return torch_blockwise_scale_act_quant_lhs(y)
        if format == "nvfp4":
            scales, data = nvfp4_quantize(y, 16, per_tensor_amax_to_scale(measured.abs().amax()))
        else:
            element = torch.float8_e4m3fn if format == "mxfp8" else torch.float4_e2m1fn_x2
            scales, data = to_mx(y, element, 32, ScaleCalculationMode.RCEIL)
        return data, _swizzle_with_torchao(scales.view(torch.uint8).view(len(y), -1))

    return quantize


def _both_with_torchao(chain: Chain, inputs: Inputs, rotation: Tensor | None) -> Any:
    """It has no stochastic rounding, so it is spared that work."""
    quantize = _torchao_quantizer(chain.format)
    y = torch.nn.functional.rms_norm(inputs.x, inputs.x.shape[1:], inputs.weight, EPS) if chain.head else inputs.x
    columns = y.T.contiguous()
    if rotation is not None:
        columns = (columns.view(-1, len(rotation)) @ rotation).view(columns.shape)
    return quantize(y, y), quantize(columns, y if rotation is None else columns)


def training_cases(device: str) -> list[TrainingCase]:
    rows = 16384 if device == "cuda" else 2048

    def case(head: str | None, format: str, job: str, shape: tuple[int, int] = (rows, 4096)) -> TrainingCase:
        return TrainingCase(Chain(head, format=format), *shape, device, job)

    copied = [name for name in BYTES if name != "fp8_128x128"]
    cases = [case(head, format, BOTH) for head in (None, "rms_norm") for format in copied]
    cases += [case(head, "nvfp4", PRETRAINING) for head in (None, "rms_norm")]
    for shape in [(rows // 2, 7168), (rows // 2, 8192), (rows + 1, 2880), (128, 4096)]:
        cases += [case(None, "mxfp8", BOTH, shape), case("rms_norm", "nvfp4", PRETRAINING, shape)]
    cases += [case(None, "fp8_128x128", ""), case("rms_norm", "fp8_tensor", "delayed")]
    cases += [case(None, "mxfp8", f"{GROUPS} groups"), case("rms_norm", "mxfp8", "of the gradient")]
    cases += [case(None, format, "dequantize") for format in BYTES]
    swizzles = [(8 * rows, 1024, job) for job in ("swizzle", "swizzle column-wise", "unswizzle")]
    swizzles += [(16384, 256, "swizzle"), (32768, 32, f"swizzle a list of {LIST_LENGTH}")]
    swizzles += [(32768, 32, f"swizzle in {LIST_LENGTH} calls")]
    return cases + [TrainingCase(Chain(), height, width, device, job) for height, width, job in swizzles]
