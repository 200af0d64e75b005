"""Streams, threads, graphs, dependent launch and device memory."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import preamp
from helpers import activations, assert_same_bits, randn
from programs import PROGRAMS, assert_same_results, inputs_of

pytestmark = pytest.mark.gpu


def chain(x, weight, **options):
    return preamp.rms_norm(x, weight, rotate=16, quantize="nvfp4", **options)


def test_a_call_waits_on_the_callers_stream():
    source, weight = activations(64, 512, device="cuda"), randn(512, device="cuda")
    x = torch.zeros_like(source)
    expected = chain(source, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        x.copy_(source)
        result = chain(x, weight)
    torch.cuda.synchronize()
    assert_same_bits(result, expected)


def test_threads_with_no_context_compile_and_launch_on_their_own_streams():
    inputs, weight = activations(8, 50, 1104, device="cuda"), randn(1104, device="cuda")
    outs = [preamp.Quantized.empty((50, 1104), "mxfp8", device="cuda") for _ in inputs]
    torch.cuda.synchronize()

    def work(x, out):
        preamp.quantize(x, "mxfp8", out=out)
        with torch.cuda.stream(torch.cuda.Stream()):
            return [chain(x, weight) for _ in range(20)]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, inputs, outs))
    torch.cuda.synchronize()
    for x, out, repeats in zip(inputs, outs, results, strict=True):
        assert_same_bits((out, *repeats), (preamp.quantize(x, "mxfp8"), *[chain(x, weight)] * 20))


def test_a_call_uses_its_tensors_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    x, weight = activations(4, 512, device="cuda:0"), randn(512, device="cuda:0")
    assert_same_bits(chain(x.to("cuda:1"), weight.to("cuda:1")), chain(x, weight))
    assert torch.cuda.current_device() == 0


def test_a_first_call_inside_capture_replays_on_new_values():
    x, weight = 100 * activations(4, 4112, device="cuda"), randn(4112, device="cuda")
    scale = torch.ones(1, device="cuda")

    def calls():
        return preamp.quantize(x, "nvfp4"), chain(x, weight, scale=scale)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = calls()
    for _ in range(3):
        graph.replay()
        assert_same_bits(captured, calls())
        x /= 7
        scale /= 3


def test_a_graph_outlives_the_tables_that_its_first_call_made():
    x, signs = randn(4, 44 * 64, device="cuda"), torch.randn(44 * 64).sign()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = preamp.hadamard(x, preamp.Hadamard(signs=signs))
    preamp._torch.run._plans.clear()
    preamp._native.function.cache_clear()
    # These would reuse the memory of its signs.
    for gain in range(1, 9):
        preamp.hadamard(x, preamp.Hadamard(signs=-signs, gain=gain))
    graph.replay()
    assert_same_bits(captured, preamp.hadamard(x * signs.to(x)))


@pytest.mark.parametrize("mode", ["off", "wait", "release"])
def test_each_kernel_reads_what_the_one_before_wrote(mode):
    def relay(x, mode, between):
        """A long producer writes, last of all, the input, weight and scale of a short consumer."""
        for _ in range(8):
            x = preamp.hadamard(x, 32, dependent_launch=mode)
            between()
            scale = x[-1, -1:]
            q = preamp.rms_norm(x[-2:], x[-3], quantize="fp8_tensor", scale=scale, dependent_launch=mode)
            between()
            yield q

    x = torch.randn(8192, 4096, dtype=torch.bfloat16, device="cuda").abs()
    expected = tuple(relay(x, "off", torch.cuda.synchronize))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = tuple(relay(x, mode, lambda: None))
    graph.replay()
    assert_same_bits(replayed, expected)
    assert_same_bits(tuple(relay(x, mode, lambda: None)), expected)


@pytest.mark.parametrize(("name", "blocks"), [("mxfp4", 0), ("nvfp4", 2)])
def test_a_call_allocates_only_its_outputs(name, blocks):
    x = randn(256, 1024, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    q, total = preamp.rms_norm(x, residual=x, rotate=32, quantize=name)
    extra = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
    # NVFP4 has four bytes each of global scale and workspace.
    assert extra == q.data.nbytes + q.scales.nbytes + total.nbytes + 4 * blocks


@pytest.mark.parametrize("width", [4096, 65536])
def test_a_training_step_replays_on_new_values(width):
    x, grad = randn(2, 300, width, device="cuda")
    weight = randn(width, device="cuda")

    def step():
        leaves = [tensor.detach().requires_grad_() for tensor in (x, weight)]
        y = preamp.layer_norm(*leaves)
        return y.detach(), *torch.autograd.grad(y, leaves, grad)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_same_bits(captured, step())


def test_wide_rows_on_several_streams_at_once():
    inputs = randn(4, 64, 2**18, device="cuda")
    expected = [preamp.layer_norm(x) for x in inputs]
    torch.cuda.synchronize()
    streams, results = [torch.cuda.Stream() for _ in inputs], []
    for x, stream in [*zip(inputs, streams, strict=True)] * 5:
        with torch.cuda.stream(stream):
            results.append(preamp.layer_norm(x))
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, expected * 5))


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_call_starts_cold_in_a_capture_and_runs_on_threads_with_their_own_streams(name):
    """Other tests give these programs bfloat16, so most of the kernels are new to this process."""
    sets = [[tensor.half() for tensor in inputs_of(131, "cuda")] for _ in range(4)]
    held = [torch.zeros_like(tensor) for tensor in sets[0]]
    torch.cuda.current_blas_handle()  # which a capture cannot create
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = PROGRAMS[name](*held)
    expected = [PROGRAMS[name](*inputs) for inputs in sets]
    for inputs, results in zip(sets, expected, strict=True):
        torch._foreach_copy_(held, inputs)
        graph.replay()
        assert_same_results(captured, results)

    def behind_a_slow_producer(inputs):
        with torch.cuda.stream(torch.cuda.Stream()):
            late = [torch.zeros_like(tensor) for tensor in inputs]
            torch.cuda._sleep(5_000_000)
            torch._foreach_copy_(late, inputs)
            return PROGRAMS[name](*late), late

    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(behind_a_slow_producer, sets))
    torch.cuda.synchronize()
    assert_same_results(tuple(results for results, _ in found), tuple(expected))


EARLY_SIGNAL = """
extern "C" __global__ void copy_late(unsigned* to, const unsigned* from, int count) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (long long start = clock64(); clock64() - start < 1000000;) {}
  for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
}
"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_call_waits_for_a_producer_that_signals_early(name):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs dependent launch")
    cupy = pytest.importorskip("cupy")
    inputs = inputs_of(131, "cuda")
    expected, source = PROGRAMS[name](*inputs), torch.cat([tensor.flatten() for tensor in inputs])
    late = torch.zeros_like(source)
    parts = [part.view_as(tensor) for part, tensor in zip(late.split([t.numel() for t in inputs]), inputs, strict=True)]
    arguments = (late.data_ptr(), source.data_ptr(), cupy.int32(source.nbytes // 4))
    assert torch.cuda.current_stream().cuda_stream == cupy.cuda.get_current_stream().ptr
    cupy.RawKernel(EARLY_SIGNAL, "copy_late")((1,), (256,), arguments)
    assert_same_results(PROGRAMS[name](*parts), expected)


def test_by_default_a_consumer_that_does_not_wait_is_not_released_early():
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs dependent launch")
    triton, language = pytest.importorskip("triton"), pytest.importorskip("triton.language")

    @triton.jit
    def read_at_once(to, source):
        language.store(to, language.load(source))

    x = randn(64, 2**20, device="cuda")
    out, seen = torch.zeros_like(x), x.new_zeros(1)
    read_at_once[(1,)](seen, out[-1, -8:], launch_pdl=True)
    torch.cuda.synchronize()
    for _ in range(20):
        out.zero_()
        preamp.glu(x, x, out=out)
        read_at_once[(1,)](seen, out[-1, -8:], launch_pdl=True)
        assert seen[0] == out[-1, -8] != 0
