"""What users install works outside the checkout. These reuse the build of scripts/test."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build/python"

MAIN_JOB = """
import importlib.util, ml_dtypes, numpy as np, preamp
assert importlib.util.find_spec("torch") is None
x, r = np.random.default_rng(0).standard_normal((2, 8, 256)).astype(ml_dtypes.bfloat16)
q, h = preamp.rms_norm(x, residual=r, rotate=32, quantize="mxfp4")
exact = h.astype("float64") / np.sqrt(np.square(h.astype("float64")).mean(1, keepdims=True))
assert np.linalg.norm(preamp.hadamard(q.dequantize(), 32, inverse=True) - exact) < 0.15 * np.linalg.norm(exact)
print(preamp.__file__)
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def require(*paths):
    for path in paths:
        if path is None or not Path(path).exists():
            pytest.skip("needs the build of scripts/test, and for the C++ examples nvcc")


def test_a_wheel_runs_the_main_job_in_a_clean_environment(tmp_path):
    require(BUILD, shutil.which("uv"))
    with FileLock(BUILD / "test.lock"):
        run("uv", "build", "--wheel", "--no-build-isolation", f"-Cbuild-dir={BUILD}", "-o", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 10e6
    python = tmp_path / "clean/bin/python"
    run("uv", "venv", "--python", sys.executable, tmp_path / "clean")
    run("uv", "pip", "install", "--python", python, wheel)
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    assert str(tmp_path) in run(python, "-c", MAIN_JOB, cwd=tmp_path, env=env)
    assert (
        "install nvidia-cuda-nvrtc" in (info := run(python, "-m", "preamp", "info", env=env))
        or "NVRTC           1" in info
    )


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    require(BUILD, shutil.which("nvcc"))
    folder = tmp_path_factory.mktemp("outside")
    with FileLock(BUILD / "test.lock"):
        run("cmake", "--install", BUILD, "--component", "cpp", "--prefix", folder / "first place")
    (folder / "first place").rename(folder / "moved")
    shutil.copytree(ROOT / "examples/cpp", folder / "examples")
    run(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        folder / "examples",
        "-B",
        folder / "build",
        f"-DCMAKE_PREFIX_PATH={folder / 'moved'}",
    )
    run("cmake", "--build", folder / "build")
    return folder / "build"


def test_the_cpp_examples_build_against_the_installed_package(examples):
    without_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    for name in ("fp8_gemm", "own_kernel"):
        result = subprocess.run([examples / name], capture_output=True, text=True, env=without_gpu)
        assert (result.returncode, result.stderr[:7]) == (1, "error: ")


@pytest.mark.gpu
def test_the_cpp_examples_give_the_right_results(examples):
    assert "of the exact product" in run(examples / "fp8_gemm")
    assert run(examples / "own_kernel").count("the same bytes") == 4
