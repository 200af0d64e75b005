"""Hadamard matrices from their definitions, and rotations in float64."""

import functools

import torch

WILLIAMSON = {
    20: "+---- +---- ++--+ +-++-",
    28: "+------ ++----+ +-+--+- +--++--",
    172: "+---++--++++-+-+++-++--++-+++-+-++++--++--- ++-++++++----+-+--++-++-++--+-+----++++++-+ "
    "+++-+-++--+-+-++++-+----+-++++-+-+--++-+-++ ++---++++-+--+--++--------++--+--+-++++---+",
}
PAIR = torch.tensor([[1.0, 1.0], [1.0, -1.0]], dtype=torch.float64)


def sylvester(size):
    return torch.ones(1, 1, dtype=torch.float64) if size == 1 else torch.kron(PAIR, sylvester(size // 2))


def _circulant(first_row):
    return torch.stack([torch.tensor(first_row, dtype=torch.float64).roll(i) for i in range(len(first_row))])


def _conference(prime):
    # Euler's criterion.
    characters = [(pow(-value, prime // 2, prime) + 1) % prime - 1 for value in range(prime)]
    bordered = torch.nn.functional.pad(_circulant(characters), (1, 0, 1, 0), value=1)
    return bordered.fill_diagonal_(0)


def paley_1(order):
    matrix = _conference(order - 1)
    matrix[0] *= -1
    return matrix.fill_diagonal_(1)


def paley_2(order, interleaved=False):
    pairs = [(PAIR, _conference(order // 2 - 1)), (PAIR.new_tensor([[1, -1], [-1, -1]]), torch.eye(order // 2))]
    return sum(torch.kron(*(pair[::-1] if interleaved else pair)) for pair in pairs)


def williamson(order):
    a, b, c, d = (_circulant([int(f"{sign}1") for sign in row]) for row in WILLIAMSON[order].split())
    return torch.cat([torch.cat(row, 1) for row in [(a, b, c, d), (-b, a, -d, c), (-c, d, a, -b), (-d, -c, b, a)]])


@functools.cache
def small_matrix(size):
    """The default family's, for the sizes that the tests use."""
    odd = size // (size & -size)
    if odd == 1:
        return sylvester(1)
    if odd == 3:
        return paley_2(12, interleaved=True)
    build = {5: williamson, 7: williamson, 43: williamson, 9: paley_2, 37: paley_2, 69: paley_2, 231: paley_2}.get(
        odd, paley_1
    )
    return build(4 * odd)


def hadamard(x, block, signs=None, gain=None, *, transposed=False, small=None):
    small = (small_matrix(block) if small is None else small).to(x.device)
    values = x.double().unflatten(-1, (-1, block))
    signs = 1 if signs is None else torch.as_tensor(signs).to(values)
    runs = (values if transposed else values * signs).unflatten(-1, (len(small), -1))
    runs = (small.T if transposed else small) @ runs
    # A Sylvester matrix is the Kronecker product of two smaller ones.
    fast = min(runs.shape[-1], 1024)
    runs = runs.unflatten(-1, (-1, fast))
    values = (sylvester(runs.shape[-2]).to(x.device) @ runs @ sylvester(fast).to(x.device)).flatten(-3)
    return (values * signs if transposed else values).flatten(-2) * (block**-0.5 if gain is None else gain)
