import numpy as np
import pytest
import torch

import preamp
import reference
from helpers import DTYPES, activations, assert_quantizes, assert_same_bits, short


def test_the_reference_generator_has_its_published_answers():
    zeros = [np.uint64(0)] * 4
    assert reference.philox(zeros, [0, 0], 10) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert reference.philox(zeros, [0, 0], 7) == [0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48]


@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", preamp.Format("mxfp4", scale_rounding="floor")], ids=short)
@pytest.mark.parametrize("shape", [(3, 42), (300, 2880)], ids=short)
def test_every_back_end_has_the_reference_bytes(device, dtype, format, shape):
    x = activations(*shape, device=device, dtype=dtype)
    x[1, :32], x[2, 40] = 0, 1 if format == "nvfp4" else torch.nan
    start = [-(2**62) + 5, 2**32 - 1]
    for backend in ["fast", "reference"][: 2 if len(x) < 10 else 1]:
        state = torch.tensor(start, device=device)
        assert_quantizes(preamp.quantize(x, format, random_state=state, backend=backend), x, random_state=start)
        assert state.tolist() == [start[0], start[1] + 1]


def test_it_is_unbiased(device):
    values = torch.linspace(-6, 6, 64, device=device)
    values[::16] = 6
    state = torch.tensor([1, 0], device=device)
    q = preamp.quantize(values.expand(40000, 64), "nvfp4", scale=1.0, random_state=state)
    rounded = q.dequantize()
    # The widest step is 2, so the deviation of a mean is at most 1 / 200.
    assert (rounded.mean(0) - values).abs().max() < 0.02
    assert (rounded - values).abs().max() < 2
    correlation = torch.corrcoef(rounded[:, rounded.std(0) > 0.1].T).fill_diagonal_(0)
    assert correlation.abs().max() < 0.03


@pytest.mark.gpu
def test_it_advances_under_graph_replay():
    x = activations(64, 256, device="cuda")
    state, eager = torch.tensor([[5, 0], [5, 0]], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        q = preamp.rms_norm(x, quantize="nvfp4", columnwise=16, random_state=state)
    for _ in range(3):
        graph.replay()
        expected = preamp.rms_norm(x, quantize="nvfp4", columnwise=16, random_state=eager)
        assert_same_bits((q, q.columnwise), (expected, expected.columnwise))
    assert state.tolist() == [5, 6]
