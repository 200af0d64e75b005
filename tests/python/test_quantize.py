"""Each format, byte for byte, against the reference and against torchao."""

import pytest
import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.utils import to_blocked

import preamp
import reference
from helpers import (
    DTYPES,
    FORMAT_NAMES,
    FORMATS,
    Guarded,
    activations,
    assert_quantizes,
    assert_same_bits,
    bytes_of,
    short,
)


@pytest.mark.parametrize("format", FORMATS, ids=short)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 48), torch.bfloat16),
        ((129, 160), torch.float16),
        ((3, 11, 1026), torch.float32),
        ((300, 2880), torch.bfloat16),
        ((2, 32768), torch.bfloat16),
    ],
    ids=short,
)
def test_every_byte_of_a_dirty_buffer(device, format, shape, dtype):
    x = activations(*shape, device=device, dtype=dtype)
    guarded = Guarded(device)
    q = preamp.quantize(x, format, out=guarded.quantized(shape, format))
    assert_quantizes(q, x)
    exact = reference.dequantize(*reference.quantize(x, format), format).view(shape)
    assert_same_bits(q.dequantize(dtype), exact.float().to(dtype))
    guarded.assert_guards_intact()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=short)
@pytest.mark.parametrize(("rounding", "mode"), [("ceil", "RCEIL"), ("floor", "FLOOR")])
@pytest.mark.parametrize(("name", "element"), [("mxfp8", "e4m3"), ("mxfp8", "e5m2"), ("mxfp4", "e2m1")])
def test_mx_bits_equal_torchao(device, dtype, rounding, mode, name, element):
    x = activations(129, 160, device=device, dtype=dtype)
    q = preamp.quantize(x, preamp.Format(name, element=element, scale_rounding=rounding))
    scales, data = to_mx(x.cpu(), q.data.dtype, 32, ScaleCalculationMode[mode])
    assert torch.equal(bytes_of(q.data).cpu(), bytes_of(data))
    assert torch.equal(bytes_of(q.scales).cpu(), bytes_of(to_blocked(scales.view(torch.uint8))))


@pytest.mark.parametrize("name", ["fp8_tensor", "nvfp4"])
@pytest.mark.parametrize("kind", [float, "host", torch.float64, *DTYPES], ids=short)
def test_a_given_scale_in_any_form(device, name, kind):
    x = activations(5, 96, device=device)
    value = 0.046875
    forms = {float: lambda: value, "host": lambda: torch.tensor(value)}
    scale = forms.get(kind, lambda: torch.tensor([value], dtype=kind, device=device))()
    assert_quantizes(preamp.quantize(x, name, scale=scale), x, value)


@pytest.mark.parametrize("name", ["fp8_tensor", "nvfp4"])
def test_a_scale_tensor_that_is_not_a_scale_shows_as_nan(device, name):
    x = activations(2, 32, device=device)
    for value in (-1.0, torch.inf, torch.nan):
        assert preamp.quantize(x, name, scale=torch.tensor(value, device=device)).dequantize().isnan().all()
    assert (preamp.quantize(x * 0, name, scale=torch.zeros(1, device=device)).dequantize() == 0).all()


@pytest.mark.parametrize("name", FORMAT_NAMES)
@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@pytest.mark.parametrize("poison", [torch.nan, -torch.inf])
def test_nan_and_inf_reach_the_scale_from_every_position(device, name, dtype, poison):
    x = torch.ones(257, 256, dtype=dtype, device=device)
    x.diagonal().fill_(poison)
    q = preamp.quantize(x, name)
    assert_quantizes(q, x)
    assert q.dequantize().diagonal().isnan().all()


def test_under_a_given_fp8_scale_only_infinities_and_nans_become_nan(device):
    x = torch.tensor([[torch.inf, -torch.inf, torch.nan, 3e38, -1000, -0.0]], device=device)
    codes = bytes_of(preamp.quantize(x, "fp8_tensor", scale=0.25).data)
    assert codes.tolist() == [0x7F, 0x7F, 0x7F, 0x7E, 0xFE, 0x80]


@pytest.mark.parametrize("format", FORMATS, ids=short)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=short)
def test_zero_and_tiny_blocks_decode_to_about_zero(device, format, dtype):
    for magnitudes in ([0, 0], [1e-38, 0], [1e-44, 1e-40], [1e-6, 1e4]):
        x = (torch.tensor(magnitudes)[:, None] * torch.linspace(-1, 1, 128)).to(device, dtype)
        q = preamp.quantize(x, format)
        assert_quantizes(q, x)
        assert ((q.dequantize() - x).abs() <= x.abs().float() + 1e-37).all()


def test_results_use_pytorch_dtypes_and_name_their_layout(device):
    x = activations(2, 3, 256, device=device)
    expected = {
        "fp8_tensor": (torch.float8_e4m3fn, torch.float32, (), "linear"),
        "fp8_row": (torch.float8_e4m3fn, torch.float32, (6, 1), "linear"),
        "fp8_1x128": (torch.float8_e4m3fn, torch.float32, (6, 2), "column_major"),
        "int8_row": (torch.int8, torch.float32, (6, 1), "linear"),
        "mxfp8": (torch.float8_e4m3fn, torch.float8_e8m0fnu, (1024,), "swizzled_128x4"),
        "mxfp4": (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu, (1024,), "swizzled_128x4"),
        "nvfp4": (torch.float4_e2m1fn_x2, torch.float8_e4m3fn, (2048,), "swizzled_128x4"),
    }
    for name, description in expected.items():
        q = preamp.quantize(x, name.upper())
        assert (q.data.dtype, q.scales.dtype, q.scales.shape, q.format.layout) == description
        assert (q.format.name, q.shape, q.rotation, q.global_scale is None) == (name, x.shape, None, name != "nvfp4")


def test_flushing_subnormals_in_the_caller_changes_no_bit():
    x = torch.linspace(-1e-38, 1e-38, 64 * 1024).view(-1, 64)
    torch.set_flush_denormal(True)
    try:
        q = preamp.quantize(x, "mxfp8")
    finally:
        torch.set_flush_denormal(False)
    assert_quantizes(q, x)
