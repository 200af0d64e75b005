import pytest
import torch

import matrices
from helpers import assert_rounds_from, randn
from preamp.compat import fast_hadamard_transform as fht

SMALL = {
    1: matrices.sylvester(1),
    **{order: matrices.small_matrix(order) for order in (12, 20, 28)},
    40: torch.kron(matrices.PAIR, matrices.paley_1(20)),
}


def transform(factor):
    return getattr(fht, "hadamard_transform" + f"_{factor}N" * (factor > 1))


@pytest.mark.parametrize(
    ("factor", "start"),
    [
        (12, [35468, -1084, -2168, 40, -4540, 108]),
        (20, [5224, 184, 368, -16, 13576, 88]),
        (28, [-97328, 1392, 2784, -32, -76944, 1296]),
        (40, [-1299384, 12056, 24112, -144, 157496, -1304]),
    ],
)
def test_known_results(device, factor, start):
    assert transform(factor)(torch.arange(4.0 * factor, device=device).square())[:6].tolist() == start


@pytest.mark.parametrize("factor", SMALL)
@pytest.mark.parametrize("width", [1, 5, 40, 137, 1280])
def test_other_widths_are_extended_with_zeros_and_cut(device, factor, width):
    run = next(2**n for n in range(3 if factor == 1 else 2, 20) if factor * 2**n >= width)
    matrix = 0.25 * torch.kron(SMALL[factor], matrices.sylvester(run))[:width, :width].to(device)
    x, grad = randn(2, 2, 3, width, device=device)
    y = transform(factor)(x.requires_grad_(), scale=0.25)
    assert_rounds_from(y.detach(), x.detach().double() @ matrix.T)
    assert_rounds_from(torch.autograd.grad(y, x, grad)[0], grad.double() @ matrix)


def test_a_scale_of_zero(device):
    assert not fht.hadamard_transform(randn(2, 64, device=device), 0).any()
