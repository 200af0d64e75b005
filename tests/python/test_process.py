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
    for rows, width in ((131, 6), (131, 1026), (131, 1280), (9, 8330)):
        x, other = activations(2, rows, width, device="cpu", dtype=dtype)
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


def test_a_child_forked_after_import_can_use_the_cpu():
    code = """
import os, signal, numpy, preamp
if os.fork() == 0:
    signal.alarm(60)
    print(preamp.rms_norm(numpy.full((999, 999), 3, "float32"), eps=0).mean(), flush=True)
else:
    assert os.wait()[1] == 0
"""
    assert run_python(code, environment()) == "1.0\n"


def test_sixteen_processes_fill_one_cache_and_one_is_killed_as_it_writes(tmp_path):
    code = """
import os, resource, signal, sys
sys.modules["torch"] = None
import preamp.__main__
sys.argv[1:] = "warmup --arch sm_90 --width 8 --recipe hadamard".split()

def start(most_bytes):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        preamp.__main__.main()
        os._exit(0)
    return child

assert os.WTERMSIG(os.waitpid(start(2000), 0)[1]) == signal.SIGXFSZ
assert [os.waitpid(child, 0)[1] for child in [start(2**30) for _ in range(16)]] == [0] * 16
"""
    run_python(code, environment(PREAMP_CACHE_DIR=tmp_path))
    entries = {entry: entry.stat().st_mtime_ns for entry in tmp_path.glob("*.kernel")}
    assert entries
    assert len(list(tmp_path.iterdir())) == len(entries) + 1  # and what the killed one had begun
    run_python(code.partition("def start")[0] + "preamp.__main__.main()", environment(PREAMP_CACHE_DIR=tmp_path))
    assert entries == {entry: entry.stat().st_mtime_ns for entry in tmp_path.glob("*.kernel")}


@pytest.mark.gpu
def test_a_child_forked_after_import_can_use_the_gpu():
    code = f"import os, preamp\nif os.fork() == 0:\n    exec({GPU_CALL!r})\nelse:\n    assert os.wait()[1] == 0"
    assert run_python(code, environment()) == run_python(GPU_CALL, environment())


@pytest.mark.gpu
def test_the_cache_survives_a_race_damage_and_having_no_home(tmp_path):
    cache = tmp_path / "cache"
    with ThreadPoolExecutor(16) as pool:
        (answer,) = set(pool.map(run_python, [GPU_CALL] * 16, [environment(PREAMP_CACHE_DIR=cache)] * 16))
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


@pytest.mark.gpu
def test_a_warm_call_leaves_the_cache_alone(tmp_path):
    code = f"""
import ctypes, os, select
libc = ctypes.CDLL(None)
for _ in range(2):
    watcher = libc.inotify_init()
    assert libc.inotify_add_watch(watcher, os.environb[b"PREAMP_CACHE_DIR"], 0xFFF) >= 0  # every kind of event
    exec({GPU_CALL!r})
    print("touched" if select.select([watcher], [], [], 0)[0] else "alone")
"""
    assert run_python(code, environment(PREAMP_CACHE_DIR=tmp_path)).split()[1::2] == ["touched", "alone"]
