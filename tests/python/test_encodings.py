"""Every element encoding, on every 16-bit input and at every rounding boundary of fp32."""

import numpy as np
import pytest
import torch

import preamp
import reference
from helpers import FORMATS, assert_quantizes, assert_same_bits, short


def every_value(dtype):
    return torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)


def around_every(dtype):
    """Each 16-bit value and each midpoint, with the fp32 values either side."""
    values = every_value(dtype).float()
    values = values[values.isfinite()].sort().values
    bits = torch.cat([values, values[1:] / 2 + values[:-1] / 2]).view(torch.int32)
    near = torch.cat([bits - 1, bits, bits + 1]).view(torch.float32)
    return near[near.isfinite()]


INPUTS = {
    "bfloat16": lambda: every_value(torch.bfloat16),
    "float16": lambda: every_value(torch.float16),
    "float32": lambda: around_every(torch.bfloat16),
}


def in_rows(values, width):
    return torch.nn.functional.pad(values, (0, -len(values) % width)).view(-1, width)


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("element", ["e4m3", "e5m2"])
def test_fp8_codes_at_scale_one(device, inputs, element):
    x = in_rows(INPUTS[inputs](), 256).to(device)
    assert_quantizes(preamp.quantize(x, preamp.Format("fp8_tensor", element=element), scale=1.0), x, 1.0)


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize(
    ("format", "anchor", "scale"),
    [
        (preamp.Format("mxfp4"), 6, None),
        (preamp.Format("mxfp4", scale_rounding="floor"), 7.96875, None),
        (preamp.Format("nvfp4"), 6, 1.0),
        (preamp.Format("nvfp4"), 4.5, 1.0),
        (preamp.Format("nvfp4"), 4096, 1e-3),
        (preamp.Format("int8_row"), 127, None),
    ],
    ids=short,
)
def test_codes_beside_an_anchor_that_fixes_the_scale(device, inputs, format, anchor, scale):
    values = INPUTS[inputs]()
    x = torch.nn.functional.pad(in_rows(values[values.abs() <= anchor], 15), (1, 0), value=anchor).to(device)
    assert_quantizes(preamp.quantize(x, format, scale=scale), x, scale)


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("format", [format for format in FORMATS if format.name != "fp8_tensor"], ids=short)
def test_scales_for_every_maximum(device, inputs, format):
    x = (INPUTS[inputs]()[:, None] * torch.tensor([1, -0.3, 0.045, 0])).to(device, getattr(torch, inputs))
    scale = 0.37 if format.name == "nvfp4" else None
    assert_quantizes(preamp.quantize(x, format, scale=scale), x, scale)


def test_fp4_ties_go_to_even(device):
    x = torch.tensor([[0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -6]], dtype=torch.bfloat16, device=device)
    assert preamp.quantize(x, "mxfp4").dequantize().tolist() == [[0, 1, 1, 2, 2, 4, 4, -6]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=short)
def test_16_bit_results_round_like_pytorch(device, dtype):
    x = in_rows(torch.cat([around_every(dtype), torch.tensor([65519.9, 65520, 3.4e38, torch.inf])]), 256).to(device)
    _, total = preamp.rms_norm(x, residual=torch.full_like(x, -0.0, dtype=dtype))
    assert_same_bits(total, x.to(dtype))


@pytest.mark.parametrize("name", ["mxfp8", "mxfp8-e5m2", "mxfp4", "nvfp4", "int8_row"])
def test_every_code_decodes_under_every_scale(device, name):
    format = preamp.Format(name.removesuffix("-e5m2"), element="e5m2" if "-" in name else None, layout="linear")
    q = preamp.Quantized.empty((256, 256), format, device=device)
    codes = np.tile(np.arange(256, dtype=np.uint8) & (15 if format.element == "e2m1" else 255), (256, 1))
    scales = np.arange(256, dtype=np.float32 if name == "int8_row" else np.uint8)[:, None].repeat(q.scales.shape[1], 1)
    q.data.view(torch.uint8).copy_(torch.from_numpy(reference.pack(codes, format.element)))
    q.scales.view(torch.uint8).copy_(torch.from_numpy(scales.view(np.uint8)))
    global_scale = None if q.global_scale is None else q.global_scale.fill_(0.3).item()
    expected = reference.dequantize(codes, scales, global_scale, format).float()
    torch.testing.assert_close(q.dequantize().cpu(), expected, rtol=0, atol=0, equal_nan=True)
