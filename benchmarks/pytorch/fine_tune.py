"""Trains an exported model in PyTorch, on the batches that `fine_tune_exported --record` saved."""

import argparse
import time
from itertools import count, takewhile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=Path("runs/exported/model.pt2"))
    parser.add_argument("--batches", type=Path, default=Path("runs/fine_tune_exported"))
    parser.add_argument("--lr", type=float, default=5e-5)
    args = parser.parse_args()
    model = torch.export.load(args.model).module()
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, fused=True)
    paths = list(takewhile(Path.exists, (args.batches / f"batch{step}.safetensors" for step in count(1))))
    seconds = 0.0
    for step, path in enumerate(paths, 1):
        batch = load_file(path)
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch["inputs"]).flatten(0, -2), batch["targets"].flatten())
        loss.backward()
        optimizer.step()
        seconds += time.perf_counter() - start
        print(f"step {step} loss {loss.item():.4f}")
    print(f"{seconds / max(len(paths), 1):.2f} s a step")


if __name__ == "__main__":
    main()
