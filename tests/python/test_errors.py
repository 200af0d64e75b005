"""Bad input names its cause, and writes nothing."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import preamp
from helpers import Guarded, randn
from preamp import (
    Format,
    Hadamard,
    Quantized,
    glu,
    hadamard,
    layer_norm,
    layer_norm_backward,
    quantize,
    rms_norm,
    rms_norm_backward,
)

# Each takes a bfloat16 x of shape [4, 96].
BAD_VALUES = [
    ("width of at most 2\\^30, got 1073741825", lambda x: rms_norm(x[:1, :1].expand(1, 2**30 + 1))),
    ("x must have at least one axis", lambda x: rms_norm(x[0, 0])),
    ("x must have at most 8 axes, got 9", lambda x: rms_norm(x[(None,) * 7])),
    ("weight must have shape \\[96\\].* got \\[95\\]", lambda x: rms_norm(x, x[0, 1:])),
    ("weight must have shape.* got \\[1, 1\\]", lambda x: rms_norm(x, x[:1, :1])),
    ("bias must have shape.* got \\[4, 96\\]", lambda x: layer_norm(x, None, x)),
    ("residual must have shape \\[4, 96\\], got \\[96\\]", lambda x: rms_norm(x, residual=x[0])),
    ("up must have shape", lambda x: glu(x, x[:2])),
    ("eps must be finite and at least 0", lambda x: rms_norm(x, eps=-1.0)),
    ("dims must name axes of shape \\[4, 96\\], got \\[2\\]", lambda x: rms_norm(x, dims=2)),
    ("dims must name each axis .* at most once", lambda x: rms_norm(x, dims=(1, -1))),
    ("dims must name at least one axis", lambda x: rms_norm(x, dims=[])),
    ("weight must have shape \\[4\\] or \\[4, 1\\], got \\[96\\]", lambda x: rms_norm(x, x[0], dims=0)),
    ("weight must have shape.* got \\[1, 1, 1\\]", lambda x: rms_norm(x[None], x[None, :1, :1])),
    ("ada_scale must have shape .* got \\[2, 96\\]", lambda x: layer_norm(x, ada_scale=x[:2])),
    ("ada_shift must have shape .* got \\[4, 96\\]", lambda x: layer_norm(x.expand(4, 4, 96), ada_shift=x)),
    ("residual_gate must be left out", lambda x: rms_norm(x, residual_gate=x)),
    ("gate must have shape \\[4, 96\\], got \\[96\\]", lambda x: rms_norm(x, gate=x[0])),
    ("gate_position must be one of after, before", lambda x: rms_norm(x, gate=x, gate_position="inside")),
    ("residual must be left out .* gate", lambda x: rms_norm(x, residual=x, gate=x, gate_position="before")),
    ("inverse_rms must have shape \\[4\\] or \\[4, 1\\]", lambda x: rms_norm(x, inverse_rms=x[0].float())),
    ("mean must not overlap inverse_rms", lambda x: layer_norm(x, mean=(s := x[:, 0].float()), inverse_rms=s)),
    ("out must not overlap gate", lambda x: rms_norm(x.clone(), gate=x, out=x)),
    ("sm_margin must be at least 0", lambda x: rms_norm(x, sm_margin=-1)),
    ("backend must be one of fast, reference", lambda x: rms_norm(x, backend="exact")),
    ("gradient of out must have shape", lambda x: rms_norm_backward(x[:2], x, x[:, 0].float())),
    ("mean must be given", lambda x: layer_norm_backward(x, x, None, x[:, 0].float())),
    ("gradient of x must not overlap x", lambda x: rms_norm_backward(x.clone(), x, x[:, 0].float(), out=x)),
    ("gradient of bias must have shape", lambda x: rms_norm_backward(x, x, x[:, 0].float(), bias_grad=x.clone())),
    ("weight must not overlap x", lambda x: rms_norm_backward(x, x, x[:, 0].float(), weight_grad=x[0])),
    ("beta must be finite", lambda x: rms_norm_backward(x, x, x[:, 0].float(), beta=torch.inf)),
    ("activation must be one of silu, gelu, gelu_tanh, sigmoid; got 'relu'", lambda x: glu(x, x, activation="relu")),
    ("divides the width, 96; got 64", lambda x: hadamard(x, 64)),
    (
        "Hadamard matrix, got 90 \\(the whole row\\); the largest block that would work is 2",
        lambda x: hadamard(x[:, :90]),
    ),
    ("Hadamard matrix, got 16448; the largest block that would work is 64", lambda x: Hadamard(257 * 64)),
    ("at most 40 \\* 2\\^20, got 67108864; the largest block that would work is 33554432", lambda x: Hadamard(2**26)),
    ("its factor, 20, times a power of two; got 96", lambda x: hadamard(x, Hadamard(factor=20))),
    ("factor must be 1, or the order of a Paley or Williamson matrix .* got 92", lambda x: Hadamard(factor=92)),
    ("square matrix of order 16 to 256, got shape \\[4, 96\\]", lambda x: hadamard(x, x)),
    ("divides the width, 96; got 20", lambda x: hadamard(x, x.new_ones(20, 20))),
    ("out must not overlap rotation", lambda x: hadamard(y := x.view(24, 16), y[:16], out=y)),
    ("positive block size, got 0", lambda x: rms_norm(x, rotate=0)),
    ("signs must have one entry for each of the block's 4", lambda x: Hadamard(4, signs=[1, -1])),
    ("signs must be a vector of \\+1 and -1", lambda x: Hadamard(2, signs=torch.tensor([1, 0.5]))),
    ("gain must have a magnitude", lambda x: Hadamard(2, gain=0)),
    ("family must be one of", lambda x: Hadamard(2, family="walsh")),
    ("format must be one of fp8_tensor, .*; got 'fp6'", lambda x: quantize(x, "fp6")),
    ("even width for mxfp4, got shape \\[4, 95\\]", lambda x: quantize(x[:, 1:], "mxfp4")),
    ("element of nvfp4 must be", lambda x: Format("nvfp4", element="e5m2")),
    (
        "layout of nvfp4 must be one of gemm, linear, swizzled_128x4, swizzled_8x4",
        lambda x: Format("nvfp4", layout="packed_ue8m0"),
    ),
    ("square_blocks must be left out unless", lambda x: Format("mxfp8", square_blocks=True)),
    ("columnwise must be left out for fp8_row", lambda x: quantize(x, "fp8_row", columnwise=True)),
    ("columnwise must be left out of a call that does not quantize", lambda x: rms_norm(x, columnwise=True)),
    ("blocks of 16, 32, 64 or 128; got 12", lambda x: quantize(x, "nvfp4", columnwise=12)),
    (
        "random_state must be left out unless .* it is mxfp8",
        lambda x: quantize(x, "mxfp8", random_state=x[0, :2].long()),
    ),
    ("random_state must have shape \\[2\\]", lambda x: quantize(x, "nvfp4", random_state=x[0].long())),
    ("amax must not overlap scale", lambda x: quantize(x, "fp8_tensor", scale=(s := x[0, 0].float().abs()), amax=s)),
    ("valid_rows must be left out of a norm over any axes", lambda x: rms_norm(x, dims=0, valid_rows=x[0, 0].int())),
    ("group_offsets must be left out unless .* fp8_row", lambda x: quantize(x, "fp8_row", group_offsets=x[0].int())),
    ("with a column-wise copy", lambda x: quantize(x, "mxfp8", columnwise=True, group_offsets=x[0].int())),
    ("flat scales are swizzled already", lambda x: preamp.swizzle_scales(quantize(x, "mxfp8").scales)),
    (
        "swizzled scales must have shape \\[1024\\]",
        lambda x: preamp.unswizzle_scales(quantize(x, "mxfp8").scales, 4, 5),
    ),
    ("known to be powers of two to become mxfp8", lambda x: preamp.to_mxfp8(quantize(x, "fp8_1x128"))),
    ("known to be powers of two for packed_ue8m0", lambda x: quantize(x, "fp8_1x128").to_layout("packed_ue8m0")),
    ("quantized must be fp8_1x128 or fp8_128x128, got mxfp4", lambda x: preamp.to_mxfp8(quantize(x, "mxfp4"))),
    ("scales must have shape \\[512\\], got \\[12\\]", lambda x: Quantized(x.byte(), x[:, :3].byte(), "mxfp8")),
    ("scale must have shape \\[96\\]", lambda x: preamp.update_scales(x.float(), x[:, 0].float())),
    ("layout of fp8_row must be", lambda x: Format("fp8_row", layout="swizzled_128x4")),
    ("scale_rounding must be left out for int8_row", lambda x: Format("int8_row", scale_rounding="ceil")),
    ("scale must be left out .* it is mxfp8", lambda x: quantize(x, "mxfp8", scale=1.0)),
    ("scale must be positive and finite", lambda x: quantize(x, "nvfp4", scale=0.0)),
    ("scale must have one element", lambda x: quantize(x, "fp8_tensor", scale=x[0])),
    ("when scale is given", lambda x: quantize(x, Format("fp8_tensor", scale_rounding="ceil"), scale=1)),
    ("out must have shape \\[4, 96\\], got \\[2, 96\\]", lambda x: rms_norm(x, out=x[:2].clone())),
    ("out must have the format", lambda x: quantize(x, "mxfp4", out=quantize(x, "nvfp4"))),
    ("data must have shape", lambda x: quantize(x, "mxfp8", out=quantize(x[:2], "mxfp8"))),
    ("residual_out must be left out", lambda x: rms_norm(x, residual_out=x.clone())),
    ("unquantized must be left out", lambda x: rms_norm(x, unquantized=True)),
    ("out must not overlap x unless it is the same view", lambda x: rms_norm(x[:3], out=x[1:])),
    ("out must not overlap x", lambda x: rms_norm(x[:, :50], out=x[:, 46:])),
    ("out must not overlap weight", lambda x: rms_norm(x, x[0], out=x)),
    ("out must not overlap residual_out", lambda x: rms_norm(x, residual=x, out=x, residual_out=x)),
    ("out must not overlap itself", lambda x: rms_norm(x, out=x[0].clone().expand(4, 96))),
    ("scales must have lines 4 apart .* strides", lambda x: Quantized(x[:3], x.float()[:3, :1], "fp8_1x128")),
    ("dependent_launch must be one of", lambda x: rms_norm(x, dependent_launch="early")),
    ("x must be on the CPU or a CUDA device", lambda x: rms_norm(x.to("meta"))),
]
BAD_TYPES = [
    ("x must be a torch.Tensor, or an array .* got list", lambda x: rms_norm(x.tolist())),
    ("weight must be a torch.Tensor, got float", lambda x: rms_norm(x, 1.0)),
    ("weight must be a torch.Tensor, got ndarray", lambda x: rms_norm(x, x[0].float().cpu().numpy())),
    ("up must be .* got none", lambda x: glu(x, None)),
    ("x must be float32, float16.* got int32", lambda x: rms_norm(x.int())),
    ("inverse_rms must be float32, got bfloat16", lambda x: rms_norm(x, inverse_rms=x[:, 0].clone())),
    ("dims must be an axis or a sequence of axes, got float", lambda x: rms_norm(x, dims=1.5)),
    ("ada_shift must be a torch.Tensor", lambda x: rms_norm(x, ada_shift=1.0)),
    ("x must be float32, float16, bfloat16 or float64, got int8", lambda x: quantize(x.to(torch.int8), "mxfp8")),
    ("x must be a strided tensor", lambda x: rms_norm(x.to_sparse())),
    ("x must not be a lazily negated", lambda x: rms_norm(torch.complex(x.float(), x.float()).conj().imag)),
    ("dtype must be float32, float16, bfloat16 or float64", lambda x: rms_norm(x, dtype=torch.int32)),
    ("eps must be a number, got NoneType", lambda x: rms_norm(x, eps=None)),
    ("rotation must be a block size", lambda x: rms_norm(x, rotate=2.5)),
    ("rotation must be a block size.* got list", lambda x: rms_norm(x, rotate=[32])),
    ("scales must all have one dtype", lambda x: preamp.swizzle_scales([x.byte(), x.to(torch.float8_e4m3fn)])),
    ("scales must be float8_e8m0fnu, float8_e4m3fn or uint8, got bfloat16", lambda x: preamp.swizzle_scales(x)),
    ("scales must be a torch.Tensor, got int", lambda x: preamp.swizzle_scales([x.byte(), 1])),
    ("scales must be float8_e8m0fnu, got float32", lambda x: Quantized(x.byte(), x.float(), "mxfp8")),
    ("group_offsets must be int32, got int64", lambda x: quantize(x, "mxfp8", group_offsets=x[0].long())),
    ("valid_rows must be a torch.Tensor, got int", lambda x: rms_norm(x, valid_rows=2)),
    ("amax must be float32, got bfloat16", lambda x: rms_norm(x, amax=x[0, 0].clone())),
    ("columnwise must be True, False, a block size", lambda x: quantize(x, "mxfp8", columnwise="yes")),
    ("format must be a name", lambda x: quantize(x, None)),
    ("scale must be a number or a one-element tensor", lambda x: quantize(x, "nvfp4", scale="1")),
    ("out must be bfloat16, got float32", lambda x: rms_norm(x, out=x.float())),
    ("out must be a preamp.Quantized", lambda x: quantize(x, "mxfp8", out=x)),
    ("out must be a torch.Tensor, got Quantized", lambda x: rms_norm(x, out=quantize(x, "mxfp8"))),
    ("dtype must be float32", lambda x: quantize(x, "mxfp8").dequantize(torch.int8)),
]
CASES = [(ValueError, *case) for case in BAD_VALUES] + [(TypeError, *case) for case in BAD_TYPES]


@pytest.mark.parametrize(("error", "message", "call"), CASES, ids=[message for _, message, _ in CASES])
def test_the_error_names_its_cause(device, error, message, call):
    x = randn(4, 96, device=device)
    before = x.clone()
    # A good call first, so that the bad one meets warm caches.
    rms_norm(x)
    with pytest.raises(error, match=message):
        call(x)
    assert torch.equal(x, before)


def test_a_refused_call_writes_no_output(device):
    x = randn(4, 96, device=device)
    guarded = Guarded(device)
    out, total = guarded.quantized((4, 96), "nvfp4"), guarded.tensor((4, 96), x.dtype)
    with pytest.raises(ValueError, match="unquantized must have shape"):
        preamp.rms_norm(x, residual=x, quantize="nvfp4", out=out, residual_out=total, unquantized=x[:2].clone())
    guarded.assert_untouched()


@pytest.mark.parametrize("name", ["x", "weight", "bias", "residual", "scale", "residual_out"])
def test_quantizing_refuses_gradients_unless_autograd_is_off(device, name):
    shapes = {"x": (2, 16), "weight": (16,), "bias": (16,), "residual": (2, 16), "scale": (1,), "residual_out": (2, 16)}
    tensors = {key: torch.ones(shape, device=device, requires_grad=key == name) for key, shape in shapes.items()}
    with torch.no_grad():
        assert (rms_norm(**tensors, quantize="fp8_tensor")[0].dequantize() == 2).all()
    with pytest.raises(RuntimeError, match=f"{name} requires a gradient.*torch.no_grad"):
        rms_norm(**tensors, quantize="fp8_tensor")


def test_what_autograd_cannot_record_is_refused(device):
    x = torch.ones(2, 16, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="x requires a gradient, but a call with out"):
        rms_norm(x, out=torch.empty_like(x))
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(rms_norm(x).sum(), x, create_graph=True)


def test_inference_mode_takes_outputs(device):
    with torch.inference_mode():
        x = torch.full((2, 16), 4.0, device=device)
        assert (rms_norm(x, eps=0, out=x) == 1).all()


def test_a_tensor_without_memory_is_refused():
    with FakeTensorMode():
        x = torch.empty(2, 16)
    with pytest.raises(ValueError, match="out must have memory of its own"):
        rms_norm(torch.ones(2, 16), out=x)


@pytest.mark.gpu
def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="weight must be on cuda:0 like the input, got cpu"):
        rms_norm(torch.ones(2, 8, device="cuda:0"), torch.ones(8))


@pytest.mark.gpu
def test_a_margin_must_leave_a_multiprocessor():
    count = torch.cuda.get_device_properties().multi_processor_count
    with pytest.raises(ValueError, match=f"sm_margin must be less than the {count} multiprocessors"):
        rms_norm(torch.ones(2, 8, device="cuda"), sm_margin=count)
