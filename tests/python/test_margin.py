"""Multiprocessors left free for other kernels."""

import json

import pytest
import torch

import preamp
from gradients import check_norm
from helpers import activations, assert_same_bits, randn, short


def margin_leaving(count, device):
    return torch.cuda.get_device_properties().multi_processor_count - count if device == "cuda" else count


@pytest.mark.parametrize("shape", [(3, 8192), (1001, 128), (301, 2880), (150, 53248), (9, 2**17)], ids=short)
def test_a_margin_changes_no_bit_of_a_row(device, shape):
    x, residual = activations(2, *shape, device=device)
    margin = margin_leaving(3, device)
    for call in (
        lambda **options: preamp.layer_norm(x, x[0], residual=residual, rotate=64, quantize="nvfp4", **options),
        lambda **options: preamp.glu(x, residual, quantize="mxfp8", **options),
        lambda **options: preamp.rms_norm(x, quantize="int8_row", **options),
    ):
        assert_same_bits(call(sm_margin=margin), call())
    check_norm(
        preamp.layer_norm,
        {"x": randn(*shape, device=device), "weight": randn(shape[1], device=device)},
        sm_margin=margin,
    )


@pytest.mark.gpu
def test_no_kernel_has_more_blocks_than_the_margin_leaves(tmp_path):
    margin = margin_leaving(20, "cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for shape, backend in [((4000, 4096), "fast"), ((50, 65536), "fast"), ((400, 64), "reference")]:
            x = randn(*shape, device="cuda")
            preamp.quantize(x, "nvfp4", sm_margin=margin, backend=backend)
            preamp.rms_norm(x, x[0].requires_grad_(), sm_margin=margin, backend=backend).backward(x)
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    grids = [event["args"]["grid"] for event in events if event["name"] == "preamp_kernel"]
    assert len(grids) >= 15
    assert max(x * y for x, y, _ in grids) == 20
