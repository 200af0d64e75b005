import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchao.prototype.mx_formats.utils import to_blocked

import preamp
import reference
from helpers import activations, assert_same_bits, bytes_of, restride, short

LAYOUTS = {
    "fp8_tensor": ["linear"],
    "fp8_1x128": ["linear", "column_major", "packed_ue8m0"],
    "fp8_128x128": ["linear", "row_padded", "packed_ue8m0"],
    "mxfp8": ["linear", "swizzled_128x4", "swizzled_8x4", "packed_ue8m0"],
    "nvfp4": ["linear", "swizzled_128x4", "swizzled_8x4"],
}


def random_scales(rows, cols, device):
    return torch.randint(1, 255, (rows, cols), dtype=torch.uint8).to(device)


def swizzled(scales):
    return torch.from_numpy(reference.lay_out(scales.cpu().numpy(), "swizzled_128x4").copy())


@pytest.mark.parametrize(
    "shape", [(1, 1), (37, 6), (128, 4), (129, 5), (300, 144), (256, 256), (0, 8), (5, 0)], ids=short
)
@pytest.mark.parametrize("columnwise", [False, True])
def test_swizzling_and_back(device, shape, columnwise):
    scales = random_scales(*shape, device).view(torch.float8_e8m0fnu)
    flat = preamp.swizzle_scales(scales, columnwise=columnwise)
    matrix = scales.view(torch.uint8)
    assert flat.dtype is scales.dtype
    assert_same_bits(flat.view(torch.uint8), swizzled(matrix.T if columnwise else matrix))
    assert_same_bits(preamp.unswizzle_scales(flat, *shape, columnwise=columnwise), scales)


def test_it_is_torchaos_layout(device):
    scales = random_scales(200, 90, device)
    assert torch.equal(preamp.swizzle_scales(scales).cpu(), to_blocked(scales.cpu()))


@given(data=st.data())
def test_any_strides_and_alignment(device, data):
    rows, cols, offset = (data.draw(st.integers(1, 300)) for _ in range(3))
    scales = random_scales(rows, cols, device)
    strides = data.draw(st.sampled_from([(cols + 3, 1), (1, rows), (2 * cols, 2), (320, 1), (1, 320)]))
    assert_same_bits(preamp.swizzle_scales(restride(scales, strides, offset)), swizzled(scales))
    flat = restride(swizzled(scales).to(device), (1,), offset)
    assert_same_bits(preamp.unswizzle_scales(flat, rows, cols), scales)


@pytest.mark.parametrize("count", [0, 3, 81, 700])
def test_a_list_shares_one_aligned_buffer(device, count):
    shapes = [(index * 37 % 150, 1 + index % 7) for index in range(count)]
    parts = [random_scales(*shape, device) for shape in shapes]
    flat = preamp.swizzle_scales(parts)
    plain = preamp.unswizzle_scales(flat, [rows for rows, _ in shapes], [cols for _, cols in shapes])
    assert_same_bits((*flat, *plain), (*map(swizzled, parts), *parts))
    for results in (flat, plain):
        assert len({part.untyped_storage().data_ptr() for part in results}) == min(count, 1)
        assert all(part.data_ptr() % 16 == 0 for part in results)


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("shape", [(133, 650), (0, 64)], ids=short)
def test_converting_gives_what_the_quantizer_writes(device, name, shape):
    x = activations(*shape, device=device)
    x[5:6, 7], x[9:10] = 1 if name == "nvfp4" else torch.nan, 1e-38
    rounding = "ceil" if name.startswith("fp8") else None
    direct = {
        layout: preamp.quantize(x, preamp.Format(name, layout=layout, scale_rounding=rounding), columnwise=True)
        for layout in LAYOUTS[name]
    }
    for source in direct.values():
        assert source.to_layout(source.format.layout) is source
        for layout, expected in direct.items():
            converted = source.to_layout(layout.upper())
            assert (converted.format, converted.data.data_ptr()) == (expected.format, source.data.data_ptr())
            assert_same_bits((converted, converted.columnwise), (expected, expected.columnwise))
            assert_same_bits(converted.dequantize(), source.dequantize())


@pytest.mark.parametrize("name", ["fp8_1x128", "fp8_128x128"])
@pytest.mark.parametrize("layout", ["gemm", "linear", "packed_ue8m0"])
def test_to_mxfp8_keeps_every_value(device, name, layout):
    x = activations(133, 650, device=device)
    source = preamp.quantize(x, preamp.Format(name, layout=layout, scale_rounding="ceil"), columnwise=True)
    result = preamp.to_mxfp8(source)
    for before, after in [(source, result), (source.columnwise, result.columnwise)]:
        assert (after.format, after.data.data_ptr()) == (preamp.Format("mxfp8"), before.data.data_ptr())
        assert_same_bits(after.dequantize(), before.dequantize())
        rows, width = before.shape
        powers = before.to_layout("linear").scales.cpu().numpy().repeat(128 if name == "fp8_128x128" else 1, 0)[:rows]
        exponents = (np.log2(powers) + 127).astype(np.uint8).repeat(4, 1)[:, : -(-width // 32)]
        assert_same_bits(bytes_of(after.scales), swizzled(torch.from_numpy(exponents)))


def test_a_peers_raw_bytes(device):
    q = preamp.quantize(activations(130, 96, device=device), "nvfp4")
    raw = q.data.view(torch.uint8), q.scales.view(torch.uint8).view(256, 8)
    assert_same_bits(preamp.Quantized(*raw, "nvfp4", q.global_scale.view(1)).dequantize(), q.dequantize())
