"""Each chain in plain PyTorch, to run eagerly or compiled. Results have preamp's layouts."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.cases import EPS, Chain, Inputs


def sylvester(size: int, device: str) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    # Many CPUs multiply bfloat16 matrices a hundred times slower than float32 ones.
    return matrix.mul(size**-0.5).to(device, torch.bfloat16 if device == "cuda" else torch.float32)


def _to_fp8(values: Tensor) -> Tensor:
    return values.clamp(-448, 448).to(torch.float8_e4m3fn)


def _to_fp4(values: Tensor) -> Tensor:
    size = values.abs()
    codes = torch.minimum(torch.minimum(2 * size, size + 2), size / 2 + 4).clamp(max=7).round().to(torch.uint8)
    codes = codes + 8 * (values < 0).to(torch.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4


def _swizzle(scales: Tensor) -> Tensor:
    rows, blocks = scales.shape
    padded = functional.pad(scales, (0, -blocks % 4, 0, -rows % 128))
    return padded.view(-1, 4, 32, padded.shape[1] // 4, 4).transpose(1, 3).flatten()


def quantize(y: Tensor, format: str, scale: Tensor) -> tuple[Tensor, Tensor]:
    if format == "fp8_tensor":
        return _to_fp8(y.float() * scale.reciprocal()), scale
    if format == "int8_row":
        scales = (y.abs().amax(1, keepdim=True).float() / 127).clamp(min=2**-23)
        return (y.float() * scales.reciprocal()).round().to(torch.int8), scales
    width = y.shape[1]
    block = {"fp8_row": width, "fp8_1x128": 128, "nvfp4": 16}.get(format, 32)
    groups = (functional.pad(y, (0, -width % block)) if width % block else y).unflatten(1, (-1, block)).float()
    amax = groups.abs().amax(-1, keepdim=True)
    if format in ("fp8_row", "fp8_1x128"):
        scales = amax.clamp(min=1e-12) / 448
        return _to_fp8(groups * scales.reciprocal()).flatten(1)[:, :width], scales[..., 0].t().contiguous().t()
    if format == "nvfp4":
        scales = _to_fp8(amax / (6 * scale))
        multiplier = (scales.float() * scale).clamp(min=1e-30).reciprocal()
        return _to_fp4(groups * multiplier).flatten(1), _swizzle(scales[..., 0].view(torch.uint8))
    exponent = ((amax / (448 if format == "mxfp8" else 6)).view(torch.int32) + 0x7FFFFF) >> 23
    scaled = groups * ((254 - exponent) << 23).view(torch.float32)
    codes = _to_fp8(scaled) if format == "mxfp8" else _to_fp4(scaled)
    return codes.flatten(1), _swizzle(exponent[..., 0].to(torch.uint8))


def evaluate(chain: Chain, inputs: Inputs, rotation: Tensor | Callable[[Tensor], Tensor]) -> tuple[Tensor, ...]:
    """Returns the result or the codes and scales, then the sum if there is one."""
    y = total = inputs.x + inputs.residual if chain.residual else inputs.x
    if chain.head == "rms_norm":
        y = functional.rms_norm(y, y.shape[1:], inputs.weight, EPS)
    elif chain.head == "layer_norm":
        y = functional.layer_norm(y, y.shape[1:], inputs.weight, inputs.bias, EPS)
    elif chain.head == "silu":
        gate, up = y.chunk(2, 1)
        y = functional.silu(gate) * up
    if not isinstance(rotation, Tensor):
        y = rotation(y)
    elif chain.rotate:
        y = (y.view(-1, chain.rotate).to(rotation.dtype) @ rotation).to(y.dtype).view(y.shape)
    scale = y.abs().amax().float() / (448 * 6 if chain.is_four_bit else 448) if chain.measured else inputs.scale
    result = quantize(y, chain.format, scale) if chain.format else (y,)
    return (*result, total) if chain.residual else result
