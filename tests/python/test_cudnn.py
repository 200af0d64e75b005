"""The cuDNN back end against float64 PyTorch."""

import os
import subprocess

import pytest
import torch
from torch.nn import functional

import preamp
from helpers import DTYPES, activations, randn, restride, run_python, short


def exactly(norm, x, *affine):
    return getattr(functional, norm.__name__)(x.double(), x.shape[-1:], *(t.double() for t in affine), eps=1e-3)


def assert_near(actual, exact, dtype):
    assert (actual.double() - exact).norm() <= max(torch.finfo(dtype).eps, 1e-5) * exact.norm()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@pytest.mark.parametrize("form", ["dense", "strided", "weightless", "empty"])
def test_forward_and_backward(norm, dtype, form):
    x = randn(3, 0 if form == "empty" else 11, 1024, device="cuda", dtype=dtype)
    affine = list(
        randn(0 if form == "weightless" else 1 + (norm is preamp.layer_norm), 1024, device="cuda", dtype=dtype)
    )
    grad = torch.randn_like(x)
    if form == "strided":
        x, grad = restride(x, (1025, 3075, 1), 1), grad[:1].expand_as(x)
        affine = [restride(tensor, (2,), 1) for tensor in affine]
    inputs = [tensor.detach().requires_grad_() for tensor in (x, *affine)]
    y, exact = norm(*inputs, eps=1e-3, backend="cuDNN"), exactly(norm, *inputs)
    assert_near(y, exact, dtype)
    for ours, theirs in zip(
        torch.autograd.grad(y, inputs, grad), torch.autograd.grad(exact, inputs, grad), strict=True
    ):
        assert_near(ours, theirs.double(), dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("on_device", [False, True])
def test_fp8_results_and_graph_replay(norm, on_device):
    x, weight = activations(33, 2048, device="cuda"), randn(2048, device="cuda").float()
    scale = torch.tensor(0.03, device="cuda") if on_device else 0.03

    def call():
        return norm(x, weight, eps=1e-3, quantize="fp8_tensor", scale=scale, backend="cudnn")

    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        q = call()
    x.copy_(activations(33, 2048, device="cuda"))
    graph.replay()
    assert q.scales == torch.tensor(0.03)
    exact = exactly(norm, x, weight).clamp(-448 * 0.03, 448 * 0.03)
    torch.testing.assert_close(q.dequantize(torch.float64), exact, rtol=2**-4 + 1e-4, atol=2**-10 * 0.031)


@pytest.mark.gpu
def test_it_is_cudnn_that_runs_and_in_place():
    x = randn(64, 1024, device="cuda")
    exact = exactly(preamp.rms_norm, x)
    preamp.rms_norm(x.clone(), backend="cudnn")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        preamp.rms_norm(x, eps=1e-3, out=x, backend="cudnn")
        torch.cuda.synchronize()
    assert any("ln_" in event.name or "norm" in event.name.lower() for event in profile.events())
    assert_near(x, exact, x.dtype)


@pytest.mark.parametrize(
    ("feature", "options"),
    [
        ("a residual", lambda x: {"residual": x}),
        ("a rotation", lambda x: {"rotate": 4}),
        ("zero_centered", lambda x: {"weight": x[0], "zero_centered": True}),
        ("a quantized result", lambda x: {"quantize": "mxfp8"}),
        ("a quantized result", lambda x: {"quantize": "fp8_tensor"}),
        ("dims that are not the last", lambda x: {"dims": 0}),
        ("float64", lambda x: {"dtype": torch.float64}),
        ("a weight, a bias and gradients", lambda x: {"weight": x[0], "bias": x[0].half()}),
    ],
)
def test_recipes_that_it_lacks_raise(feature, options, device):
    x = torch.ones(4, 32, device=device)
    with pytest.raises(ValueError, match=f"backend must not be cudnn for {feature}"):
        preamp.rms_norm(x, backend="cudnn", **options(x))


def test_it_is_loaded_only_when_asked_for_and_its_version_is_checked(tmp_path):
    (tmp_path / "old.cpp").write_text('extern "C" unsigned long cudnnGetVersion() { return 90100; }')
    old = tmp_path / "libcudnn.so.9"
    subprocess.run(["c++", "-shared", "-Wl,-soname,libcudnn.so.9", "-o", old, tmp_path / "old.cpp"], check=True)
    code = f"""
import ctypes, pathlib, sys
sys.modules["torch"] = None
import numpy, preamp.__main__
preamp.rms_norm(numpy.ones(8, "float32"))
assert "cudnn" not in pathlib.Path("/proc/self/maps").read_text()
ctypes.CDLL({str(old)!r})
sys.argv[1:] = ["info", "--cudnn"]
preamp.__main__.main()
"""
    assert "cuDNN must be version 9.5 or a later 9, got 9.1.0" in run_python(code, os.environ)
