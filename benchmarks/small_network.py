"""Times a small network on one row in libtorch and in Kiln, in turn, and prints the times as a Markdown table."""

import argparse
import subprocess
import sys
from pathlib import Path

from compile_time import COMPILER, ROOT, libtorch_arguments
from pairs import with_median_ratio


def libtorch_program() -> Path:
    source, program = ROOT / "benchmarks/pytorch/small_network.cpp", ROOT / "build/bin/small_network_libtorch"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        arguments = libtorch_arguments(Path(sys.prefix), source)
        subprocess.run([COMPILER, "-std=c++20", "-O2", *arguments, "-Wl,--allow-shlib-undefined", "-o", program], check=True)
    return program


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench-small", description=__doc__)
    parser.add_argument("--pairs", type=int, default=5, help="alternating runs of each side (5)")
    args = parser.parse_args()
    if args.pairs < 1:
        parser.error("--pairs must be at least 1")
    sides = libtorch_program(), ROOT / "build/bin/small_network"
    pairs = [[float(subprocess.check_output([side])) for side in sides] for _ in range(args.pairs)]
    ratios = [theirs / ours for theirs, ours in pairs]
    theirs, ours = with_median_ratio(pairs, lambda pair: pair[0] / pair[1])
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print("| libtorch | Kiln | Ratio | Spread |\n| --: | --: | --: | --- |")
    print(f"| {theirs:.2f} us | {ours:.2f} us | **{theirs / ours:.2f}** | {spread} |")


if __name__ == "__main__":
    main()
