"""What a whole process sees: importing, instruction sets, thread counts and the kernel cache."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from helpers import run_python

CPU_DIGEST = """
import hashlib, torch, preamp
from helpers import *
torch.manual_seed(0)
torch.set_num_threads({threads})
digest = hashlib.sha256()
for dtype in DTYPES:
    for width in (6, 1026, 1280):
        x, other = activations(2, 131, width, device="cpu", dtype=dtype)
        results = [preamp.layer_norm(x, other[0], other[1], residual=other), preamp.rms_norm(x)]
        results += [preamp.glu(x, other, activation=name) for name in ("silu", "gelu", "gelu_tanh")]
        results += [preamp.hadamard(x, 2**n) for n in range(9) if width % 2**n == 0]
        x[3, 5], x[4] = torch.inf, 0
        quantized = [preamp.quantize(x, format) for format in FORMATS]
        results += quantized + [q.dequantize().nan_to_num() for q in quantized]
        for tensor in tensors_of(tuple(results)):
            digest.update(bytes_of(tensor).numpy())
print(digest.hexdigest())
"""

GPU_CALL = """
import torch, preamp
x = torch.arange(4096.0, device="cuda").view(4, -1)
print(preamp.rms_norm(x, rotate=32, quantize="mxfp4").dequantize().sum().item())
"""


def environment(**settings):
    inherited = {key: value for key, value in os.environ.items() if key not in ("XDG_CACHE_HOME", "PREAMP_CACHE_DIR")}
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    return inherited | {"PYTHONPATH": path} | {key: str(value) for key, value in settings.items()}


def test_every_instruction_set_and_thread_count_gives_the_same_bits():
    runs = [("portable", 1), ("avx2", 3), ("AVX512", 2)]
    digests = {run_python(CPU_DIGEST.format(threads=threads), environment(PREAMP_CPU_ISA=isa)) for isa, threads in runs}
    assert len(digests) == 1


def test_importing_and_cpu_calls_write_nothing_and_start_no_cuda(tmp_path):
    code = "import torch, preamp; preamp.quantize(torch.ones(2, 32), 'mxfp4'); print(torch.cuda.is_initialized())"
    assert run_python(code, environment(HOME=tmp_path)) == "False\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_a_child_forked_after_import_can_use_the_gpu():
    code = f"import os, preamp\nif os.fork() == 0:\n    exec({GPU_CALL!r})\nelse:\n    assert os.wait()[1] == 0"
    assert run_python(code, environment()) == run_python(GPU_CALL, environment())


@pytest.mark.gpu
def test_the_cache_survives_a_race_damage_and_having_no_home(tmp_path):
    cache = tmp_path / "cache"
    with ThreadPoolExecutor(4) as pool:
        (answer,) = set(pool.map(run_python, [GPU_CALL] * 4, [environment(PREAMP_CACHE_DIR=cache)] * 4))
    damaged, whole = cache.iterdir()
    written = whole.stat().st_mtime_ns
    os.truncate(damaged, damaged.stat().st_size // 2)
    remains = damaged.read_bytes()
    homeless = environment(HOME="", PREAMP_CACHE_DIR="")
    settings = [environment(PREAMP_CACHE_DIR=cache), environment(PREAMP_CACHE_DIR=whole / "below a file"), homeless]
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(run_python, [GPU_CALL] * 3, settings)) == {answer}
    # No two compiles give the same bytes, so a repair shows as a new entry that the next process accepts.
    repaired = damaged.read_bytes()
    assert repaired != remains
    assert run_python(GPU_CALL, settings[0]) == answer
    assert (damaged.read_bytes(), whole.stat().st_mtime_ns) == (repaired, written)
