"""Norms over any axes of tensors in any layout."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import preamp
import reference
from gradients import check_norm
from helpers import DTYPES, Guarded, assert_rounds_from, assert_same_bits, channels_last, randn, short


def with_weights(x, dims):
    shape = [size for axis, size in enumerate(x.shape) if axis in np.mod(dims, x.ndim)]
    weight, bias = randn(2, *shape, device=x.device, dtype=x.dtype)
    return {"x": x, "weight": weight, "bias": bias}


@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["channels_first", "channels_last"])
@pytest.mark.parametrize(
    ("shape", "dims", "dtype"),
    [
        ((3, 40, 1500), (2,), torch.bfloat16),
        ((3, 768, 50), (1,), torch.float32),
        ((5, 96, 7, 7), (1,), torch.bfloat16),
        ((4, 64, 48, 48), (2, 3), torch.bfloat16),
        ((3, 24, 9, 16), (1, 2, 3), torch.float16),
        ((2, 20, 3, 8, 12), (1,), torch.float16),
        ((2, 16, 5, 6, 7), (-3, -2, -1), torch.float32),
        ((6, 10, 40), (2, 0), torch.bfloat16),
    ],
    ids=short,
)
def test_image_layouts(device, norm, layout, shape, dims, dtype):
    x = layout(randn(*shape, device=device, dtype=dtype))
    (y,) = check_norm(norm, with_weights(x, dims), dims=dims)
    assert y.stride() == x.stride()


def test_a_row_with_more_parts_than_a_gpu_has_blocks(device, norm):
    check_norm(norm, with_weights(randn(300000, 8, device=device), [0]), dims=0)


@given(data=st.data())
def test_any_axes_in_any_order_of_memory(device, data):
    shape = data.draw(
        st.lists(st.sampled_from([1, 2, 3, 3, 8]), min_size=1, max_size=8).filter(lambda s: 8 < np.prod(s) < 9999)
    )
    order = data.draw(st.permutations(range(len(shape))))
    axes = st.lists(st.sampled_from(order), min_size=1, unique=True)
    dims = data.draw(axes.filter(lambda dims: np.prod([shape[dim] for dim in dims]) > 5))
    gap = data.draw(st.integers(0, 1))
    buffer = randn(*(shape[axis] + gap for axis in order), device=device, dtype=data.draw(st.sampled_from(DTYPES)))
    x = buffer[(slice(gap, None),) * len(shape)].permute(*np.argsort(order))
    tensors = with_weights(x, dims) | {"residual": randn(*shape, device=device, dtype=x.dtype)}
    check_norm(data.draw(st.sampled_from([preamp.rms_norm, preamp.layer_norm])), tensors, dims=dims)


def test_weights_of_the_inputs_rank_and_statistics_in_either_form(device):
    x, weight = randn(4, 10, 6, 16, device=device), randn(10, 16, device=device)
    mean, inverse_rms = torch.empty(4, 6, device=device), torch.empty(4, 1, 6, 1, device=device)
    y = preamp.layer_norm(x, weight.view(1, 10, 1, 16), dims=(1, 3), mean=mean, inverse_rms=inverse_rms)
    assert_same_bits(y, preamp.layer_norm(x, weight, dims=[3, 1]))
    assert_rounds_from(mean, x.double().mean((1, 3)), 1)
    assert_rounds_from(inverse_rms, (x.double().var((1, 3), correction=0, keepdim=True) + 1e-5).rsqrt())


def test_heads_of_a_packed_tensor_are_normalized_in_place(device):
    packed, weight = randn(50, 12, 128, device=device), randn(128, device=device)
    expected = torch.cat([preamp.rms_norm(packed[:, :10].contiguous(), weight), packed[:, 10:]], 1)
    for heads in packed[:, :8], packed[:, 8:10]:
        preamp.rms_norm(heads, weight, out=heads)
    assert_same_bits(packed, expected)


@pytest.mark.parametrize("shape", [(3, 100, 36), (2, 1300, 21)], ids=short)
def test_a_norm_across_rows_stays_in_bounds_and_works_in_place(device, shape):
    x = randn(*shape, device=device)
    guarded = Guarded(device)
    out = preamp.layer_norm(x, dims=1, out=guarded.tensor(shape, x.dtype, row_gap=4))
    assert_same_bits(preamp.layer_norm(x, dims=1, out=x), out)
    guarded.assert_guards_intact()


def test_huge_values_across_rows(device, norm):
    x = randn(2000, 16, device=device) * torch.logspace(-30, 37, 16, device=device).bfloat16()
    x[:700] = 0
    exact = reference.norm(x, centred=norm is preamp.layer_norm, eps=0, dims=0)
    assert_rounds_from(norm(x, eps=0, dims=0), exact, 1)


@pytest.mark.parametrize("name", ["fp8_row", "nvfp4"])
@pytest.mark.parametrize(("shape", "dims"), [((3, 40, 256), 1), ((3, 5, 256), (1, 2)), ((3, 40, 1280), -1)], ids=short)
def test_rotation_and_scales_follow_the_last_axis(device, name, shape, dims):
    x, residual = (channels_last(randn(*shape, device=device)) for _ in range(2))
    y, total = preamp.rms_norm(x, residual=residual, dims=dims)
    rotated = preamp.hadamard(y, 256)
    fused = preamp.rms_norm(x, residual=residual, dims=dims, rotate=256, quantize=name, unquantized=True)
    assert_same_bits((*fused, fused[0].unquantized), (preamp.quantize(rotated, name), total, rotated))
