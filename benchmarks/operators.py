"""Times single operators in PyTorch and in Kiln, in turn, and prints the times as a Markdown table."""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import randint, randn

PROGRAM = Path(__file__).resolve().parent.parent / "build/bin/operator_bench"


def calls() -> dict[str, Callable[[], object]]:
    """Those of operator_bench.cpp."""
    x, y = randn(1024, 1024), randn(1024, 1024)
    flat, weights, mask, bounds = x.flatten(), x.abs(), x > 0, torch.linspace(-3, 3, 256)
    rows, columns = randint(1024, (1024,)), randint(1024, (1024, 1024))
    anywhere, labels = randint(len(flat), flat.shape), randint(1000, (100000,))
    heads, points, sides, large = randn(8, 8, 128, 64), randn(1024, 64), randn(1024, 16, 16), randn(512, 512)
    systems = sides @ sides.mT + torch.eye(16)
    return {
        "sin": lambda: x.sin(),
        "erf": lambda: x.erf(),
        "atan2": lambda: torch.atan2(x, y),
        "remainder": lambda: x % 0.3,
        "logaddexp": lambda: torch.logaddexp(x, y),
        "addcmul": lambda: torch.addcmul(x, x, y, value=2),
        "max(dim)": lambda: x.max(1),
        "prod": lambda: x.prod(0),
        "logsumexp": lambda: x.logsumexp(1),
        "var_mean": lambda: torch.var_mean(x, 0),
        "cumsum": lambda: x.cumsum(1),
        "median": lambda: x.median(1),
        "argsort": lambda: x.argsort(),
        "bucketize": lambda: torch.bucketize(x, bounds),
        "unique": lambda: labels.unique(return_counts=True),
        "x[rows]": lambda: x[rows],
        "x[mask]": lambda: x[mask],
        "nonzero": lambda: mask.nonzero(),
        "scatter_add": lambda: x.scatter_add(1, columns, y),
        "scatter_reduce, 1D": lambda: flat.scatter_reduce(0, anywhere, flat, "amax"),
        "index_add": lambda: x.index_add(0, rows, y),
        "repeat_interleave": lambda: heads.repeat_interleave(4, 1),
        "roll": lambda: heads.roll((3, 3), (1, 2)),
        "einsum": lambda: torch.einsum("bhid,bhjd->bhij", heads, heads),
        "cdist": lambda: torch.cdist(points, points),
        "cosine_similarity": lambda: F.cosine_similarity(x, y),
        "solve, 1024 of 16x16": lambda: torch.linalg.solve(systems, sides),
        "cholesky, 1024 of 16x16": lambda: torch.linalg.cholesky(systems),
        "solve, 512x512": lambda: torch.linalg.solve(large, large),
        "multinomial": lambda: weights.multinomial(1),
    }


def microseconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + 0.3
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e6)
    time.sleep(0.25)  # Until PyTorch's threads have stopped spinning.
    return statistics.median(times)


def main() -> None:
    known = calls()
    parser = argparse.ArgumentParser(prog="./run bench-operators", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {'; '.join(known)}")
    parser.add_argument("--pairs", type=int, default=5, help="alternating runs of each side (5)")
    args = parser.parse_args()
    if args.pairs < 1 or not set(args.names) <= set(known):
        parser.error("--pairs must be at least 1, and each name one that --help lists")
    print("| Call | PyTorch µs | Kiln µs | Ratio | Spread |\n| --- | --: | --: | --: | --- |")
    for name in args.names or known:
        pairs = [(microseconds(known[name]), float(subprocess.check_output([PROGRAM, name]))) for _ in range(args.pairs)]
        ratios = sorted((theirs / ours, theirs, ours) for theirs, ours in pairs)
        ratio, theirs, ours = ratios[len(ratios) // 2]
        spread = f"{ratios[0][0]:.2f} to {ratios[-1][0]:.2f}"
        print(f"| {name} | {theirs:,.0f} | {ours:,.0f} | **{ratio:.2f}** | {spread} |", flush=True)


if __name__ == "__main__":
    main()
