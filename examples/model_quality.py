"""Converts a small public model to each format, and prints how far its logits are from those in bfloat16."""

import argparse
import copy

import torch
import transformers
from torch import Tensor

import preamp
from examples.corpus import paragraphs

ROTATIONS = {"fp8_tensor": 64, "fp8_row": 64, "fp8_1x128": 64, "int8_row": 64, "mxfp8": 32, "mxfp4": 32, "nvfp4": 16}
SEQUENCE = 256


@torch.no_grad()
def log_probabilities(model: torch.nn.Module, tokens: Tensor) -> Tensor:
    return torch.cat([model(row[None]).logits[0].float().log_softmax(-1) for row in tokens])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--sequences", type=int, default=8, help=f"of {SEQUENCE} tokens")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    original = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16).to(device)
    text = "\n".join(part for part in paragraphs() if len(part) > 300)
    tokenizer, count = transformers.AutoTokenizer.from_pretrained(arguments.model), arguments.sequences * SEQUENCE
    tokens = torch.tensor(tokenizer(text, truncation=True, max_length=count).input_ids, device=device).view(
        -1, SEQUENCE
    )
    expected = log_probabilities(original, tokens)

    def divergence(model: torch.nn.Module) -> str:
        actual = log_probabilities(model, tokens)
        agreement = (actual.argmax(-1) == expected.argmax(-1)).float().mean()
        return f"{(expected.exp() * (expected - actual)).sum(-1).mean():.4f} | {agreement:.1%}"

    print("| Format | KL, nats | Same top token | Rotation | KL, nats | Same top token |\n" + "| --- " * 6 + "|")
    print(f"| float32, not converted | {divergence(copy.deepcopy(original).float())} | | | |")
    for format, block in ROTATIONS.items():
        plain, rotated = copy.deepcopy(original), copy.deepcopy(original)
        preamp.nn.convert(plain, format)
        report = preamp.nn.convert(rotated, format, rotate=block)
        print(f"| {format} | {divergence(plain)} | {block} | {divergence(rotated)} |", flush=True)
    print(f"\n{report}")


if __name__ == "__main__":
    main()
