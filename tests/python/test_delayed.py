"""The amax of a call, the history of those, and quantized gradients."""

import pytest
import torch

import preamp
from helpers import activations, assert_quantizes, assert_same_bits, randn, short


@pytest.mark.parametrize("shape", [(3, 100), (8, 8192), (700, 4096), (3, 70000), (0, 64)], ids=short)
@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_a_call_uses_the_stored_scale_and_folds_in_its_amax(device, shape, backend):
    x, bias = activations(*shape, device=device), randn(shape[1], device=device)
    scale, amax = torch.tensor([0.03, 1e-3], device=device)
    y = preamp.layer_norm(x, None, bias, backend=backend)
    q = preamp.layer_norm(x, None, bias, quantize="fp8_tensor", scale=scale, amax=amax, backend=backend)
    assert_quantizes(q, y, 0.03)
    assert amax == (y.abs().max() if y.numel() else 1e-3)
    preamp.layer_norm(x, amax=amax.fill_(1e6))
    assert amax == 1e6


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("options", [{}, {"quantize": "nvfp4", "columnwise": 16}, {"rotation": 65536}])
def test_nan_and_inf_reach_the_amax(device, poison, options):
    x, amax = randn(3, 65536, device=device), torch.zeros((), device=device)
    options = {"rotation": 2} | options
    preamp.hadamard(x, amax=amax, **options)
    assert amax == preamp.hadamard(x, options["rotation"]).abs().max()
    x[2, 77] = poison
    preamp.hadamard(x, amax=amax, **options)
    assert not amax.isfinite()


@pytest.mark.parametrize("length", [1, 4, 1024])
@pytest.mark.parametrize("most_recent", [False, True])
@pytest.mark.parametrize(("format", "largest"), [("fp8_tensor", 448), ("nvfp4", 2688)])
def test_the_history_update(device, length, most_recent, format, largest):
    history = torch.rand(length, 6) * 100
    history[0, 1], history[-1, 2], history[:, 3], history[:, 4] = torch.nan, torch.inf, 0, torch.nan
    amax = history[: 1 if most_recent else None].nan_to_num(0, 0).amax(0)
    expected = torch.where(amax > 0, 1 / (torch.tensor(largest / 4) / amax), 0.5)
    moved = history.roll(-1, 0)
    moved[0] = 0
    history, scale = history.T.contiguous().T.to(device), torch.full((6,), 0.5, device=device)
    preamp.update_scales(history, scale, format, margin=2, most_recent=most_recent)
    assert_same_bits((scale, history), (expected, moved))


@pytest.mark.gpu
def test_a_step_replays_without_the_host():
    x = randn(64, 512, device="cuda")
    history, scale = torch.zeros(4, device="cuda"), torch.ones((), device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        q = preamp.quantize(x, "fp8_tensor", scale=scale, amax=history[0])
        preamp.update_scales(history, scale)
    graph.replay()
    assert q.scales == 1
    graph.replay()
    assert_same_bits(q.scales, preamp.quantize(x, "fp8_tensor").scales)


@pytest.mark.parametrize(("rows", "width"), [(37, 72), (37, 4096), (150, 4096), (3, 40002), (37, 40002)])
@pytest.mark.parametrize(
    "options",
    [
        {"quantize": "mxfp8"},
        {"quantize": "fp8_1x128"},
        {"quantize": "fp8_row"},
        {"quantize": preamp.Format("fp8_tensor", element="e5m2"), "scale": 0.01},
        {"quantize": "nvfp4", "columnwise": 16, "random_state": [3, 0]},
        {},
    ],
    ids=lambda options: short(options.get("quantize")),
)
def test_the_backward_pass_quantizes_its_gradient(device, rows, width, options):
    x, grad, direct = activations(3, rows, width, device=device)
    weight, (mean, inverse_rms) = randn(width, device=device), torch.empty(2, rows, device=device)
    preamp.layer_norm(x, weight, mean=mean, inverse_rms=inverse_rms)

    def backward(**later):
        weight_grad = torch.empty_like(weight)
        saved = (grad, x, mean, inverse_rms, weight)
        return preamp.layer_norm_backward(*saved, residual_grad=direct, weight_grad=weight_grad, **later), weight_grad

    def fresh():
        return {
            key: torch.tensor(value, device=device) if type(value) is list else value for key, value in options.items()
        }

    plain, weight_grad = backward()
    amax = torch.zeros(1, device=device)
    result, fused_weight_grad = backward(**fresh(), amax=amax)
    assert amax == plain.abs().max()
    assert_same_bits(result.unquantized if options else result, plain)
    torch.testing.assert_close(fused_weight_grad, weight_grad)
    if options:
        expected = preamp.hadamard(plain, 1, **fresh())
        assert_same_bits((result, result.columnwise or ()), (expected, expected.columnwise or ()))
