"""Answers that share no code with preamp: float64 PyTorch for the stages, NumPy and ml_dtypes for the formats."""

import math

import ml_dtypes
import numpy as np
import torch

ELEMENTS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "e2m1": ml_dtypes.float4_e2m1fn}
LARGEST = {"e4m3": 448, "e5m2": 57344, "e2m1": 6, "int8": 127}
BLOCKS = {"fp8_1x128": 128, "fp8_128x128": 128, "mxfp8": 32, "mxfp4": 32, "nvfp4": 16}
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


def philox(counter, key, rounds=7):
    """Philox4x32, on arrays of uint64 that hold 32 bits each."""
    for _ in range(rounds):
        first, second = np.uint64(0xD2511F53) * counter[0], np.uint64(0xCD9E8D57) * counter[2]
        counter = [second >> 32 ^ counter[1] ^ key[0], second % 2**32, first >> 32 ^ counter[3] ^ key[1], first % 2**32]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def _encode_randomly(groups, multiplier, state):
    stream = (state[0] * 0x9E3779B97F4A7C15 + state[1]) % 2**64
    scaled = (groups * (multiplier[..., None] * F32(2**-14))).astype(np.float16).reshape(len(groups), -1)
    row, column = np.indices(scaled.shape, dtype=np.uint64)
    counter = [column // 64 * 4 + column % 32 // 8, row, row * 0 + stream % 2**32, row * 0 + (stream >> 32)]
    words = np.choose((column // 32 % 2 * 2 + column % 8 // 4).astype(int), philox(counter, [0, 0]))
    noise = (words << 32 | words) >> (3 + column % 2 * 16 + column // 2 % 2 * 8) & 511
    position = np.interp(np.abs(scaled.astype(np.float64)) * 2**14, [0, 0.5, 1, 1.5, 2, 3, 4, 6], range(8))
    return (np.floor(position + noise / 512).astype(np.uint8) | np.signbit(scaled) * np.uint8(8)).reshape(groups.shape)


def quantize(x, format, scale=None, random_state=None):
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
        if format.square_blocks:
            squares = np.pad(amax, ((0, -len(amax) % block), (0, 0))).reshape(-(-len(amax) // block), block, blocks)
            amax = squares.max(1).repeat(block, 0)[: len(amax)]
        scales, multiplier = _group_scales(amax, format, tensor_multiplier)
        codes = encode(groups * multiplier[..., None], format.element)
        if random_state is not None and codes.size:
            codes = _encode_randomly(groups, multiplier, random_state)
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
    if layout == "row_padded":
        return np.pad(scales, ((0, 0), (0, -blocks % 4)))
    if layout == "packed_ue8m0":
        with np.errstate(all="ignore"):
            exponents = (
                scales
                if scales.dtype == np.uint8
                else np.maximum(scales, F32(2**-127)).astype(ml_dtypes.float8_e8m0fnu).view(np.uint8)
            )
        return np.pad(exponents, ((0, -rows % 4), (0, -blocks % 4))).view("<i4").T
    if layout == "swizzled_8x4":
        padded = np.pad(scales, ((0, -rows % 8), (0, -blocks % 4)))
        return padded.reshape(len(padded) // 8, 8, padded.shape[1] // 4, 4).transpose(0, 2, 1, 3).ravel()
    if layout == "column_major":
        return np.pad(scales, ((0, -rows % 4), (0, 0))).T
    if layout == "swizzled_128x4":
        padded = np.pad(scales, ((0, -rows % 128), (0, -blocks % 4)))
        return padded.reshape(len(padded) // 128, 4, 32, padded.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4).ravel()
    return scales


def pack(codes, element):
    return codes[:, ::2] | codes[:, 1::2] << 4 if element == "e2m1" else codes
