"""Programs of every public call, on any framework's arrays. Each takes two [..., 256] arrays and a weight."""

import torch

import preamp
from helpers import activations, assert_same_bits, randn

WIDTH = 256
SIGNED = preamp.Hadamard(32, signs=[1, -1, -1, 1] * 8)

DIFFERENTIABLE = {
    "rms_norm": lambda x, y, w: preamp.rms_norm(x, w, eps=1e-3, zero_centered=True),
    "add and layer_norm": lambda x, y, w: preamp.layer_norm(x, w, w, residual=y, dtype="float32"),
    "gate after": lambda x, y, w: preamp.rms_norm(x, w, gate=y, rotate=SIGNED),
    "modulation": lambda x, y, w: preamp.layer_norm(x, residual=y, residual_gate=w, ada_scale=y, ada_shift=w),
    "over rows": lambda x, y, w: preamp.rms_norm(x.T, w, dims=0),
    "glu": lambda x, y, w: preamp.glu(x, y, activation="gelu", rotate=16),
    "hadamard": lambda x, y, w: preamp.hadamard(x, preamp.Hadamard(gain=0.5), inverse=True),
    "own matrix": lambda x, y, w: preamp.rms_norm(x, residual=y, rotate=w.reshape(16, 16)),
}


def _converted(x, y, w):
    blocks = preamp.quantize(x, preamp.Format("fp8_1x128", scale_rounding="ceil"), columnwise=True)
    return preamp.to_mxfp8(blocks), blocks.to_layout("packed_ue8m0"), blocks.scales, blocks.dequantize()


def _swizzled(x, y, w):
    plain = [preamp.quantize(part, preamp.Format("nvfp4", layout="linear")).scales for part in (x, y)]
    swizzled = preamp.swizzle_scales(plain)
    return (
        *swizzled,
        *preamp.unswizzle_scales(swizzled, *plain[0].shape),
        preamp.swizzle_scales(plain[0].T, columnwise=True),
    )


def _wrapped(x, y, w):
    q = preamp.quantize(x, "fp8_1x128")
    return preamp.Quantized(q.data, q.scales, "fp8_1x128").dequantize(x.dtype)


QUANTIZING = {
    **{
        name: lambda x, y, w, name=name: preamp.rms_norm(x, w, residual=y, rotate=32, quantize=name)
        for name in ("fp8_tensor", "fp8_row", "fp8_1x128", "fp8_128x128", "int8_row", "mxfp8", "mxfp4", "nvfp4")
    },
    "given scales": lambda x, y, w: (
        preamp.glu(x, y, quantize="nvfp4", scale=0.25, unquantized=True),
        preamp.hadamard(x, quantize="fp8_tensor", scale=abs(w[:1])),
    ),
    "both copies": lambda x, y, w: (
        preamp.layer_norm(x, w, quantize="nvfp4", columnwise=16),
        preamp.quantize(y, "fp8_128x128", columnwise=True),
    ),
    "matmul": lambda x, y, w: preamp.matmul(
        preamp.quantize(x, "fp8_1x128"), preamp.quantize(w[:128, None] * w, "fp8_128x128"), dtype="float32"
    ),
    "converted": _converted,
    "swizzled": _swizzled,
    "wrapped": _wrapped,
    "backward": lambda x, y, w: preamp.rms_norm_backward(
        y, x, abs(preamp.quantize(x, "fp8_row").scales), w, residual_grad=y, quantize="mxfp8"
    ),
}
PROGRAMS = DIFFERENTIABLE | QUANTIZING


def inputs_of(rows, device, requires_grad=False):
    tensors = (*activations(2, rows, WIDTH, device=device), randn(WIDTH, device=device))
    return tuple(tensor.clone().requires_grad_(requires_grad) for tensor in tensors)


def leaves(result):
    """Its arrays, and what else a Quantized records."""
    if isinstance(result, tuple):
        return [leaf for part in result for leaf in leaves(part)]
    if not isinstance(result, preamp.Quantized):
        return [result]
    labels = (result.format, result.rotation, result.inverse_rotation, tuple(result.shape))
    members = (result.data, result.scales, result.global_scale, result.unquantized, result.columnwise)
    return [repr(labels), *leaves(members)]


def assert_same_results(actual, expected):
    for a, b in zip(leaves(actual), leaves(expected), strict=True):
        if isinstance(b, torch.Tensor):
            assert_same_bits(a, b)
        else:
            assert a == b


def with_gradients(program, inputs):
    """Its results, and the gradients of a loss that uses each."""
    results = leaves(program(*inputs))
    torch.manual_seed(1)
    grads = [randn(*result.shape, device=result.device, dtype=result.dtype) for result in results]
    found = torch.autograd.grad(results, inputs, grads, allow_unused=True, materialize_grads=True)
    return (*(result.detach() for result in results), *found)


def evaluate(name, program, inputs):
    return with_gradients(program, inputs) if name in DIFFERENTIABLE else program(*inputs)
