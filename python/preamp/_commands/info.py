"""Prints versions, back ends and the kernel cache, and why a GPU is not usable."""

import argparse
import platform
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from preamp import _native

_PACKAGES = ("preamp", "apache-tvm-ffi", "numpy", "torch", "jax", "jax-tvm-ffi", "cupy-cuda12x", "cupy-cuda13x")
_OLDEST_ARCHITECTURE = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cudnn", action="store_true", help="also load cuDNN, and check its version")


def run(arguments: argparse.Namespace) -> None:
    lines = {"Python": platform.python_version()}
    for package in _PACKAGES:
        try:
            lines[package] = version(package)
        except PackageNotFoundError:
            continue
    lines["CPU"] = f"usable: {_native.library.cpu_instruction_set()}"
    compiler = _attempt(lambda: _version_of("nvrtc"))
    lines["NVRTC"] = compiler[1]
    has_driver, lines["CUDA driver"] = _attempt(lambda: _native.library.version_of("driver"))
    gpus = _native.library.describe_gpus() if has_driver else []
    if not gpus:
        lines["GPU"] = "not usable: " + ("the driver finds none" if has_driver else "it needs the CUDA driver")
    for index, (name, architecture, family, multiprocessors, memory) in enumerate(gpus):
        state = _gpu_state(architecture, compiler, lines["CUDA driver"])
        size = f"{multiprocessors} multiprocessors, {memory / 2**30:.0f} GiB"
        lines[f"cuda:{index}"] = f"{state}: {name}, {family} (sm_{architecture}), {size}"
    lines["cuDNN"] = _attempt(lambda: _version_of("cudnn"))[1] if arguments.cudnn else "not loaded; --cudnn checks it"
    lines["Kernel cache"] = describe_cache()
    lines["Compiling"] = "forbidden by PREAMP_NO_COMPILE" if _native.library.compiling_is_forbidden() else "allowed"
    for name, text in lines.items():
        print(f"{name:<16}{text}")


def describe_cache() -> str:
    folder = _native.library.cache_directory()
    if not folder:
        return "in memory only; set PREAMP_CACHE_DIR"
    sizes = [entry.stat().st_size for entry in Path(folder).glob("*.kernel")]
    return f"{folder}: {len(sizes)} kernels, {sum(sizes) / 2**20:.1f} MiB"


def _version_of(library: str) -> str:
    _native.load_library(library)
    return str(_native.library.version_of(library))


def _attempt(find: Callable[[], str]) -> tuple[bool, str]:
    try:
        return True, find()
    except RuntimeError as error:
        return False, f"not usable: {error}"


def _gpu_state(architecture: int, compiler: tuple[bool, str], driver: str) -> str:
    if architecture < _OLDEST_ARCHITECTURE:
        return f"not usable, being older than sm_{_OLDEST_ARCHITECTURE}"
    if not compiler[0]:
        return "not usable without NVRTC"
    if int(compiler[1].partition(".")[0]) > int(driver.partition(".")[0]):
        return f"not usable, since NVRTC {compiler[1]} needs a driver for its own major version"
    return "usable"
