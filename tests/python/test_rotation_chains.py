"""Rotations that no warp holds alone, between the other stages."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import preamp
from helpers import DTYPES, FORMATS, activations, assert_same_bits, randn, short


def check_fused_equals_unfused(head, x, rotation, format, **options):
    other, weight = torch.randn_like(x), randn(x.shape[-1], device=x.device, dtype=x.dtype)

    def call(**later):
        if head is preamp.glu:
            return head(x, other, **later), x
        return head(x, weight, residual=other, **later)

    y, total = call()
    rotated = preamp.hadamard(y, rotation)
    q, fused_total = call(rotate=rotation, quantize=format, unquantized=True, **options)
    assert_same_bits((q, q.unquantized, fused_total), (preamp.quantize(rotated, format), rotated, total))


@pytest.mark.parametrize(
    ("head", "width", "format"),
    [
        (preamp.rms_norm, 4096, "fp8_row"),
        (preamp.rms_norm, 2880, "mxfp4"),
        (preamp.layer_norm, 768, "int8_row"),
        (preamp.layer_norm, 12, "fp8_tensor"),
        (preamp.rms_norm, 5120, "nvfp4"),
        (preamp.layer_norm, 16384, "fp8_1x128"),
        (preamp.rms_norm, 40960, "fp8_row"),
        (preamp.rms_norm, 53248, "fp8_1x128"),
        (preamp.glu, 11008, "mxfp4"),
        (preamp.glu, 14336, "fp8_1x128"),
        (preamp.glu, 29568, "mxfp8"),
        (preamp.glu, 65536, "nvfp4"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_whole_row_fuses(device, head, width, format):
    check_fused_equals_unfused(head, activations(5, width, device=device), preamp.Hadamard(), format)


@given(data=st.data())
def test_any_block_fuses(device, data):
    draw = lambda *choices: data.draw(st.sampled_from(choices))  # noqa: E731
    block = draw(12, 20, 24, 56, 80, 96, 160, 384, 512, 1024, 1152, 2048, 3584, 8192)
    x = activations(draw(1, 7, 140), block * draw(1, 2, 3, 7), device=device, dtype=draw(*DTYPES))
    rotation = preamp.Hadamard(block, signs=draw(None, torch.randn(block).sign()), family=draw("fht", "quarot"))
    head = draw(preamp.rms_norm, preamp.layer_norm, preamp.glu)
    check_fused_equals_unfused(head, x, rotation, draw(*FORMATS), sm_margin=draw(0, 0, 2))


@pytest.mark.parametrize("width", [20, 3584, 49152])
@pytest.mark.parametrize("head", [preamp.rms_norm, preamp.glu], ids=lambda call: call.__name__)
def test_gradients_equal_the_unfused_ones(device, head, width):
    x, other, grad = randn(3, 6, width, device=device)
    leaves = [x.requires_grad_(), (other if head is preamp.glu else other[0]).requires_grad_()]
    fused, unfused = head(*leaves, rotate=width), preamp.hadamard(head(*leaves))
    assert_same_bits(torch.autograd.grad(fused, leaves, grad), torch.autograd.grad(unfused, leaves, grad))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(256, 4096), (3, 40960)], ids=short)
def test_a_fused_row_needs_no_workspace(shape):
    x = randn(*shape, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    q = preamp.rms_norm(x, rotate=preamp.Hadamard(), quantize="fp8_row")
    assert torch.cuda.memory_stats()["requested_bytes.all.peak"] - before == q.data.nbytes + q.scales.nbytes
