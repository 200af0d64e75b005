"""Answers that share no code with preamp: float64 PyTorch for the stages, NumPy and ml_dtypes for the formats."""

import math

import ml_dtypes
import numpy as np
import torch

ELEMENTS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "e2m1": ml_dtypes.float4_e2m1fn}
LARGEST = {"e4m3": 448, "e5m2": 57344, "e2m1": 6, "int8": 127}
BLOCKS = {"fp8_1x128": 128, "mxfp8": 32, "mxfp4": 32, "nvfp4": 16}
F32 = np.float32
F32_MAX = np.finfo(F32).max


def norm(x, weight=None, bias=None, *, centred, eps, zero_centered=False, dims=-1, ada_scale=None, ada_shift=None):
    x = x.double()
    dims = [dim % x.ndim for dim in np.atleast_1d(dims).tolist()]
    if centred:
        x = x - x.mean(dims, keepdim=True)
    y = x * torch.rsqrt(x.square().mean(dims, keepdim=True) + eps)
    for gain, offset, one in ((weight, bias, zero_centered), (ada_scale, ada_shift, 1)):
        y = y if gain is None else y * (ranked(gain, x, dims) + one)
        y = y if offset is None else y + ranked(offset, x, dims)
    return y


def ranked(operand, x, dims):
    """An operand in the shape of `dims`, given x's rank."""
    dims = [dim % x.ndim for dim in np.atleast_1d(dims).tolist()]
    shape = [size if axis in dims else 1 for axis, size in enumerate(x.shape)]
    return operand.double() if operand.ndim == x.ndim else operand.double().reshape(shape)


def glu(gate, up, activation):
    gate = gate.double()
    if activation == "sigmoid":
        return torch.sigmoid(gate) * up.double()
    weight = {
        "silu": lambda: torch.sigmoid(gate),
        "gelu": lambda: torch.special.erfc(-gate / math.sqrt(2)) / 2,
        "gelu_tanh": lambda: torch.sigmoid(2 * math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3)),
    }[activation]()
    return gate * weight * up.double()


def encode(values, element):
    """Saturating codes, one to a byte."""
    clipped = np.clip(values, -LARGEST[element], LARGEST[element])
    if element == "int8":
        return np.rint(clipped).astype(np.int8).view(np.uint8)
    codes = clipped.astype(ELEMENTS[element]).view(np.uint8)
    return np.where(np.isnan(values), np.uint8(0x7F), codes)


def decode(codes, element):
    return codes.view(np.int8 if element == "int8" else ELEMENTS[element]).astype(np.float64)


def _floor_exponent(amax, largest):
    return np.maximum(np.where(amax > 0, np.frexp(amax)[1] - np.frexp(largest)[1], -127), -127)


def _fp32_multiplier(amax, largest, rounding):
    multiplier = np.minimum(F32(largest) / amax, F32_MAX)
    if rounding == "ceil":
        multiplier = np.ldexp(F32(0.5), np.frexp(multiplier)[1])
    if rounding == "floor":
        multiplier = np.ldexp(F32(1), -_floor_exponent(amax, largest))
    return np.where(np.isfinite(amax), np.where(amax == 0, F32(1), multiplier), F32("nan"))


def _group_scales(amax, format, tensor_multiplier):
    """The stored scales and the elements' multipliers."""
    largest = LARGEST[format.element]
    if format.name == "nvfp4":
        codes = encode(amax * (tensor_multiplier * F32(1 / 6)), "e4m3")
        multiplier = np.minimum(1 / (decode(codes, "e4m3").astype(F32) * (1 / tensor_multiplier)), F32_MAX)
        return np.where(np.isfinite(amax), codes, np.uint8(0x7F)), multiplier
    if format.name.startswith("mx"):
        if format.scale_rounding == "floor":
            exponent = _floor_exponent(amax, largest)
        else:
            exponent = np.maximum(np.ceil(np.log2((amax * F32(1 / largest)).astype(np.float64))), -127)
        exponent = np.where(np.isfinite(amax), exponent, 128).astype(np.int32)
        return (exponent + 127).astype(np.uint8), np.ldexp(F32(1), -exponent)
    if format.name == "int8_row":
        scale = np.maximum(amax / F32(127), F32(2**-23))
        return np.where(np.isfinite(amax), scale, F32("nan")), 1 / scale
    multiplier = _fp32_multiplier(amax, largest, format.scale_rounding)
    return 1 / multiplier, multiplier


def quantize(x, format, scale=None):
    """Returns codes [rows, width], scales [rows, blocks] or None, and the tensor-wide scale or None."""
    values = x.detach().cpu().float().numpy().reshape(math.prod(x.shape[:-1]), x.shape[-1])
    width = values.shape[1]
    with np.errstate(all="ignore"):
        tensor_multiplier = tensor_scale = None
        if scale is not None:
            tensor_scale = F32(scale)
            tensor_multiplier = np.minimum(1 / tensor_scale, F32_MAX)
        elif format.name in ("fp8_tensor", "nvfp4"):
            largest = 6 * 448 if format.name == "nvfp4" else LARGEST[format.element]
            tensor_multiplier = _fp32_multiplier(np.abs(values).max(initial=0), largest, format.scale_rounding)
            tensor_scale = F32(1 / tensor_multiplier)
        if format.name == "fp8_tensor":
            codes = encode(np.where(np.isinf(values), F32("nan"), values) * tensor_multiplier, format.element)
            return codes * np.uint8(np.isfinite(tensor_multiplier)), None, tensor_scale

        block = BLOCKS.get(format.name, max(width, 1))
        blocks = -(-width // block) if format.name in BLOCKS else 1
        groups = np.pad(values, ((0, 0), (0, blocks * block - width))).reshape(len(values), blocks, block)
        amax = np.abs(groups).max(-1)
        scales, multiplier = _group_scales(amax, format, tensor_multiplier)
        codes = encode(groups * multiplier[..., None], format.element)
        codes[~np.isfinite(amax) | np.isnan(multiplier)] = 0
        return codes.reshape(len(values), blocks * block)[:, :width], scales, tensor_scale


def dequantize(codes, scales, tensor_scale, format):
    values = decode(codes, format.element)
    with np.errstate(all="ignore"):
        if scales is not None:
            if scales.dtype == np.uint8:
                scales = scales.view(ml_dtypes.float8_e4m3fn if format.name == "nvfp4" else ml_dtypes.float8_e8m0fnu)
            width = codes.shape[1]
            values = values * np.repeat(scales.astype(np.float64), BLOCKS.get(format.name, width), 1)[:, :width]
        return torch.from_numpy(values if tensor_scale is None else values * np.float64(tensor_scale))


def lay_out(scales, layout):
    """The whole buffer, padding included."""
    rows, blocks = scales.shape
    if layout == "column_major":
        return np.pad(scales, ((0, -rows % 4), (0, 0))).T
    if layout == "swizzled_128x4":
        padded = np.pad(scales, ((0, -rows % 128), (0, -blocks % 4)))
        return padded.reshape(len(padded) // 128, 4, 32, padded.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4).ravel()
    return scales


def pack(codes, element):
    return codes[:, ::2] | codes[:, 1::2] << 4 if element == "e2m1" else codes
