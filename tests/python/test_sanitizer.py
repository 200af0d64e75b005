"""Runs every kind of kernel under compute-sanitizer. As a script, this file is the program that it checks."""

import itertools
import os
import shutil
import subprocess
import sys

import pytest
import torch

import differential
import preamp
from helpers import DTYPES, FORMAT_NAMES, randn


def exercise_training_kernels(dtypes):
    state, count = (
        torch.zeros(2, dtype=torch.int64, device="cuda"),
        torch.tensor([70], dtype=torch.int32, device="cuda"),
    )
    history = torch.ones(300, 3, device="cuda")
    margin = torch.cuda.get_device_properties().multi_processor_count - 2
    for format, options in [
        ("nvfp4", {"columnwise": 16, "random_state": state, "sm_margin": margin}),
        ("fp8_128x128", {"columnwise": True, "amax": history[0, 0], "valid_rows": count}),
        (preamp.Format("nvfp4", square_blocks=True), {"columnwise": 32}),
        ("mxfp4", {"group_offsets": count}),
    ]:
        q = preamp.rms_norm(randn(259, 1154, device="cuda", dtype=next(dtypes)), quantize=format, **options)
        # The scales of rows that are not valid were never written.
        if "valid_rows" not in options:
            q.to_layout("linear").to_layout("gemm")
    preamp.rms_norm(randn(90, 4096, device="cuda"), quantize="nvfp4", columnwise=16, sm_margin=margin)
    preamp.swizzle_scales([randn(5, 131, device="cuda").byte()] * 2, columnwise=True)
    preamp.update_scales(history, history[0].clone())


def exercise_kernels():
    shapes = [(5, 48), (3, 1030), (300, 2880), (130, 8192), (2, 32768)]
    norms = itertools.cycle([preamp.rms_norm, preamp.layer_norm])
    rotations = itertools.cycle([16, None, 32, 256])
    dtypes = itertools.cycle(DTYPES)
    for name, (rows, width) in itertools.product(FORMAT_NAMES, shapes):
        x, residual = (randn(rows, width, device="cuda", dtype=dtype) for dtype in [next(dtypes)] * 2)
        # These take the rare paths.
        x[0] *= 1e30
        x[1, 3] = torch.inf
        rotate = next(rotations)
        options = {"rotate": rotate if rotate and width % rotate == 0 else None, "quantize": name}
        q, _ = next(norms)(x, x[-1].clone(), residual=residual, residual_out=residual if rows > 2 else None, **options)
        if rows < 200:
            preamp.glu(x, q.dequantize(), **options)
    # Rotations through shared memory: sliced, in place, in short lines, with spare columns, and by a caller's matrix.
    for rows, block in [(2, 65536), (2, 40960), (3, 4096), (5, 2880), (67, 12), (9, 80), (3, 896)]:
        x = randn(rows, block, device="cuda", dtype=next(dtypes))
        preamp.rms_norm(x, rotate=preamp.Hadamard(signs=torch.randn(block).sign()), quantize="fp8_row")
    preamp.hadamard(
        randn(40, 1024, device="cuda"), sm_margin=torch.cuda.get_device_properties().multi_processor_count - 2
    )
    for order in (17, 64):
        preamp.hadamard(randn(5, 3 * order, device="cuda"), randn(order, order, device="cuda"))
    exercise_training_kernels(dtypes)
    # Clusters, narrow tiles, and rows that are shifted.
    for rows, width, name in [
        (3, 49153, "int8_row"),
        (1700, 320, "fp8_1x128"),
        (500, 1152, "mxfp8"),
        (4000, 138, "mxfp4"),
    ]:
        preamp.layer_norm(randn(rows, width, device="cuda"), quantize=name)
    # Enough rows for blocks to loop.
    preamp.rms_norm(x := randn(1500, 2880, device="cuda"), x[0], rotate=32, quantize="fp8_row")
    for shape, dims, options in [
        ((1500, 1027), -1, {}),
        ((37, 1027), -1, {}),
        ((2, 19304), -1, {}),
        ((300, 16384), -1, {}),
        ((40, 33001), -1, {}),
        ((5, 40000), -1, {"sm_margin": torch.cuda.get_device_properties().multi_processor_count - 2}),
        ((90, 200, 40), 1, {}),
        ((3, 1100, 24), 1, {}),
        ((40, 200), -1, {"backend": "reference", "rotate": 8}),
    ]:
        x = randn(*shape, device="cuda").requires_grad_()
        weight = randn(shape[dims], device="cuda").requires_grad_()
        next(norms)(x, weight, dims=dims, **options).backward(x.detach())
    torch.cuda.synchronize()


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck"])
@pytest.mark.parametrize("drawn", [False, True], ids=["chosen", "drawn"])
def test_kernels_are_clean(tool, drawn):
    if shutil.which("compute-sanitizer") is None:
        pytest.skip("needs compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    # To know what has been written, initcheck must see PyTorch's kernels too.
    command += [] if tool == "initcheck" else ["--kernel-name", "kns=preamp"]
    # Huge rows make some warps pass more named barriers than others, after which racecheck overlooks a barrier of the
    # whole block, even in a kernel that does nothing else. So it takes such rows only from the chosen kernels.
    cases = "1" if tool == "racecheck" else "3"
    program = [differential.__file__, "cuda", "0", "12", cases] if drawn else [__file__]
    # Without PyTorch's pool, each tensor is an allocation whose bounds the tool knows.
    env = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    result = subprocess.run([*command, sys.executable, *program], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[:4000] + result.stderr
    assert ("SUMMARY: 0 hazards" if tool == "racecheck" else "SUMMARY: 0 errors") in result.stdout


if __name__ == "__main__":
    exercise_kernels()
