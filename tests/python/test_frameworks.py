"""NumPy's, CuPy's and JAX's arrays give the bits of PyTorch's."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import ml_dtypes
import numpy as np
import pytest
import torch

import preamp
from helpers import assert_same_bits, run_python
from programs import DIFFERENTIABLE, PROGRAMS, inputs_of, leaves, with_gradients


def to_numpy(tensor):
    name = str(tensor.dtype).removeprefix("torch.").replace("float4_e2m1fn_x2", "uint8")
    return (
        tensor.detach()
        .view(getattr(torch, f"int{8 * tensor.itemsize}"))
        .cpu()
        .numpy()
        .view(getattr(ml_dtypes, name, name))
    )


class Arrays:
    def __init__(self, name, device):
        self.name, self.device = name, device

    def of(self, tensor):
        array = to_numpy(tensor).copy()
        if self.name == "jax":
            return jax.device_put(array, jax.devices(self.device)[0])
        return pytest.importorskip("cupy").asarray(self.storable(array)) if self.name == "cupy" else array

    def storable(self, array):
        return array.view("uint8") if self.name == "cupy" and "float8" in array.dtype.name else array

    def writable(self, tensor):
        return jax.new_ref(self.of(tensor)) if self.name == "jax" else self.of(tensor)

    def assert_same(self, actual, expected):
        for a, b in zip(leaves(actual), leaves(expected), strict=True):
            if not isinstance(b, torch.Tensor):
                assert a == b
                continue
            assert type(a).__module__.startswith(self.name)
            bits = f"uint{8 * b.itemsize}"
            got, wanted = a.get() if self.name == "cupy" else np.asarray(a[...]), self.storable(to_numpy(b))
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_array_equal(got.view(bits), wanted.view(bits))


ON_GPU = pytest.mark.gpu
JAX = [("jax", "cpu"), pytest.param(("jax", "cuda"), marks=ON_GPU)]
STRIDED = [("numpy", "cpu"), pytest.param(("cupy", "cuda"), marks=ON_GPU)]


@pytest.fixture(params=STRIDED + JAX, ids="-".join)
def arrays(request):
    return Arrays(*request.param)


only_jax = pytest.mark.parametrize("arrays", JAX, indirect=True, ids="-".join)
only_strided = pytest.mark.parametrize("arrays", STRIDED, indirect=True, ids="-".join)


@pytest.mark.parametrize("rows", [0, 131])
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "matmul"])
def test_every_call(name, rows, arrays):
    inputs = inputs_of(rows, arrays.device)
    program = jax.jit(PROGRAMS[name]) if arrays.name == "jax" and rows else PROGRAMS[name]
    arrays.assert_same(program(*map(arrays.of, inputs)), PROGRAMS[name](*inputs))


@only_jax
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_jax_gradients(name, arrays):
    inputs = inputs_of(131, arrays.device, requires_grad=True)
    *results, x_grad, y_grad, w_grad = with_gradients(PROGRAMS[name], inputs)
    torch.manual_seed(1)
    grads = [arrays.of(torch.randn(result.shape).to(result.dtype)) for result in results]

    def loss(*inputs):
        return sum((a * b).sum().astype("float32") for a, b in zip(leaves(PROGRAMS[name](*inputs)), grads, strict=True))

    found = jax.jit(jax.grad(loss, (0, 1, 2)))(*map(arrays.of, inputs))
    arrays.assert_same(found[0], x_grad)
    # Where an input is used twice, the framework adds two gradients; a matrix's is its own GEMM.
    for actual, expected in zip(found[1:], (y_grad, w_grad), strict=True):
        torch.testing.assert_close(torch.tensor(np.asarray(actual, "float32")).to(expected), expected)


@only_jax
def test_jax_maps_a_call_and_refuses_to_differentiate_a_quantizer(arrays):
    x, _, w = inputs_of(6, arrays.device)
    mapped = jax.vmap(lambda part: preamp.rms_norm(part, arrays.of(w)))(arrays.of(x.view(3, 2, -1)))
    arrays.assert_same(mapped, preamp.rms_norm(x, w).view(3, 2, -1))
    with pytest.raises(ValueError, match="cannot be differentiated"):
        jax.grad(lambda x: preamp.quantize(x, "mxfp8").dequantize().sum())(arrays.of(x))
    with pytest.raises(TypeError, match=r"out must be a jax\.Ref"):
        preamp.rms_norm(arrays.of(x), out=arrays.of(x))


def test_state_is_updated_in_place(arrays):
    def program(x, w, total, inverse_rms, amax, state, scale):
        preamp.rms_norm(x, w, inverse_rms=inverse_rms)
        q, _ = preamp.rms_norm(x, residual=x, residual_out=total, quantize="nvfp4", amax=amax, random_state=state)
        preamp.update_scales(amax, scale, "nvfp4")
        return q

    x, y, w = inputs_of(7, arrays.device)
    state = [y, *(t.to(x.device) for t in (torch.zeros(7), torch.zeros(1), torch.tensor([3, 0]), torch.ones(())))]
    with jax.enable_x64(True):
        theirs = [arrays.writable(tensor) for tensor in state]
        actual = (jax.jit(program) if arrays.name == "jax" else program)(arrays.of(x), arrays.of(w), *theirs)
        arrays.assert_same((actual, *theirs), (program(x, w, *state), *state))


@only_strided
def test_views_are_read_and_written_where_they_lie(arrays):
    x, y, w = inputs_of(9, arrays.device)
    out = arrays.of(y)
    preamp.layer_norm(arrays.of(x)[::-1, ::-2], arrays.of(w)[1::2], out=out[:, 128:])
    y[:, 128:] = preamp.layer_norm(x.flip(0, 1)[:, ::2], w[1::2])
    arrays.assert_same(out, y)
    q = preamp.Quantized.empty(x.shape, "nvfp4", columnwise=True, framework=arrays.name)
    assert preamp.quantize(arrays.of(x), "nvfp4", columnwise=True, out=q) is q
    arrays.assert_same(q, preamp.quantize(x, "nvfp4", columnwise=True))


def test_files_cross_frameworks(arrays, tmp_path):
    x, _, w = inputs_of(9, arrays.device)

    def tensors(x, w):
        return {
            "signed": preamp.quantize(x, "nvfp4", rotate=preamp.Hadamard(2, signs=[1, -1]), columnwise=True),
            "matrix": preamp.quantize(x, "fp8_1x128", rotate=w.reshape(16, 16)),
        }

    expected = tensors(x, w)
    preamp.save(tensors(arrays.of(x), arrays.of(w)), tmp_path / "theirs")
    preamp.save(expected, tmp_path / "torch")
    ours, theirs = preamp.load(tmp_path / "theirs"), preamp.load(tmp_path / "torch", framework=arrays.name)
    for name, q in expected.items():
        assert_same_bits(ours[name], q)
        arrays.assert_same(theirs[name].dequantize(), q.dequantize())
    arrays.assert_same(theirs["matrix"].rotation, w.view(16, 16))


def test_matmul(arrays):
    a, b = (preamp.quantize(x, "mxfp8", rotate=32) for x in inputs_of(9, arrays.device)[:2])
    theirs = [preamp.Quantized(arrays.of(q.data), arrays.of(q.scales), "mxfp8") for q in (a, b)]
    product = preamp.matmul(*theirs, dtype=np.float32)
    exact = a.dequantize().double() @ b.dequantize().double().T
    assert np.abs(np.array(product.tolist()) - exact.cpu().numpy()).max() < 1e-5 * exact.abs().max()


@pytest.mark.gpu
def test_cupy_calls_follow_its_current_stream():
    cupy = pytest.importorskip("cupy")
    x, slow = cupy.zeros((64, 4096), "float32"), cupy.ones((8192, 8192), "float32")
    preamp.rms_norm(x)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        x += (slow @ slow)[0, 0]
        assert cupy.allclose(preamp.rms_norm(x), 1)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "weight must be a numpy.ndarray, got Tensor", lambda x: preamp.rms_norm(x, torch.ones(8))),
        (TypeError, "weight must be a torch.Tensor, got ndarray", lambda x: preamp.rms_norm(torch.ones(8), x[0])),
        (TypeError, "x must have this machine's byte order", lambda x: preamp.rms_norm(x.astype(">f4"))),
        (TypeError, "x must be a numpy.ndarray, got MaskedArray", lambda x: preamp.rms_norm(np.ma.array(x))),
        (TypeError, "x must be float32.* got int32", lambda x: preamp.rms_norm(x.astype("int32"))),
        (TypeError, "x must be float32.* got complex64", lambda x: preamp.rms_norm(x.astype("complex64"))),
        (ValueError, "x must have at least one axis", lambda x: preamp.quantize(x[0, 0, ...], "mxfp8")),
        (ValueError, "x must have at most 8 axes", lambda x: preamp.rms_norm(x.reshape((1,) * 8 + (-1,)))),
        (ValueError, "out must be writeable", lambda x: preamp.rms_norm(x, out=np.broadcast_to(x[0], x.shape))),
        (ValueError, r"weight must have shape \[8\]", lambda x: preamp.rms_norm(x, x[0, :4])),
        (TypeError, "amax_group must be left out", lambda x: preamp.quantize(x, "nvfp4", amax_group=0)),
    ],
)
def test_bad_arrays_are_refused(error, message, call):
    with pytest.raises(error, match=message):
        call(np.ones((2, 8), "float32"))


def test_none_needs_pytorch():
    code = """
import sys
sys.modules["torch"] = None
import jax, numpy as np, preamp
x = np.arange(64, dtype="float32").reshape(2, 32)
exact = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)
np.testing.assert_allclose(preamp.rms_norm(x, quantize="mxfp8").dequantize(), exact, rtol=2**-4)
np.testing.assert_allclose(jax.grad(lambda x: preamp.hadamard(x)[:, 0].sum())(x), 32**-0.5, rtol=1e-6)
print("ran")
"""
    assert run_python(code, os.environ) == "ran\n"
