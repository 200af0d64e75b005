"""Takes GPT-2's activations through add, norm, rotation and each format, and prints error and speed."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

import preamp

MODEL = "openai-community/gpt2"
LAYER = 5
ROTATIONS = {
    "fp8_tensor": 128,
    "fp8_row": 128,
    "fp8_1x128": 128,
    "int8_row": 128,
    "mxfp8": 32,
    "mxfp4": 32,
    "nvfp4": 16,
}
TEXT = (
    "Between two matrix products, a transformer adds a residual, normalizes the sum and rounds it to a few bits. "
    "A handful of channels carry values far larger than the rest, and a scale that fits them leaves little precision "
    "for their neighbours. A rotation spreads each outlier over a whole block. Whether that helps depends on the "
    "format: integers gain the most, while floating-point formats already keep small values apart from large ones."
)


class Activations(NamedTuple):
    """The inputs of one residual add and the LayerNorm after it."""

    x: Tensor
    residual: Tensor
    weight: Tensor
    bias: Tensor


def from_model() -> Activations:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(MODEL)
    block = model.h[LAYER]
    seen: dict[str, Tensor] = {}
    block.attn.register_forward_hook(lambda _, __, output: seen.update(x=output[0][0]))
    block.ln_1.register_forward_pre_hook(lambda _, inputs: seen.update(residual=inputs[0][0]))
    model(**tokens)
    return Activations(seen["x"], seen["residual"], block.ln_2.weight, block.ln_2.bias)


def synthetic() -> Activations:
    torch.manual_seed(0)
    residual = torch.randn(128, 768)
    residual[:, torch.randperm(768)[:6]] *= 30
    return Activations(torch.randn(128, 768), residual, torch.ones(768), torch.zeros(768))


def microseconds(call: Callable[[], object], device: str) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        for _ in range(10):
            call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e5)
    return statistics.median(times)


def fused(inputs: Activations, **options: Any) -> Any:
    return preamp.layer_norm(inputs.x, inputs.weight, inputs.bias, residual=inputs.residual, **options)[0]


def in_pytorch(inputs: Activations) -> Tensor:
    return torch.nn.functional.layer_norm(inputs.x + inputs.residual, inputs.weight.shape, inputs.weight, inputs.bias)


@torch.no_grad()
def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        sample, source = from_model(), f"{MODEL}, after the attention of layer {LAYER}"
    except OSError:
        sample, source = synthetic(), f"synthetic, with outliers, as {MODEL} could not be loaded"
    sample = Activations(*(tensor.to(device, torch.bfloat16) for tensor in sample))
    exact = in_pytorch(Activations(*(tensor.double() for tensor in sample)))
    rows = torch.arange(65536 if device == "cuda" else 4096) % len(sample.x)
    batch = sample._replace(x=sample.x[rows], residual=sample.residual[rows])

    print(f"Activations: {source}")
    print(f"Device: {torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}")
    print(f"Error is relative to float64. Time is of add + LayerNorm + rotation + format on {list(batch.x.shape)}.\n")
    print(f"{'format':12}{'error':>8}{'µs':>8}{'rotation':>12}{'error':>8}{'µs':>8}")
    for format, block in ROTATIONS.items():
        cells = []
        for rotate in (None, block):
            values = fused(sample, rotate=rotate, quantize=format).dequantize()
            if rotate:
                values = preamp.hadamard(values, rotate, inverse=True)
            elapsed = microseconds(functools.partial(fused, batch, rotate=rotate, quantize=format), device)
            cells.append(f"{(values - exact).norm() / exact.norm():8.2%}{elapsed:8.0f}")
        print(f"{format:12}{cells[0]}{block:12}{cells[1]}")
    print(f"\nPyTorch's add + LayerNorm alone: {microseconds(lambda: in_pytorch(batch), device):.0f} µs")


if __name__ == "__main__":
    main()
