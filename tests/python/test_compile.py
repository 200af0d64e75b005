"""torch.compile, torch.export, opcheck, autocast and dispatch modes give the bits of eager calls."""

import io
import re

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import preamp
from helpers import assert_same_bits, short
from preamp.compat import fast_hadamard_transform, flashinfer
from programs import (
    DIFFERENTIABLE,
    PROGRAMS,
    QUANTIZING,
    assert_same_results,
    evaluate,
    inputs_of,
    leaves,
    with_gradients,
)

ROW_COUNTS = (7, 2, 129, 301)
# PyTorch asks whether a size is 1, and whether a view has gaps. For these the answers depend on the row count.
PADDED = ("fp8_128x128", "both copies", "converted", "wrapped")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # A cached graph would hide a change to what preamp traces.
    with torch._inductor.config.patch(fx_graph_cache=False), torch._functorch.config.patch(enable_autograd_cache=False):
        yield


def backend_for(device):
    """On the CPU, Inductor spends seconds on each of its own kernels."""
    return "inductor" if device == "cuda" else "aot_eager"


class Program(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y, w):
        return self.function(x, y, w)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "preamp":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


def in_place(x, y, w, history, scales, state, q):
    preamp.rms_norm(x, w, residual=y, residual_out=y, out=x, inverse_rms=history[1:, 1])
    delayed = preamp.quantize(x, "fp8_tensor", scale=scales[0], amax=history[0, 0])
    preamp.update_scales(history, scales)
    preamp.quantize(y, "mxfp8", out=q).dequantize(out=x)
    return delayed, preamp.quantize(y, "nvfp4", random_state=state, columnwise=True)


def state_of(rows, device):
    torch.manual_seed(rows)
    state = torch.zeros(rows + 1, 2), torch.ones(2), torch.tensor([5, 0])
    inputs = inputs_of(rows, device)
    return *inputs, *(tensor.to(device) for tensor in state), preamp.quantize(inputs[0], "mxfp8")


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_graph_serves_every_row_count(name, device):
    compiled = torch.compile(PROGRAMS[name], fullgraph=True, dynamic=True, backend=backend_for(device))
    for rows in ROW_COUNTS:
        inputs = inputs_of(rows, device, requires_grad=name in DIFFERENTIABLE)
        first_of_its_kind = rows == ROW_COUNTS[0] or (name in PADDED and rows == ROW_COUNTS[2])
        with torch.compiler.set_stance("default" if first_of_its_kind else "fail_on_recompile"):
            actual = evaluate(name, compiled, inputs)
        assert_same_results(actual, evaluate(name, PROGRAMS[name], inputs))


def test_a_compiled_call_writes_the_callers_tensors(device):
    compiled = torch.compile(in_place, fullgraph=True, dynamic=True, backend=backend_for(device))
    for rows in (7, 129):
        actual, expected = state_of(rows, device), state_of(rows, device)
        assert_same_results((compiled(*actual), actual), (in_place(*expected), expected))


def test_inductor_keeps_the_bits_and_writes_views_where_they_lie():
    """One test, since a process's first use of Inductor on a CPU takes far longer than the rest."""
    inputs = inputs_of(7, "cpu")
    for name in ("add and layer_norm", "over rows", "both copies"):
        assert_same_results(torch.compile(PROGRAMS[name], fullgraph=True)(*inputs), PROGRAMS[name](*inputs))

    def program(x, history):
        preamp.rms_norm(x, inverse_rms=history[1:, 1])
        preamp.hadamard(x, amax=history[0, 0])

    with torch.inference_mode():
        x, actual, expected = torch.randn(3, 8), torch.zeros(4, 2), torch.zeros(4, 2)
        torch.compile(program, fullgraph=True, dynamic=True)(x, actual)
        program(x, expected)
    assert_same_bits(actual, expected)


def test_new_options_are_not_served_by_an_old_graph(device):
    def program(x, format, rotation, eps):
        return preamp.rms_norm(x, eps=eps, rotate=rotation, quantize=format)

    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend="aot_eager")
    x = inputs_of(7, device)[0]
    for options in [
        (preamp.Format("mxfp8"), preamp.Hadamard(4, signs=[1, 1, 1, -1]), 1e-6),
        (preamp.Format("mxfp8"), preamp.Hadamard(4, signs=[1, 1, -1, 1]), 1e-6),
        (preamp.Format("mxfp8", layout="linear"), 8, 1e-6),
        ("mxfp8", 16, 1e-6),
        ("mxfp8", 16, 100.0),
    ]:
        assert_same_results(compiled(x, *options), program(x, *options))


def test_modules_and_drop_in_functions_compile_and_export_strictly(device):
    norms = torch.nn.Sequential(preamp.nn.RMSNorm(256), preamp.nn.LayerNorm(256)).to(device).requires_grad_(False)

    def program(x, y, w):
        flashinfer.fused_add_rmsnorm(x, y, w)
        codes = torch.empty_like(x, dtype=torch.float8_e4m3fn)
        flashinfer.rmsnorm_quant(codes, x, w, 0.5)
        return codes, fast_hadamard_transform.hadamard_transform_12N(norms(x), 0.25), y

    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend=backend_for(device))
    module = Program(program)
    module.norms = norms
    exported = torch.export.export(module, inputs_of(7, device), strict=True).module()
    inputs = inputs_of(7, device)
    for run in (compiled, exported):
        assert_same_results(*(each(*(tensor.clone() for tensor in inputs)) for each in (run, program)))


def test_groups_and_valid_rows_compile(device):
    def program(x, ends):
        return preamp.quantize(x, "mxfp8", group_offsets=ends, valid_rows=ends[-1]).dequantize()

    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend=backend_for(device))
    for rows in (7, 300):
        x, ends = inputs_of(rows, device)[0], torch.tensor([1, 5, rows], dtype=torch.int32, device=device)
        assert_same_bits(compiled(x, ends), program(x, ends))


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_exported_program_is_saved_and_takes_other_row_counts(name, device):
    rows, trains = torch.export.Dim.AUTO if name in PADDED else torch.export.Dim("rows"), name in DIFFERENTIABLE
    exported = torch.export.export(
        Program(PROGRAMS[name]), inputs_of(7, device, trains), dynamic_shapes=({0: rows}, {0: rows}, None)
    )
    # PyTorch cannot save a graph that has these dtypes.
    if not re.search("f8e8m0|f4e2m1", str(exported)):
        torch.export.save(exported, file := io.BytesIO())
        exported = torch.export.load(file)
    loaded, inputs = exported.module(), inputs_of(33 if name in PADDED else 600, device, trains)
    assert_same_results(evaluate(name, loaded, inputs), evaluate(name, PROGRAMS[name], inputs))


@pytest.mark.parametrize("name", ["add and layer_norm", "over rows", "own matrix", "int8_row", "converted", None])
def test_opcheck(name, device):
    with Recorder() as recorder:
        if name is None:
            in_place(*state_of(7, device))
        else:
            PROGRAMS[name](*inputs_of(7, device, name in DIFFERENTIABLE))
    assert recorder.calls
    for operator, args in recorder.calls:
        reads = [tensor.detach().requires_grad_(name in DIFFERENTIABLE) for tensor in args[2]]
        # PyTorch cannot compare FP8 and FP4 tensors, which the other tests do bit for bit.
        comparable = not re.search("float[48]", f"{args[1]} {[getattr(t, 'dtype', t) for t in (*reads, *args[3])]}")
        checks = {} if comparable else {"test_utils": ("test_faketensor", "test_autograd_registration")}
        assert set(torch.library.opcheck(operator, (*args[:2], reads, args[3]), **checks).values()) == {"SUCCESS"}


def test_opcheck_of_matmul(device):
    a, b = (preamp.quantize(x, "int8_row") for x in inputs_of(7, device)[:2])
    with Recorder() as recorder:
        preamp.matmul(a, b)
    ((operator, args),) = recorder.calls
    assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_fake_tensors_get_the_real_shapes_and_strides(name):
    inputs = inputs_of(7, "cpu")
    with FakeTensorMode() as mode:
        fakes = PROGRAMS[name](*map(mode.from_tensor, inputs))
    for fake, real in zip(leaves(fakes), leaves(PROGRAMS[name](*inputs)), strict=True):
        if isinstance(real, torch.Tensor):
            assert (fake.shape, fake.stride(), fake.dtype) == (real.shape, real.stride(), real.dtype)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=short)
def test_autocast_and_checkpointing_change_nothing(name, dtype, device):
    inputs = tuple(tensor.detach().float().requires_grad_() for tensor in inputs_of(7, device))
    expected = with_gradients(PROGRAMS[name], inputs)
    with torch.autocast(device, dtype):
        actual = with_gradients(lambda *inputs: checkpoint(PROGRAMS[name], *inputs, use_reentrant=False), inputs)
    assert_same_results(actual, expected)


def test_quantizing_while_autograd_records_is_refused_under_a_trace():
    with pytest.raises(Exception, match=r"preamp\.nn\.NormLinear"):
        torch.compile(QUANTIZING["mxfp8"], backend="aot_eager")(*inputs_of(7, "cpu", requires_grad=True))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["add and layer_norm", "gate after", "nvfp4", "both copies"])
def test_compiled_cuda_graphs_see_new_inputs(name):
    compiled = torch.compile(PROGRAMS[name], fullgraph=True, mode="reduce-overhead")
    torch._dynamo.utils.counters.clear()
    for seed in range(4):
        torch.manual_seed(seed)
        torch.compiler.cudagraph_mark_step_begin()
        inputs = inputs_of(129, "cuda", requires_grad=name in DIFFERENTIABLE)
        assert_same_results(evaluate(name, compiled, inputs), evaluate(name, PROGRAMS[name], inputs))
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == 0
