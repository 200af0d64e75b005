"""Inputs and comparisons that the tests share."""

import subprocess
import sys

import numpy as np
import torch

import preamp
import reference

DTYPES = [torch.bfloat16, torch.float16, torch.float32]
FORMAT_NAMES = ["fp8_tensor", "fp8_row", "fp8_1x128", "int8_row", "mxfp8", "mxfp4", "nvfp4"]
FORMATS = [
    *map(preamp.Format, FORMAT_NAMES),
    *(preamp.Format(name, layout="linear") for name in ("fp8_1x128", "mxfp8", "nvfp4")),
    *(preamp.Format(name, element="e5m2") for name in ("fp8_tensor", "fp8_row", "mxfp8")),
    *(preamp.Format(name, scale_rounding="floor") for name in ("fp8_row", "mxfp8", "mxfp4")),
    *(preamp.Format(name, scale_rounding="ceil") for name in ("fp8_tensor", "fp8_1x128")),
    *(preamp.Format(name, layout="swizzled_8x4") for name in ("mxfp4", "nvfp4")),
    *(preamp.Format(name, layout="packed_ue8m0") for name in ("fp8_1x128", "mxfp8")),
]
SQUARE_FORMATS = [
    *(preamp.Format("fp8_128x128", layout=layout) for layout in ("gemm", "linear", "packed_ue8m0")),
    preamp.Format("nvfp4", square_blocks=True),
]


def short(value):
    """A test id."""
    if isinstance(value, preamp.Format):
        return f"{value.name}-{value.element}-{value.layout}-{value.scale_rounding}{'-square' * value.square_blocks}"
    return str(value).removeprefix("torch.").replace(" ", "")


def randn(*shape, device, dtype=torch.bfloat16):
    return torch.randn(shape).to(device, dtype)


def activations(*shape, device, dtype=torch.bfloat16):
    """Magnitudes that vary along both axes, so that neighbouring scales differ."""
    x = torch.randn(shape) * torch.randn(shape[-1]).exp() * torch.randn(*shape[:-1], 1).exp()
    return x.to(device, dtype)


def restride(tensor, strides, offset=0, gaps=None):
    size = offset + 1 + sum((n - 1) * stride for n, stride in zip(tensor.shape, strides, strict=True))
    buffer = tensor.new_empty(size) if gaps is None else tensor.new_full((size,), gaps)
    return buffer.as_strided(tensor.shape, strides, offset).copy_(tensor)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def bytes_of(tensor):
    items = tensor.view(torch.uint8 if tensor.itemsize == 1 else tensor.dtype).flatten()
    return items.clone(memory_format=torch.contiguous_format).view(torch.uint8)


def scale_buffer(q):
    """The scales with their padding."""
    if q.format.layout not in ("column_major", "packed_ue8m0", "row_padded"):
        return q.scales
    lines, length = q.scales.shape if q.format.layout == "row_padded" else q.scales.shape[::-1]
    return q.scales.as_strided((lines * (length + -length % 4),), (1,))


def tensors_of(result):
    if isinstance(result, tuple):
        return [tensor for part in result for tensor in tensors_of(part)]
    if isinstance(result, preamp.Quantized):
        return [result.data, scale_buffer(result), *([] if result.global_scale is None else [result.global_scale])]
    return [result]


def assert_same_bits(actual, expected):
    for a, b in zip(tensors_of(actual), tensors_of(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_array_equal(bytes_of(a).cpu().numpy(), bytes_of(b).cpu().numpy())


def assert_rounds_from(actual, exact, magnitude=None):
    """One rounding to `actual`'s dtype, after arithmetic on terms of `magnitude`: by default the row's RMS."""
    info = torch.finfo(actual.dtype)
    if magnitude is None:
        magnitude = exact.square().mean(-1, keepdim=True).sqrt()
    noise = 2**-44 if actual.dtype is torch.float64 else 2**-20
    allowed = (info.eps / 2 + noise) * exact.abs() + noise * magnitude + info.smallest_normal * info.eps
    excess = (actual.double() - exact).abs() / allowed
    assert actual.shape == exact.shape
    assert (excess <= 1).all(), f"{excess.max()} times the allowed error at {excess.argmax()}"


def assert_quantizes(q, x, scale=None, random_state=None):
    """Every byte of `q`, padding included, is what the reference gives for `x`."""
    codes, scales, tensor_scale = reference.quantize(x, q.format, scale, random_state)
    if q.format.name == "fp8_128x128" and q.format.layout != "packed_ue8m0":
        scales = scales[::128]
    expected = [reference.pack(codes, q.format.element)]
    expected += [] if scales is None else [reference.lay_out(scales, q.format.layout)]
    expected += [] if tensor_scale is None else [np.array(tensor_scale)]
    assert q.shape == x.shape
    for actual, array in reversed(list(zip(tensors_of(q), expected, strict=True))):
        np.testing.assert_array_equal(bytes_of(actual).cpu().numpy(), array.flatten().view(np.uint8))


class Guarded:
    """Outputs filled with 0xFF, inside buffers whose other bytes must stay so."""

    def __init__(self, device):
        self.device = device
        self.placed = []

    def tensor(self, shape, dtype, offset=0, row_gap=0):
        padded = (*shape[:-1], shape[-1] + row_gap) if shape else ()
        start = 256 + offset * dtype.itemsize
        end = start + int(np.prod(padded)) * dtype.itemsize

        def carve(buffer, as_dtype):
            view = buffer[start:end].view(as_dtype).view(padded)
            return view[..., : shape[-1]] if shape else view

        buffer = torch.full((end + 256,), 0xFF, dtype=torch.uint8, device=self.device)
        self.placed.append((buffer, carve(buffer, getattr(torch, f"int{8 * dtype.itemsize}"))))
        return carve(buffer, dtype)

    def quantized(self, shape, format, offset=0, row_gap=0):
        model = preamp.Quantized.empty(shape, format)
        data = self.tensor(model.data.shape, model.data.dtype, offset, row_gap)
        scales = self.tensor(scale_buffer(model).shape, model.scales.dtype, offset)
        scales = scales.as_strided(model.scales.shape, model.scales.stride())
        global_scale = None if model.global_scale is None else self.tensor((), torch.float32, offset)
        return preamp.Quantized(data, scales, format, global_scale)

    def assert_untouched(self):
        assert all((buffer == 0xFF).all() for buffer, _ in self.placed)

    def assert_guards_intact(self):
        """Overwrites the outputs."""
        for _, output in self.placed:
            output.fill_(-1)
        self.assert_untouched()


def run_python(code, env):
    result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout
