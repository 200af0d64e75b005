import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import matrices
import preamp
from helpers import DTYPES, Guarded, activations, assert_rounds_from, assert_same_bits, randn, restride, short

WARP_BLOCKS = [2**n for n in range(9)]
BLOCKS = [*WARP_BLOCKS, 12, 40, 96, 448, 512, 768, 2880, 4096]
SIZES = [
    *(2**n for n in range(9, 21)),
    *(factor * 2**n for factor in (12, 20, 28) for n in (0, 1, 2, 3, 4, 6, 8, 9, 10, 11, 13)),
    *(2880, 11008, 13824, 18944, 29568, 180 * 2, 276 * 8, 276 * 64, 924 * 64),
]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=short)


def random_signs(count):
    return torch.randint(2, (count,)) * 2 - 1


def rows_for(width):
    return max(min(300, 2**19 // width), 3)


@each_dtype
@pytest.mark.parametrize("block", [*WARP_BLOCKS, 512, 1024])
def test_the_identity_gives_the_sylvester_matrix(device, dtype, block):
    matrix = preamp.hadamard(torch.eye(block, dtype=dtype, device=device), preamp.Hadamard(gain=1))
    assert torch.equal(matrix.cpu().double(), matrices.sylvester(block))


@each_dtype
@pytest.mark.parametrize("size", SIZES)
def test_a_whole_row(device, dtype, size):
    x = activations(rows_for(size), size, device=device, dtype=dtype)
    assert_rounds_from(preamp.hadamard(x), matrices.hadamard(x, size))


@pytest.mark.parametrize("size", [40, 160, 5120, 40960, 81920])
def test_a_factor_of_40(device, size):
    x = activations(3, size, device=device)
    expected = matrices.hadamard(x, size, small=torch.kron(matrices.PAIR, matrices.paley_1(20)))
    assert_rounds_from(preamp.hadamard(x, preamp.Hadamard(factor=40)), expected)
    assert_rounds_from(preamp.hadamard(x, preamp.Hadamard(family="QuaRot")), expected)


@pytest.mark.gpu
def test_the_largest_size():
    x = randn(1, 20 * 2**21, device="cuda")
    assert_rounds_from(preamp.hadamard(x), matrices.hadamard(x, x.shape[1]))


@each_dtype
@pytest.mark.parametrize("block", BLOCKS)
def test_blocks_of_a_row(device, dtype, block):
    x = activations(rows_for(11 * block), 11 * block, device=device, dtype=dtype)
    assert_rounds_from(preamp.hadamard(x, block), matrices.hadamard(x, block))


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=short)
@pytest.mark.parametrize("block", [*BLOCKS, 28, 14336, 28 * 2048])
def test_signs_gain_and_inverse(device, dtype, block):
    x = randn(3, max(1280 // block, 2) * block, device=device, dtype=dtype)
    signs = random_signs(block).to(device)
    rotation = preamp.Hadamard(block, signs=signs, gain=0.3)
    assert_rounds_from(preamp.hadamard(x, rotation), matrices.hadamard(x, block, signs, 0.3))
    undone = matrices.hadamard(x, block, signs, 1 / (0.3 * block), transposed=True)
    assert_rounds_from(preamp.hadamard(x, rotation, inverse=True), undone)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("block", [20, 640, 7168, 20 * 4096])
def test_the_gradient_takes_the_transpose(device, block, inverse):
    x, grad = randn(2, 3, 2 * block, device=device)
    signs = random_signs(block)
    rotated = preamp.hadamard(x.requires_grad_(), preamp.Hadamard(block, signs=signs), inverse=inverse)
    assert_rounds_from(
        torch.autograd.grad(rotated, x, grad)[0], matrices.hadamard(grad, block, signs, transposed=not inverse)
    )


@each_dtype
@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_nan_and_inf_stay_in_their_block(device, dtype, block, poison):
    rows = rows_for(11 * block)
    x = randn(rows, 11 * block, device=device, dtype=dtype)
    clean = preamp.hadamard(x, block)
    x[torch.arange(rows), torch.randint(11 * block, (rows,))] = poison
    y = preamp.hadamard(x, block)
    spoiled = ~x.isfinite().unflatten(1, (11, block)).all(-1).repeat_interleave(block, 1)
    assert not y[spoiled].isfinite().any()
    if block in WARP_BLOCKS:
        assert (y[spoiled].abs().nan_to_num(-1, 1) == (1 if poison == torch.inf else -1)).all()
    assert_same_bits(y[~spoiled], clean[~spoiled])


@each_dtype
@pytest.mark.parametrize("block", [*BLOCKS, 65536])
def test_huge_values_overflow_no_partial_sum(device, dtype, block):
    x = (torch.finfo(dtype).max * (torch.rand(rows_for(11 * block), 11 * block) * 2 - 1)).to(device, dtype)
    assert not preamp.hadamard(x, block).isnan().any()
    mean = preamp.hadamard(x, preamp.Hadamard(block, gain=1 / block))
    assert_rounds_from(mean, matrices.hadamard(x, block, gain=1 / block))


@given(data=st.data())
def test_a_block_depends_on_nothing_around_it(device, data):
    block = data.draw(st.sampled_from([12, 56, 96, 320, 1024, 1536, 2880, 7168, 16384, 49152]))
    rotation = preamp.Hadamard(block, signs=random_signs(block))
    inverse = data.draw(st.booleans())
    rows, count = data.draw(st.sampled_from([(1, 1), (5, 3), (2**20 // block, 1), (2**18 // block + 1, 4)]))
    x = randn(rows, count * block, device=device, dtype=data.draw(st.sampled_from(DTYPES)))
    alone = preamp.hadamard(x[-1, -block:].clone(), rotation, inverse=inverse)
    dense = preamp.hadamard(x, rotation, inverse=inverse)
    assert_same_bits(dense[-1, -block:], alone)

    offset, gap = data.draw(st.sampled_from([(0, 8), (1, 0), (0, 3)]))
    strides = data.draw(st.sampled_from([(x.shape[1] + gap, 1), (1, rows)]))
    guarded = Guarded(device)
    out = guarded.tensor(x.shape, x.dtype, offset, gap)
    margin = data.draw(st.sampled_from([0, 0, 3]))
    preamp.hadamard(restride(x, strides, offset), rotation, inverse=inverse, out=out, sm_margin=margin)
    assert_same_bits((out, preamp.hadamard(x, rotation, inverse=inverse, out=x)), (dense, dense))
    guarded.assert_guards_intact()


@pytest.mark.parametrize("shape", [(0, 3072), (2, 0, 65536), (3, 0)], ids=short)
def test_empty_input(device, shape):
    assert preamp.hadamard(randn(*shape, device=device), shape[-1] or 12).shape == shape


def test_slicing_a_block_under_seven_other_axes(device):
    x = randn(*[2] * 7, 2 * 49152, device=device).permute(6, 5, 4, 3, 2, 1, 0, 7)
    assert_same_bits(preamp.hadamard(x, 49152), preamp.hadamard(x.contiguous(), 49152))
