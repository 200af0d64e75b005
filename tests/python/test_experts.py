"""Groups of rows, and a count of valid rows, both read on the device."""

import itertools

import numpy as np
import pytest
import torch

import preamp
import reference
from helpers import FORMATS, Guarded, activations, assert_same_bits, bytes_of, restride, scale_buffer, short

GROUP_FORMATS = [format for format in FORMATS if format.name in reference.BLOCKS]
MULTIPLES = {"swizzled_128x4": 128, "swizzled_8x4": 8, "column_major": 4, "packed_ue8m0": 4, "linear": 1}


def on_device(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


@pytest.mark.parametrize("format", GROUP_FORMATS, ids=short)
@pytest.mark.parametrize(("sizes", "width"), [([0, 130, 1, 128, 0, 7], 1200), ([3, 0, 2] * 15, 96)])
def test_each_groups_scales_are_laid_out_on_their_own(device, format, sizes, width):
    ends = list(itertools.accumulate(sizes))
    x = activations(ends[-1] + 9, width, device=device)
    x[ends[-1] :] = torch.nan
    out = preamp.Quantized.empty(x.shape, format, device=device, groups=len(sizes))
    bytes_of(scale_buffer(out)).fill_(0xFF)
    q = preamp.glu(x, x, quantize=format, group_offsets=on_device(ends, device), out=out)

    y = preamp.glu(x, x)[: ends[-1]]
    codes, scales, _ = reference.quantize(y, format)
    multiple = MULTIPLES[format.layout]
    padded = np.concatenate([np.pad(part, ((0, -len(part) % multiple), (0, 0))) for part in np.split(scales, ends)])
    rows = len(x) + -len(x) % multiple + (multiple > 1) * multiple * len(sizes)
    expected = reference.lay_out(np.pad(padded, ((0, rows - len(padded)), (0, 0))), format.layout)
    np.testing.assert_array_equal(bytes_of(scale_buffer(q)).cpu(), expected.flatten().view(np.uint8))
    np.testing.assert_array_equal(q.data[: len(y)].view(torch.uint8).cpu(), reference.pack(codes, format.element))
    plain = preamp.quantize(y, format).dequantize()
    assert_same_bits((q.dequantize()[: len(y)], q.to_layout("linear").dequantize()[: len(y)]), (plain, plain))
    assert_same_bits(scale_buffer(q.to_layout("linear").to_layout(format.layout)), scale_buffer(q))


def test_the_reference_back_end_groups_alike(device):
    x, offsets = activations(40, 96, device=device), on_device([5, 5, 40], device)
    fast, plain = (preamp.quantize(x, "nvfp4", group_offsets=offsets, backend=name) for name in ("fast", "reference"))
    assert_same_bits(fast, plain)


def test_offsets_that_make_no_sense_write_nothing_outside(device):
    x, guarded = activations(200, 64, device=device), Guarded(device)
    offsets = on_device([150, -7, 2**31 - 1, 1, 2, 3, 2**30], device)
    scales = guarded.tensor(((256 + 7 * 128) * 4,), torch.float8_e8m0fnu)
    out = preamp.Quantized(guarded.tensor(x.shape, torch.float8_e4m3fn), scales, "mxfp8", group_offsets=offsets)
    preamp.quantize(x, "mxfp8", group_offsets=offsets, out=out)
    guarded.assert_guards_intact()


@pytest.mark.parametrize("valid", [-1, 8, 130, 999])
@pytest.mark.parametrize(
    ("width", "options"),
    [
        (4096, {"quantize": "fp8_tensor"}),
        (1027, {"quantize": "fp8_row", "sm_margin": 2}),
        (96, {"quantize": "nvfp4", "columnwise": 16}),
        (256, {"quantize": "fp8_128x128", "columnwise": True, "backend": "reference"}),
        (256, {"quantize": "fp8_128x128"}),
        (2048, {"quantize": "mxfp4", "rotate": 32}),
        (49152, {"quantize": "nvfp4", "rotate": 49152}),
    ],
)
def test_rows_past_the_count_are_neither_read_nor_written(device, valid, width, options):
    x, residual = activations(2, 140 if width < 10000 else 10, width, device=device)
    count = min(max(valid, 0), len(x))
    x[count:] = torch.nan
    x = restride(x, (1, len(x))) if width == 96 else x
    expected, total = preamp.rms_norm(x[:count].contiguous(), residual=residual[:count], **options)
    untouched, amax = residual[count:].clone(), torch.zeros((), device=device)
    limit = on_device(valid, device)
    q, _ = preamp.rms_norm(x, residual=residual, residual_out=residual, valid_rows=limit, amax=amax, **options)
    assert_same_bits((q.dequantize()[:count], residual), (expected.dequantize(), torch.cat([total, untouched])))
    assert amax.isfinite()
    if q.columnwise is not None:
        columns, width = q.columnwise.dequantize(), expected.columnwise.shape[1]
        assert_same_bits(columns[:, :width], expected.columnwise.dequantize())
        assert not columns[:, width:].any()


@pytest.mark.gpu
def test_a_graph_reads_the_offsets_on_each_replay():
    x, offsets = activations(300, 512, device="cuda"), on_device([100, 300], "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        q = preamp.quantize(x, "mxfp8", group_offsets=offsets)
    for ends in ([100, 300], [1, 20]):
        offsets.copy_(torch.tensor(ends))
        graph.replay()
        assert_same_bits(q.scales, preamp.quantize(x, "mxfp8", group_offsets=offsets).scales)
