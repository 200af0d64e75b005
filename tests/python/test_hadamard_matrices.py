"""Which matrix a name means. Checkpoints depend on it, so no expectation here may change."""

import hashlib

import pytest
import torch

import matrices
import preamp
from helpers import randn

# The start of the SHA-256 of each published matrix, as + and - in row-major order.
PUBLISHED = [
    ("fht", 12, "b7f9940f91ba7d53"),
    ("fht", 20, "24bb576bf0242627"),
    ("fht", 28, "975c266beac71c04"),
    ("fht", 40, "f4f11581471d77d9"),
    ("quarot", 12, "e027244070138ccb"),
    ("quarot", 20, "fe417beb154e4a02"),
    ("quarot", 28, "875b595f85017a38"),
    ("quarot", 36, "ca2f600dadc9eef2"),
    ("quarot", 40, "f4f11581471d77d9"),
    ("quarot", 52, "45407bed337ae245"),
    ("quarot", 60, "134db0a162626c03"),
    ("quarot", 108, "483c19233287dea6"),
    ("quarot", 116, "82ad73913d082404"),  # QuIP#'s
    ("quarot", 140, "93ac93395665b967"),
    ("quarot", 156, "f1a893d61b8438fc"),
    ("quarot", 172, "66cd19c8ae98afaf"),
]


def matrix_of(order, device="cpu", **options):
    identity = torch.eye(order, dtype=torch.bfloat16, device=device)
    return preamp.hadamard(identity, preamp.Hadamard(gain=1, **options)).T.cpu().double()


@pytest.mark.parametrize(("family", "order", "digest"), PUBLISHED)
def test_a_family_has_its_published_matrices(device, family, order, digest):
    entries = matrix_of(order, device, family=family, factor=order).flatten().tolist()
    assert hashlib.sha256("".join({1: "+", -1: "-"}[e] for e in entries).encode()).hexdigest().startswith(digest)


@pytest.mark.parametrize("family", ["fht", "quarot"])
@pytest.mark.parametrize(
    ("order", "build"),
    [
        *((order, matrices.paley_1) for order in (44, 60, 108, 180, 368)),
        *((order, matrices.paley_2) for order in (36, 76, 124, 148, 924)),
        (172, matrices.williamson),
    ],
)
def test_other_orders_take_the_first_construction_that_gives_them(family, order, build):
    assert torch.equal(matrix_of(order, family=family), build(order))


@pytest.mark.parametrize(
    ("size", "fht", "quarot"),
    [
        (20, 20, 20),
        (3072, 12, 12),
        (5120, 20, 40),
        (14336, 28, 28),
        *((size, factor, factor) for size, factor in [(2880, 180), (11008, 172), (13824, 108), (18944, 148)]),
        *((size, factor, factor) for size, factor in [(29568, 924), (53248, 52), (2944, 368), (8960, 140)]),
    ],
)
def test_the_default_factor(size, fht, quarot):
    x = randn(2, size, device="cpu", dtype=torch.float32)
    for family, factor in [("fht", fht), ("quarot", quarot)]:
        default, named = (preamp.Hadamard(family=family, factor=choice) for choice in (None, factor))
        assert torch.equal(preamp.hadamard(x, default), preamp.hadamard(x, named))


def test_every_size_is_orthogonal_or_names_the_largest_block_that_is():
    working = []
    for size in range(1, 1025):
        try:
            preamp.Hadamard(size)
        except ValueError as error:
            largest = max(block for block in working if size % block == 0)
            assert str(error).endswith(f"the largest block that would work is {largest}")  # noqa: PT017
        else:
            working.append(size)
            matrix = matrix_of(size).float()
            assert torch.equal(matrix @ matrix.T, size * torch.eye(size))
    assert [size for size in range(4, 200, 4) if size not in working] == [92, 100, 184, 188]
