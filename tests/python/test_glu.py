import pytest
import torch

import preamp
import reference
from helpers import DTYPES, assert_rounds_from, randn, short

pytestmark = pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh"])


@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@pytest.mark.parametrize("width", [3, 1027, 14336])
def test_halves_of_one_buffer(device, activation, dtype, width):
    gate, up = (3 * randn(9, 2 * width, device=device, dtype=dtype)).chunk(2, -1)
    assert_rounds_from(
        preamp.glu(gate, up, activation=activation), reference.glu(gate, up, activation), 0.25 * up.abs()
    )


def test_the_negative_tail_keeps_its_relative_accuracy(device, activation):
    gate = torch.linspace(-9, 9, 32768, device=device)[None]
    y = preamp.glu(gate, torch.ones_like(gate), activation=activation.upper())
    # The exponent, up to 100, is itself rounded to fp32 a few times.
    torch.testing.assert_close(y.double(), reference.glu(gate, torch.ones_like(gate), activation), rtol=2e-5, atol=0)


def test_huge_gates_give_no_nan(device, activation):
    gate = torch.tensor([[3e38, -3e38, 1e15, -1e15, 200, -200, 0]], device=device)
    assert torch.equal(preamp.glu(gate, torch.ones_like(gate), activation=activation), gate.relu())


def test_nan_stays_and_two_dtypes_give_float32(device, activation):
    gate, up = randn(2, 8, device=device), randn(2, 8, device=device, dtype=torch.float16)
    gate[1] = torch.nan
    y = preamp.glu(gate, up, activation=activation)
    assert y.dtype == torch.float32
    assert y[1].isnan().all()
    assert_rounds_from(y[0], reference.glu(gate, up, activation)[0])


@pytest.mark.parametrize("width", [1, 33, 64, 500])
def test_many_short_rows_have_the_bits_of_one_long_row(device, activation, width):
    gate, up = torch.randn(2, 20011, width, device=device)
    whole = preamp.glu(gate.flatten(), up.flatten(), activation=activation)
    assert torch.equal(preamp.glu(gate, up, activation=activation).flatten(), whole)
