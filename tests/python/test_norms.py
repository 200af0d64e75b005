import itertools

import pytest
import torch

import preamp
import reference
from helpers import DTYPES, activations, assert_quantizes, assert_rounds_from, assert_same_bits, randn, short


def exact(norm, *tensors, eps=None, **options):
    centred = norm is preamp.layer_norm
    return reference.norm(*tensors, centred=centred, eps=(1e-5 if centred else 1e-6) if eps is None else eps, **options)


@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@pytest.mark.parametrize("width", [1, 4, 64, 200, 769, 1027, 2880, 4096, 7168, 12288, 32768, 65536, 100003])
def test_any_width(device, norm, dtype, width):
    x = activations(33, width, device=device, dtype=dtype)
    weight, bias = randn(2, width, device=device, dtype=dtype)
    assert_rounds_from(norm(x, weight, bias), exact(norm, x, weight, bias))


@pytest.mark.parametrize("shape", [(8193, 200), (2000, 1536), (200, 32768)], ids=short)
def test_many_rows(device, norm, shape):
    x = activations(*shape, device=device, dtype=torch.float32)
    assert_rounds_from(norm(x), exact(norm, x))


@pytest.mark.parametrize(("weighted", "biased", "zero_centered"), list(itertools.product([False, True], repeat=3)))
def test_optional_weight_and_bias(device, norm, weighted, biased, zero_centered):
    x = activations(2, 5, 520, device=device)
    weight = randn(520, device=device) if weighted else None
    bias = randn(1, 1, 520, device=device) if biased else None
    options = {"eps": 0.01, "zero_centered": zero_centered}
    assert_rounds_from(norm(x, weight, bias, dims=[2], **options), exact(norm, x, weight, bias, **options))


@pytest.mark.parametrize("dtypes", [*itertools.permutations(DTYPES), *((dtype,) * 3 for dtype in DTYPES)], ids=short)
def test_the_sum_is_rounded_to_the_residuals_dtype_before_the_norm(device, norm, dtypes):
    x, residual, weight = (randn(7, 1000, device=device, dtype=dtype) for dtype in dtypes)
    y, total = norm(x, weight[0], residual=residual)
    assert_same_bits(total, (x.float() + residual.float()).to(residual.dtype))
    assert y.dtype == x.dtype
    assert_rounds_from(y, exact(norm, total, weight[0]))
    assert_same_bits(y, norm(total, weight[0], dtype=x.dtype))


def test_a_zero_centred_weight_is_added_in_fp32(device):
    x = torch.ones(1, 8, dtype=torch.bfloat16, device=device)
    y = preamp.rms_norm(x, x[0] * 2**-8, eps=0, zero_centered=True, dtype=torch.float32)
    torch.testing.assert_close(y, torch.full_like(y, 1.00390625), rtol=3e-7, atol=0)


@pytest.mark.parametrize("width", [24, 4096, 16384, 50000])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=short)
def test_rows_whose_squares_leave_fp32(device, norm, width, dtype):
    magnitudes = torch.tensor([1, 1e30, 3e38, 1e19, 1e-30, 1e-20, 1], dtype=torch.float64)[:, None]
    x = ((torch.rand(7, width, dtype=torch.float64) * 2 - 1) * magnitudes).to(device, dtype)
    for eps in (0.0, 1e-6):
        y = norm(x, eps=eps)
        assert_rounds_from(y, exact(norm, x, eps=eps))
        assert_same_bits(y[:1], norm(x[:1], eps=eps))


@pytest.mark.parametrize(("dtype", "value"), [(torch.float16, 300), (torch.bfloat16, 1e30), (torch.float16, 60000)])
def test_constant_rows_normalize_to_ones(device, dtype, value):
    assert (preamp.rms_norm(torch.full((3, 769), value, dtype=dtype, device=device)) == 1).all()


@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@pytest.mark.parametrize("width", [769, 32767, 70001])
def test_layer_norm_of_a_constant_row_is_the_bias(device, dtype, width):
    values = torch.cat([torch.randn(30) * 1000, torch.tensor([0, torch.finfo(dtype).max])]).to(device, dtype)
    weight, bias = randn(2, width, device=device, dtype=dtype)
    y = preamp.layer_norm(values[:, None].repeat(1, width), weight, bias)
    assert torch.equal(y, bias.expand_as(y))


@pytest.mark.parametrize("width", [4096, 2**20, 2**22 + 8])
def test_small_noise_around_a_large_mean_keeps_its_variance(device, width):
    x = 100 + 0.01 * randn(2, width, device=device, dtype=torch.float32)
    assert_rounds_from(preamp.layer_norm(x), exact(preamp.layer_norm, x))


def test_a_zero_row_stays_zero_without_eps(device, norm):
    assert (norm(torch.zeros(2, 40, device=device), eps=0) == 0).all()


def test_a_sum_overflows_only_in_a_narrow_residual(device):
    x = torch.full((1, 16), 60000, dtype=torch.float16, device=device)
    assert preamp.rms_norm(x, residual=x)[1].isinf().all()
    y, total = preamp.rms_norm(x, residual=x.float())
    assert (total == 120000).all()
    assert (y == 1).all()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("width", [100, 65536])
def test_nan_and_inf_stay_visible(device, norm, poison, width):
    x = randn(2, width, device=device)
    x[0, 37] = poison
    assert norm(x)[0, 37].isnan()
    assert norm(x)[1].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=short)
def test_rounding_before_the_weight_is_llamas_two_steps(device, norm, dtype):
    x, weight = activations(40, 1024, device=device, dtype=dtype), randn(1024, device=device, dtype=dtype)
    y = norm(x, weight, round_before_weight=True)
    assert torch.equal(y, weight * norm(x))
    assert not torch.equal(y, norm(x, weight))
    assert torch.equal(norm(x, weight, round_before_weight=True, dtype=torch.float32), weight.float() * norm(x))


@pytest.mark.parametrize("width", [72, 5120, 40000])
def test_statistics_on_request(device, width):
    x = activations(3, 5, width, device=device) + 2
    x[0] *= 1e25
    mean, inverse_rms = torch.empty(3, 5, 1, device=device), torch.empty(5, 3, device=device).t()
    assert_same_bits(preamp.layer_norm(x, mean=mean, inverse_rms=inverse_rms), preamp.layer_norm(x))
    variance, exact_mean = torch.var_mean(x.double(), -1, correction=0, keepdim=True)
    assert_rounds_from(mean, exact_mean, variance.sqrt())
    assert_rounds_from(inverse_rms, (variance[..., 0] + 1e-5).rsqrt(), 0)
    preamp.rms_norm(x, inverse_rms=inverse_rms, quantize="nvfp4")
    assert_rounds_from(inverse_rms, (x.double().square().mean(-1) + 1e-6).rsqrt(), 0)


@pytest.mark.parametrize("name", ["fp8_row", "fp8_1x128", "nvfp4"])
@pytest.mark.parametrize("shape", [(150, 33024), (3, 2**18), (2, 5 * 2**20)], ids=short)
def test_wide_rows_fuse_and_depend_on_no_other_row(device, name, shape):
    x, residual = activations(2, *shape, device=device)
    y, total = preamp.layer_norm(x, x[0], residual=residual)
    assert_same_bits(preamp.layer_norm(total[-1:], x[0]), y[-1:])
    rotated = preamp.hadamard(y, 128)
    fused = preamp.layer_norm(x, x[0], residual=residual, residual_out=residual, rotate=128, quantize=name)
    assert_same_bits(fused, (preamp.quantize(rotated, name), total))
    assert_quantizes(fused[0], rotated)
