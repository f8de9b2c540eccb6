"""Compiles and links the quickstart and its libtorch twin, in turn, and prints the times as a Markdown table."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pairs import with_median_ratio

ROOT = Path(__file__).resolve().parent.parent
COMPILER = os.environ.get("CXX", "c++")


def linking(folder: Path, *libraries: str) -> list[str]:
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", *(f"-l{name}" for name in libraries)]


def kiln_arguments() -> list[str]:
    includes = [f"-I{folder}" for folder in ROOT.glob("*/include")]
    return [str(ROOT / "examples/quickstart/quickstart.cpp"), *includes, *linking(ROOT / "build/lib", "kiln")]


def libtorch_arguments(prefix: Path, source: Path = ROOT / "benchmarks/pytorch/quickstart.cpp") -> list[str]:
    includes = [f"-isystem{prefix / folder}" for folder in ("include", "include/torch/csrc/api/include")]
    return [str(source), *includes, *linking(prefix / "lib", "torch_cpu", "c10")]


def seconds_to_build(arguments: list[str], level: str) -> float:
    """Also runs the program, because a twin that does not train is no twin."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "quickstart")
        # The libraries' own dependencies are found when the program starts.
        command = [COMPILER, "-std=c++20", f"-O{level}", *arguments, "-Wl,--allow-shlib-undefined", "-o", str(program)]
        start = time.perf_counter()
        subprocess.run(command, check=True)
        seconds = time.perf_counter() - start
        losses = [float(line.split()[1]) for line in subprocess.check_output([program], text=True).splitlines()]
    if not losses[-1] < losses[0] / 2:
        sys.exit(f"the loss of {arguments[0]} must fall by more than half, but is {losses}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run compile-time", description=__doc__)
    parser.add_argument("--pairs", type=int, default=3, help="alternating builds of each side (3)")
    parser.add_argument("-O", dest="level", choices="0123", default="2", help="the optimization level of both (2)")
    parser.add_argument("--libtorch", type=Path, default=sys.prefix, help="its prefix (this Python's environment)")
    args = parser.parse_args()
    if args.pairs < 1:
        parser.error("--pairs must be at least 1")
    if not (args.libtorch / "include/torch").is_dir():
        parser.error(f"{args.libtorch} holds no include/torch; name libtorch's folder with --libtorch")

    sides = libtorch_arguments(args.libtorch.resolve()), kiln_arguments()
    pairs = [[seconds_to_build(side, args.level) for side in sides] for _ in range(args.pairs)]
    theirs, ours = with_median_ratio(pairs, lambda pair: pair[0] / pair[1])
    print(subprocess.check_output([COMPILER, "--version"], text=True).splitlines()[0], f"with -O{args.level}\n")
    print("| libtorch | Kiln | Ratio |\n| --: | --: | --: |")
    print(f"| {theirs:.1f} s | {ours:.2f} s | **{theirs / ours:.1f}** |")


if __name__ == "__main__":
    main()
