"""adaLN's scale and shift, a gate on the residual branch, and a gate before or after the norm."""

import pytest
import torch

import preamp
from gradients import check_norm
from helpers import assert_same_bits, channels_last, randn, short


def modulated(shape, modulation_shape, device, dtype=torch.bfloat16):
    """The modulation is sliced from one tensor, as diffusion models have it."""
    x, residual = randn(2, *shape, device=device, dtype=dtype)
    table = randn(*modulation_shape[:-1], 3 * modulation_shape[-1], device=device, dtype=dtype) / 2
    names = ("residual_gate", "ada_scale", "ada_shift")
    return {"x": x, "residual": residual, **dict(zip(names, table.chunk(3, -1), strict=True))}


@pytest.mark.parametrize("backend", ["fast", "reference"])
@pytest.mark.parametrize(
    ("shape", "modulation_shape"),
    [
        ((3, 70, 3072), (3, 1, 3072)),
        ((3, 7, 1153), (3, 7, 1153)),
        ((50, 3, 200), (1, 3, 200)),
        ((700, 2, 64), (700, 1, 64)),
        ((2, 9, 40000), (2, 1, 40000)),
        ((4, 5, 512), (512,)),
    ],
    ids=short,
)
def test_per_sample_or_per_token(device, norm, shape, modulation_shape, backend):
    tensors = modulated(shape, modulation_shape, device)
    if norm is preamp.rms_norm:
        tensors["weight"], tensors["bias"] = randn(2, shape[-1], device=device, dtype=torch.float32)
    check_norm(norm, tensors, backend=backend)


def test_each_part_alone_and_in_a_shape_of_its_own(device):
    tensors = modulated((3, 10, 256), (3, 10, 256), device)
    tensors |= {"ada_scale": tensors["ada_scale"][:, :1], "ada_shift": tensors["ada_shift"][0, 0]}
    check_norm(preamp.layer_norm, tensors)
    check_norm(preamp.layer_norm, tensors, frozen=("residual_gate", "ada_shift"))
    for name in ("ada_scale", "ada_shift"):
        check_norm(preamp.layer_norm, {"x": tensors["x"], name: tensors[name]})


@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["channels_first", "channels_last"])
def test_modulated_channels(device, layout):
    scale, shift = randn(2, 3, 48, 1, 1, device=device)
    tensors = {"x": layout(randn(3, 48, 6, 10, device=device)), "ada_scale": scale, "ada_shift": shift}
    check_norm(preamp.layer_norm, tensors, dims=1)


@pytest.mark.parametrize("position", ["before", "after"])
@pytest.mark.parametrize(("activation", "dtype"), [("silu", torch.bfloat16), ("sigmoid", torch.float32)], ids=short)
@pytest.mark.parametrize("shape", [(30, 4, 128), (2, 3, 33000)], ids=short)
def test_a_gate_is_glu_before_or_after_the_norm(device, norm, position, activation, dtype, shape):
    x, gate = randn(2, *shape, device=device, dtype=dtype)
    weight = randn(shape[-1], device=device)
    tensors = {"x": x, "weight": weight, "gate": gate}
    (y,) = check_norm(norm, tensors, gate_activation=activation, gate_position=position)
    if position == "before":
        assert_same_bits(y, norm(preamp.glu(gate, x, activation=activation), weight))
    else:
        assert_same_bits(y, preamp.glu(gate, norm(x, weight), activation=activation))


@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_the_gradients_of_every_stage_at_once(device, norm, backend):
    tensors = modulated((2, 9, 320), (2, 1, 320), device, torch.float32)
    tensors["weight"], tensors["bias"] = randn(2, 320, device=device, dtype=torch.float32)
    tensors["gate"] = randn(2, 9, 320, device=device)
    check_norm(norm, tensors, rotate=preamp.Hadamard(32, signs=torch.randn(32).sign()), backend=backend)


@pytest.mark.parametrize(
    ("width", "block", "name"),
    [(3072, 16, "nvfp4"), (5120, 256, "int8_row"), (1154, 2, "mxfp4"), (128, 128, "fp8_1x128"), (33024, 64, "fp8_row")],
)
@pytest.mark.parametrize("position", [None, "before", "after"])
def test_each_fuses_with_rotation_and_quantization(device, width, block, name, position):
    tensors = modulated((2, 70, width), (2, 1, width), device)
    if position is not None:
        tensors = {"x": tensors["x"], "gate": tensors["residual"], "gate_position": position}
    plain = preamp.layer_norm(**tensors)
    fused = preamp.layer_norm(**tensors, rotate=block, quantize=name)
    if position is None:
        assert_same_bits(fused[1], plain[1])
        plain, fused = plain[0], fused[0]
    assert_same_bits(fused, preamp.quantize(preamp.hadamard(plain, block), name))
