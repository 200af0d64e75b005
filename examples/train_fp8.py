"""Trains a small transformer on bytes of text, with FP8 NormLinear layers and in bfloat16, and compares the losses."""

import argparse
import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional

import preamp
from examples.corpus import paragraphs

WIDTH, HEADS, LAYERS, SEQUENCE = 256, 4, 4, 128
REPORTS = 10


def norm_linear(outputs: int, format: str) -> nn.Module:
    """Either kind draws the same initial weights."""
    if format == "bfloat16":
        return nn.Sequential(nn.RMSNorm(WIDTH, eps=1e-6), nn.Linear(WIDTH, outputs, bias=False))
    return preamp.nn.NormLinear(WIDTH, outputs, format=format)


class Block(nn.Module):
    def __init__(self, format: str) -> None:
        super().__init__()
        self.qkv, self.attention_out = norm_linear(3 * WIDTH, format), nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_up, self.down = norm_linear(6 * WIDTH, format), nn.Linear(3 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.down(preamp.glu(*self.gate_up(x).chunk(2, -1)))
        return result


class Transformer(nn.Module):
    def __init__(self, format: str) -> None:
        super().__init__()
        self.embedding, self.positions = nn.Embedding(256, WIDTH), nn.Parameter(torch.randn(SEQUENCE, WIDTH))
        self.layers = nn.Sequential(*(Block(format) for _ in range(LAYERS)), norm_linear(256, "bfloat16"))

    def forward(self, text: Tensor) -> Tensor:
        """The loss of predicting each byte from those before it."""
        with torch.autocast(text.device.type, torch.bfloat16, enabled=text.is_cuda):
            logits = self.layers(self.embedding(text[:, :-1]) + self.positions)
        return functional.cross_entropy(logits.float().flatten(0, 1), text[:, 1:].flatten())


def train(format: str, seed: int, steps: int, batch: int, device: str) -> list[float]:
    """The loss on held-out text, after each tenth of the steps."""
    parts = paragraphs()
    held_out, seen = (
        torch.tensor(
            list("\n".join(part for i, part in enumerate(parts) if (i % 20 == 0) == held).encode()), device=device
        )
        for held in (True, False)
    )
    held_out = held_out.unfold(0, SEQUENCE + 1, SEQUENCE)[: 4 * batch]
    windows = seen.unfold(0, SEQUENCE + 1, 1)
    torch.manual_seed(seed)
    model, order = Transformer(format).to(device), torch.randint(len(windows), (steps, batch)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) * 20 / steps, (1 + math.cos(math.pi * step / steps)) / 2)
    )
    losses = []
    for step, starts in enumerate(order, 1):
        model(windows[starts]).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step * REPORTS % steps < REPORTS:
            with torch.no_grad():
                losses.append(model(held_out).item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", default=["fp8_tensor", "fp8_1x128"])
    parser.add_argument("--steps", type=int, default=500, help=f"at least {REPORTS}")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file to write")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    steps = [arguments.steps * (report + 1) // REPORTS for report in range(REPORTS)]
    # A second seed shows how much of a difference is chance.
    runs = {"bfloat16": ("bfloat16", 0), "bfloat16, another seed": ("bfloat16", 1)}
    runs |= {format: (format, 0) for format in arguments.formats}
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU, with float32 in place of bfloat16")
    print("| Step | " + " | ".join(map(str, steps)) + " |\n" + "| --- " * (REPORTS + 1) + "|")
    figure = Figure(figsize=(6, 3.4), layout="tight")
    axes = figure.subplots()
    for label, (format, seed) in runs.items():
        losses = train(format, seed, arguments.steps, arguments.batch, device)
        print(f"| {label} | " + " | ".join(f"{loss:.3f}" for loss in losses) + " |", flush=True)
        axes.plot(steps, losses, label=label, linewidth=1)
    if arguments.chart:
        axes.set(xlabel="Step", ylabel="Held-out loss, nats a byte")
        axes.legend()
        figure.savefig(arguments.chart)


if __name__ == "__main__":
    main()
