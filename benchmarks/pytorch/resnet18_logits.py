"""Compares the logits that fine_tune saved before tuning with PyTorch's, for the same weights and images."""

import argparse
import sys

import torch
from safetensors.torch import load_file
from workloads import ResNet18


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", help="the file that fine_tune started from")
    parser.add_argument("before", help="before.safetensors in its --out folder")
    args = parser.parse_args()

    model = ResNet18().eval()
    model.load_state_dict(load_file(args.weights))
    saved = load_file(args.before)
    with torch.no_grad():
        expected = model(saved["images"])
    difference = (saved["logits"] - expected).abs().max().item()
    largest = expected.abs().max().item()
    print(f"{len(expected)} images: logits of up to {largest:.1f} differ by at most {difference:.1e}")
    return 0 if difference <= 1e-4 * largest + 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())
