"""PyTorch's scaled GEMMs, and the operands that each takes."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType, scaled_mm

from preamp._options import Format

_ALIGNMENT = 16  # bytes of a row, and rows of the right operand


@functools.cache
def _has_gemm(gpu: int, left: str, right: str) -> bool:
    major, minor = torch.cuda.get_device_capability(gpu)
    if (left, right) in (("fp8_1x128", "fp8_1x128"), ("fp8_1x128", "fp8_128x128")):
        return major == 9 and tuple(map(int, str(torch.version.cuda).split("."))) >= (12, 9)
    oldest = {"fp8_tensor": (8, 9), "fp8_row": (8, 9), "mxfp8": (10, 0), "nvfp4": (10, 0)}
    return left == right and left in oldest and (major, minor) >= oldest[left]


@functools.cache
def _gemm_layout(name: str) -> str:
    return Format(name).layout


def scaled_product(a: Any, b: Any, dtype: torch.dtype, bias: Tensor | None) -> Tensor | None:
    """Of two Quantized, as a matrix; None if no GEMM takes them."""
    name, width = a.format.name, a.data.shape[-1]
    if not a.data.is_cuda or not _has_gemm(a.data.get_device(), name, b.format.name) or dtype is torch.float64:
        return None
    elements = (a.format.element, b.format.element)
    if (name == "fp8_tensor" and elements == ("e5m2", "e5m2")) or (name != "fp8_tensor" and "e5m2" in elements):
        return None
    # Zeros extend the rows, within their last block of scales.
    extension = -width % (128 if name == "fp8_1x128" else _ALIGNMENT)
    columns = 128 if b.format.name == "fp8_128x128" else _ALIGNMENT
    if a.data.numel() == 0 or b.data.numel() == 0 or b.data.shape[0] % columns != 0:
        return None
    if name in ("mxfp8", "nvfp4") and width % 64 != 0:
        return None
    a, b = (side if side.format.layout == _gemm_layout(side.format.name) else side.to_layout("gemm") for side in (a, b))
    rows = a.data.numel() // width
    # The block-wise GEMM takes rows in fours, which their scales are padded to already.
    more_rows = -rows % 4 if name == "fp8_1x128" else 0
    left, right = _aligned(a.data.reshape(rows, width), extension, more_rows), _aligned(b.data, extension, 0).T
    # Only the GEMM with tensor-wide scales adds a bias in every dtype, and only some give float16.
    fused = name == "fp8_tensor" and bias is not None and bias.dtype is dtype and dtype is not torch.float32
    own = dtype if (bias is None or fused) and (name != "fp8_row" or dtype is torch.bfloat16) else torch.float32
    if name in ("fp8_tensor", "fp8_row"):
        scales = (a.scales, b.scales.T) if name == "fp8_row" else (a.scales, b.scales)
        product = torch._scaled_mm(left, right, *scales, bias=bias if fused else None, out_dtype=own)
    elif name == "fp8_1x128":
        of_b = ScalingType.BlockWise128x128 if b.format.square_blocks else ScalingType.BlockWise1x128
        sides = (a._buffer.T, ScalingType.BlockWise1x128, b._buffer.T, of_b)
        product = scaled_mm(left, right, *sides, output_dtype=own)[:rows]
    else:
        product = _swizzled(left, right, a, b, own)
    return (product if bias is None or fused else product + bias).to(dtype)


def _aligned(codes: Tensor, columns: int, rows: int) -> Tensor:
    """With so many more of zeros. cuBLAS wants adjacent rows that start on 16 bytes."""
    if columns == 0 and rows == 0 and codes.is_contiguous() and codes.data_ptr() % _ALIGNMENT == 0:
        return codes
    copy = codes.new_zeros((codes.shape[0] + rows, codes.shape[1] + columns), dtype=torch.uint8)
    copy[: codes.shape[0], : codes.shape[1]] = codes.view(torch.uint8)
    return copy.view(codes.dtype)


def _swizzled(left: Tensor, right: Tensor, a: Any, b: Any, dtype: torch.dtype) -> Tensor:
    sides: list[Any] = [a.scales, ScalingType.BlockWise1x32, b.scales, ScalingType.BlockWise1x32]
    swizzle: Any = SwizzleType.SWIZZLE_32_4_4
    if a.format.name == "nvfp4":
        recipe = [ScalingType.BlockWise1x16, ScalingType.TensorWise]
        sides = [[a.scales, a.global_scale], recipe, [b.scales, b.global_scale], recipe]
        swizzle = [swizzle, SwizzleType.NO_SWIZZLE]
    return scaled_mm(left, right, sides[0], sides[1], sides[2], sides[3], swizzle, swizzle, output_dtype=dtype)
