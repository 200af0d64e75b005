"""python -m preamp."""

import os
import re
import subprocess
import sys

import pytest
import torch

from helpers import run_python


def command(*arguments, **settings):
    # PyTorch's import would take most of the time.
    code = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('preamp', run_name='__main__')"
    start = ["-m", "preamp"] if settings.pop("with_torch", False) else ["-c", code]
    env = os.environ | {name: str(value) for name, value in settings.items()}
    return subprocess.run([sys.executable, *start, *arguments], env=env, capture_output=True, text=True, timeout=300)


def test_info_says_why_a_gpu_is_not_usable(tmp_path):
    output = command("info", CUDA_VISIBLE_DEVICES="", PREAMP_CACHE_DIR=tmp_path, PREAMP_CPU_ISA="portable").stdout
    assert re.search(r"CUDA driver +not usable: .*(could not be loaded|no CUDA-capable)", output)
    assert re.search(r"GPU +not usable", output)
    assert re.search(r"CPU +usable: portable", output)
    assert f"{tmp_path}/: 0 kernels" in output


@pytest.mark.gpu
def test_info_describes_the_gpu():
    gpu = torch.cuda.get_device_properties(0)
    line = rf"cuda:0 +usable: {gpu.name}, \w+ \(sm_{gpu.major}{gpu.minor}\), {gpu.multi_processor_count} "
    assert re.search(line, command("info").stdout)


def test_bench_shows_progress_and_a_table(device):
    result = command("bench", "--device", device, "--rows", "3", "--width", "64", with_torch=device == "cuda")
    assert "[7/7]" in result.stderr
    assert len(re.findall(r"\[3, 64\] +\d+\.\d +\d+\n", result.stdout)) == 7


def test_warmup_fills_the_cache_once(tmp_path):
    arguments = (
        "warmup",
        "--arch",
        "SM_100",
        "--width",
        "64",
        "--recipe",
        "rms_norm weight quantize=mxfp8 layout=linear",
    )
    assert command(*arguments, PREAMP_CACHE_DIR=tmp_path, PREAMP_NO_COMPILE=1).returncode == 0
    entries = {entry: entry.stat().st_mtime_ns for entry in tmp_path.iterdir()}
    assert 1 <= len(entries) <= 4
    assert all(b"-arch=sm_100a" in entry.read_bytes() for entry in entries)
    assert f"{len(entries)} kernels" in command(*arguments, PREAMP_CACHE_DIR=tmp_path).stdout
    assert entries == {entry: entry.stat().st_mtime_ns for entry in tmp_path.iterdir()}
    assert "cannot be written" in command(*arguments, PREAMP_CACHE_DIR=next(iter(entries)) / "below a file").stderr


@pytest.mark.parametrize(
    ("architecture", "recipe", "message"),
    [
        ("sm_70", "hadamard", "architecture must be one of sm_80"),
        ("hopper", "hadamard", "--arch must be such as sm_90"),
        ("sm_90", "softmax", "a recipe must start with one of"),
        ("sm_90", "rms_norm wieght", "unexpected keyword argument 'wieght'"),
        ("sm_90", "glu rotate=128", "divides the width, 64"),
    ],
)
def test_warmup_names_what_is_wrong(architecture, recipe, message, tmp_path):
    result = command("warmup", "--arch", architecture, "--width", "64", "--recipe", recipe, PREAMP_CACHE_DIR=tmp_path)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.gpu
def test_after_a_warmup_no_row_count_compiles(tmp_path):
    recipes = [
        "rms_norm weight residual residual_out quantize=fp8_1x128",
        "glu rotate=32 quantize=nvfp4 columnwise=16",
        "layer_norm weight bias residual backward",
        "hadamard",
    ]
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
    arguments = ["--arch", architecture, "--width", "5120", *(f"--recipe={recipe}" for recipe in recipes)]
    assert command("warmup", *arguments, CUDA_VISIBLE_DEVICES="", PREAMP_CACHE_DIR=tmp_path).returncode == 0
    code = """
import pytest, torch, preamp
w = torch.ones(5120, dtype=torch.bfloat16, device="cuda")
for shape in [(1,), (2, 3), (31,), (100,), (127,), (300,), (7, 999), (50000,)]:
    x, r = (torch.randn(*shape, 5120, dtype=torch.bfloat16, device="cuda") for _ in range(2))
    preamp.rms_norm(x, w, residual=r, residual_out=r, quantize="fp8_1x128")
    preamp.glu(x, r, rotate=32, quantize="nvfp4", columnwise=16)
    preamp.hadamard(x)
    x, r, weight, bias = (tensor.detach().requires_grad_() for tensor in (x, r, w, w))
    torch.autograd.backward(preamp.layer_norm(x, weight, bias, residual=r), (x.detach(), r.detach()))
with pytest.raises(RuntimeError, match="PREAMP_NO_COMPILE is set"):
    preamp.rms_norm(w)
print("ran")
"""
    assert run_python(code, os.environ | {"PREAMP_CACHE_DIR": str(tmp_path), "PREAMP_NO_COMPILE": "1"}) == "ran\n"
