"""Gradients, through autograd and as a call of their own."""

import itertools
import weakref

import pytest
import torch
import torch.utils.checkpoint

import matrices
import preamp
import reference
from gradients import assert_close_to_exact, check_norm
from helpers import DTYPES, Guarded, assert_rounds_from, assert_same_bits, randn, restride, short


def operands(rows, width, device, dtype=torch.bfloat16):
    weight, bias = randn(2, width, device=device, dtype=dtype)
    return {"x": randn(rows, width, device=device, dtype=dtype), "weight": weight, "bias": bias}


def gradients_of(call, tensors, incoming, **options):
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}
    return torch.autograd.grad(call(**leaves, **options), list(leaves.values()), incoming)


@pytest.mark.parametrize(
    ("width", "dtype"),
    [
        *zip([4, 64, 200, 769, 1027, 2880, 4096, 7168, 12288, 16384, 32768, 70001], itertools.cycle(DTYPES)),
        *((width, torch.bfloat16) for width in (1, 128, 768, 4097, 8192, 32768)),
    ],
    ids=short,
)
def test_any_width(device, norm, width, dtype):
    # A GPU sums the gradients of few rows in another way.
    for rows in (33, 3, 2100) if device == "cuda" else (33,):
        check_norm(norm, operands(rows, width, device, dtype))


@pytest.mark.parametrize("shape", [(32768, 128), (1201, 2560), (150, 24576), (3, 2**20), (2, 2**22)], ids=short)
def test_many_elements(device, norm, shape):
    check_norm(norm, operands(*shape, device))


@pytest.mark.parametrize("dtypes", list(itertools.permutations(DTYPES)), ids=short)
def test_both_results_in_one_loss_with_independent_dtypes(device, norm, dtypes):
    x, residual, weight = (randn(70, 1000, device=device, dtype=dtype) for dtype in dtypes)
    check_norm(norm, {"x": x, "residual": residual, "weight": weight[0]}, dtype=weight.dtype, zero_centered=True)


@pytest.mark.parametrize("frozen", ["x", "x residual", "weight bias", "weight residual", ""])
def test_only_the_wanted_gradients(device, norm, frozen):
    tensors = operands(200, 1536, device) | {"residual": randn(200, 1536, device=device)}
    check_norm(norm, tensors, frozen.split())


def test_either_result_alone_in_the_loss(device):
    x, residual = (randn(5, 64, device=device).requires_grad_() for _ in range(2))
    y, total = preamp.rms_norm(x, residual=residual)
    total.sum().backward(retain_graph=True)
    assert (x.grad == 1).all()
    assert (residual.grad == 1).all()
    assert x.grad.data_ptr() != residual.grad.data_ptr()
    assert_same_bits(torch.autograd.grad(y, x, y.detach()), gradients_of(preamp.rms_norm, {"x": total}, y.detach()))


def test_the_terms_of_a_sum_are_not_kept(device):
    leaf = randn(5, 64, device=device).requires_grad_()
    x = leaf * 2
    storage = weakref.ref(x.untyped_storage())
    y, _ = preamp.rms_norm(x, residual=leaf)
    del x
    assert y.requires_grad
    assert storage() is None


@pytest.mark.parametrize("strides", [(0, 0), (0, 1), (1, 40), (1025, 1)], ids=short)
def test_the_strides_of_the_incoming_gradient_change_no_bit(device, norm, strides):
    tensors = operands(40, 1024, device)
    incoming = randn(41 * 1025, device=device).as_strided((40, 1024), strides)
    dense = incoming.contiguous()
    assert_same_bits(gradients_of(norm, tensors, incoming), gradients_of(norm, tensors, dense))
    assert torch.equal(incoming, dense)


@pytest.mark.parametrize("dtype", DTYPES, ids=short)
def test_dense_rows_on_the_cpu_need_no_buffers_and_keep_their_bits(norm, dtype):
    x, other, incoming = randn(3, 9, 192, device="cpu", dtype=dtype)
    spaced = restride(incoming, (384, 2))
    for call, tensors, rest in [
        (preamp.glu, {"gate": x, "up": other}, []),
        (norm, {"x": x, "residual": other, "weight": x[0]}, [other]),
    ]:
        assert_same_bits(gradients_of(call, tensors, [incoming, *rest]), gradients_of(call, tensors, [spaced, *rest]))


@pytest.mark.parametrize("width", [96, 4096, 32768])
def test_runs_repeat_and_a_row_depends_on_no_other(device, norm, width):
    tensors = operands(2**21 // width + 1, width, device)
    incoming = torch.randn_like(tensors["x"])
    first = gradients_of(norm, tensors, incoming)
    for _ in range(100 if device == "cuda" else 3):
        assert all(map(torch.equal, gradients_of(norm, tensors, incoming), first))
    alone = tensors | {"x": restride(tensors["x"][-1:], (width, 1), offset=1)}
    assert_same_bits(gradients_of(norm, alone, incoming[-1:])[0], first[0][-1:])


@pytest.mark.parametrize("backend", ["fast", "reference"])
@pytest.mark.parametrize("shape", [(0, 4, 4096), (3, 0, 2520), (2, 5, 0), (0, 1, 65536)], ids=short)
def test_empty_input_gives_zero_gradients(device, norm, shape, backend):
    tensors = {"x": torch.empty(shape, device=device), "ada_shift": torch.ones(shape[0], 1, shape[2], device=device)}
    tensors["weight"] = torch.ones(shape[-1], device=device)
    for gradient, tensor in zip(
        gradients_of(norm, tensors, tensors["x"], backend=backend), tensors.values(), strict=True
    ):
        assert torch.equal(gradient, torch.zeros_like(tensor))


def test_zero_weights_and_huge_rows_have_finite_gradients(device, norm):
    tensors = operands(3, 300, device, torch.float32)
    tensors["weight"][::2] = 0
    scales = torch.tensor([[1], [1e30], [1e37]], device=device)
    tensors["x"] = (tensors["x"] + 2) * scales
    incoming = randn(3, 300, device=device, dtype=torch.float32)
    doubles = {name: tensor.double() for name, tensor in tensors.items()}
    exact = gradients_of(reference.norm, doubles, incoming.double(), centred=norm is preamp.layer_norm, eps=0)
    actual = gradients_of(norm, tensors, incoming, eps=0)
    assert_rounds_from(actual[0], exact[0], 4 / scales.double())
    assert_close_to_exact(actual[1], exact[1])


@pytest.mark.parametrize("backend", ["fast", "reference"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=short)
def test_weight_gradients_blend(device, backend, dtype):
    x, grad, sum_grad = randn(3, 50, 1001, device=device)
    weight = randn(1001, device=device)
    mean, inverse_rms = torch.empty(2, 50, device=device)
    preamp.layer_norm(x, weight, mean=mean, inverse_rms=inverse_rms)
    doubles = {"x": x.double(), "weight": weight.double(), "bias": weight.double()}
    exact = gradients_of(reference.norm, doubles, grad.double(), centred=True, eps=1e-5)

    guarded = Guarded(device)
    out = guarded.tensor(x.shape, x.dtype)
    sums = {"weight_grad": guarded.tensor((1001,), dtype, 1), "bias_grad": guarded.tensor((1001, 2), dtype)[:, 0]}
    arguments = (grad, x, mean, inverse_rms, weight)
    # The outputs start as NaN, which a beta of zero must not read.
    assert preamp.layer_norm_backward(*arguments, out=out, alpha=2, backend=backend, **sums) is out
    assert_close_to_exact(out, exact[0])
    old = [tensor.double().clone() for tensor in sums.values()]
    preamp.layer_norm_backward(
        *arguments, residual_grad=sum_grad, out=grad, alpha=-0.5, beta=3, backend=backend, **sums
    )
    assert_close_to_exact(grad, exact[0] + sum_grad)
    for blended, before, new in zip(sums.values(), old, exact[1:], strict=True):
        assert_close_to_exact(before.to(dtype), 2 * new)
        assert_close_to_exact(blended, 3 * before - 0.5 * new)
    guarded.assert_guards_intact()


@pytest.mark.parametrize("shape", [(1, 5), (500, 128), (9, 8192), (2, 19304)], ids=short)
def test_writing_over_the_incoming_gradient_changes_no_bit(device, shape):
    x, grad = randn(2, *shape, device=device, dtype=torch.float32)
    mean, inverse_rms = torch.empty(2, shape[0], device=device)
    preamp.layer_norm(x, mean=mean, inverse_rms=inverse_rms)

    def backward(out):
        sums = {"weight_grad": torch.ones_like(x[0]), "bias_grad": torch.ones_like(x[0])}
        return preamp.layer_norm_backward(grad, x, mean, inverse_rms, x[0], out=out, beta=0.5, **sums), *sums.values()

    assert_same_bits(backward(None), backward(grad))


def test_the_call_of_its_own_gives_the_bits_of_autograd(device):
    x, grad = randn(2, 6, 40, 24, device=device)
    weight, weight_grad = randn(2, 40, device=device)
    inverse_rms = torch.empty(6, 24, device=device)
    options = {"dims": 1, "zero_centered": True}
    expected = gradients_of(preamp.rms_norm, {"x": x, "weight": weight}, grad, inverse_rms=inverse_rms, **options)
    x_grad = preamp.rms_norm_backward(grad, x, inverse_rms, weight, weight_grad=weight_grad, **options)
    assert_same_bits((x_grad, weight_grad), expected)


@pytest.mark.parametrize("backend", ["fast", "reference"])
@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh", "sigmoid"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=short)
def test_glu(device, activation, dtype, backend):
    gate, up = (3 * randn(70, 2, 1030, device=device, dtype=dtype)).unbind(1)
    gate[0, :4] = torch.tensor([1e30, -1e30, 100, -100])
    incoming = randn(70, 1030, device=device, dtype=dtype)
    actual = gradients_of(preamp.glu, {"gate": gate, "up": up}, incoming, activation=activation, backend=backend)
    exact = gradients_of(
        reference.glu, {"gate": gate.double(), "up": up.double()}, incoming.double(), activation=activation
    )
    assert_rounds_from(actual[0], exact[0], 2 * (incoming.double() * up).abs())
    assert_rounds_from(actual[1], exact[1], incoming.double().abs())


@pytest.mark.parametrize("inverse", [False, True])
def test_a_rotation_goes_back_through_its_transpose(device, inverse):
    rotation = preamp.Hadamard(64, signs=torch.randn(64).sign(), gain=0.3)
    x, incoming = randn(2, 9, 64, device=device, dtype=torch.float32)
    matrix = matrices.hadamard(torch.eye(64, device=device), 64, torch.tensor(rotation.signs), 0.3)
    (gradient,) = gradients_of(preamp.hadamard, {"x": x}, incoming, rotation=rotation, inverse=inverse)
    assert_rounds_from(gradient, incoming.double() @ (matrix.inverse() if inverse else matrix).T)


@pytest.mark.parametrize(
    ("block", "dims", "rows"), [(16, -1, 40), (16, -1, 400), (256, -1, 40), (256, -1, 400), (32, 0, 40)]
)
def test_a_fused_rotation_has_the_gradients_of_its_steps(device, norm, block, dims, rows):
    rotation = preamp.Hadamard(block, signs=torch.randn(block).sign())
    x, incoming = randn(2, rows, 2816, device=device)
    tensors = {"x": x, "weight": randn(x.shape[dims], device=device)}
    steps = gradients_of(lambda **leaves: preamp.hadamard(norm(**leaves, dims=dims), rotation), tensors, incoming)
    assert_same_bits(gradients_of(norm, tensors, incoming, dims=dims, rotate=rotation), steps)


def test_checkpointing_and_hooks_on_saved_tensors(device):
    tensors = operands(64, 2048, device, torch.float32)
    incoming = tensors["x"].cos()
    expected = gradients_of(preamp.layer_norm, tensors, incoming)
    again = gradients_of(
        lambda **leaves: torch.utils.checkpoint.checkpoint(preamp.layer_norm, **leaves, use_reentrant=False),
        tensors,
        incoming,
    )
    assert_same_bits(again, expected)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.t().contiguous(), torch.t):
        torch.testing.assert_close(gradients_of(preamp.layer_norm, tensors, incoming), expected)


@pytest.mark.gpu
def test_the_last_row_of_a_huge_tensor():
    x = torch.randn(2**20 + 1, 4096, dtype=torch.bfloat16, device="cuda")
    incoming = torch.zeros_like(x)
    incoming[-1] = x[0]
    whole = gradients_of(preamp.rms_norm, {"x": x, "weight": x[1]}, incoming)
    last = gradients_of(preamp.rms_norm, {"x": x[-1:], "weight": x[1]}, incoming[-1:])
    assert all(map(torch.equal, (whole[0][-1:], whole[1]), last))
