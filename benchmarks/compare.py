"""Times each workload in PyTorch and in Kiln, in turn, and prints the ratios as a Markdown table."""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE.parent / "build" / "bin"
SCRIPTS = HERE / "pytorch"
sys.path.insert(0, str(SCRIPTS))

import torch  # noqa: E402
import wide  # noqa: E402
from bench import MODES  # noqa: E402
from flops import step_flops  # noqa: E402
from workloads import WORKLOADS  # noqa: E402

EXPORTED = PROGRAMS.parent / "wide"
COLUMNS = ["Workload", "Mode", "PyTorch ms", "Kiln ms", "Ratio", "Spread", "PyTorch MB", "Kiln MB", "Of FMA peak",
           "KILN_KERNELS=onednn", "ONNX Runtime"]


@dataclass(frozen=True)
class Run:
    step_ms: float
    peak_rss_mb: int
    losses: list[float]


def measure(*command: str | Path) -> Run:
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    return Run(report["step_ms"], report.get("peak_rss_mb", 0), report.get("losses", []))


def run_pytorch(name: str, mode: str, seconds: float) -> Run:
    arguments = [SCRIPTS / "bench.py", name] if name in WORKLOADS else [SCRIPTS / "wide.py", name, EXPORTED]
    # Forked by a small shell, or its peak memory would start from this process's.
    command = [sys.executable, *map(str, arguments), f"--mode={mode}", f"--seconds={seconds}"]
    return measure("sh", "-c", '"$@"; exit', "sh", *command)


def run_onnx(name: str, seconds: float) -> Run:
    return measure(sys.executable, SCRIPTS / "onnx_bench.py", name, f"--seconds={seconds}")


def run_kiln(name: str, seconds: float, kernels: str = "auto") -> Run:
    workload = name if name in WORKLOADS else f"--program={EXPORTED / name}.pt2"
    return measure("env", f"KILN_KERNELS={kernels}", PROGRAMS / "kiln_bench", workload, f"--seconds={seconds}")


def fastest_mode(name: str, modes: list[str], seconds: float) -> str:
    # torch.compile would compile each new size again, and has no second derivatives.
    if name in WORKLOADS and (WORKLOADS[name].variable or WORKLOADS[name].loss):
        modes = [mode for mode in modes if mode != "compile"] or ["eager"]
    # Without images there is nothing to lay out channels-last.
    if name in wide.WORKLOADS and "eager" in modes and wide.WORKLOADS[name]()[1][0].dim() < 4:
        modes = [mode for mode in modes if mode != "channels_last"]
    if name in wide.WORKLOADS and not (EXPORTED / f"{name}.pt2").exists():
        run_pytorch(name, "eager", 0)  # Exporting would count towards the peak memory of a timed run.
    return modes[0] if len(modes) == 1 else min(modes, key=lambda mode: run_pytorch(name, mode, seconds).step_ms)


def check_losses(name: str, theirs: Run, ours: Run) -> None:
    for expected, actual, tolerance in zip(theirs.losses, ours.losses, (1e-4, 2e-2), strict=False):
        if not abs(actual - expected) <= tolerance * abs(expected):
            raise SystemExit(f"{name}: Kiln's losses are {ours.losses}, but PyTorch's {theirs.losses}")


def compare(name: str, args: argparse.Namespace, peak_gflops: float) -> list[str]:
    """Returns the cells of the table's row."""
    mode = fastest_mode(name, args.mode or list(MODES), args.seconds)
    runs: list[tuple[Run, Run]] = []
    others: tuple[list[float], list[float]] = [], []
    for _ in range(args.pairs):
        theirs = run_pytorch(name, mode, args.seconds)
        runs.append((theirs, run_kiln(name, args.seconds)))
        check_losses(name, *runs[-1])
        if not args.brief:
            others[0].append(theirs.step_ms / run_kiln(name, args.seconds, "onednn").step_ms)
        if not args.brief and name in WORKLOADS and not WORKLOADS[name].train:
            others[1].append(theirs.step_ms / run_onnx(name, args.seconds).step_ms)
    runs.sort(key=lambda pair: pair[0].step_ms / pair[1].step_ms)
    ratios = [theirs.step_ms / ours.step_ms for theirs, ours in runs]
    # Both times are from the pair with the median ratio, since only runs that follow each other compare.
    theirs, ours = runs[(len(runs) - 1) // 2]
    return [
        name,
        mode,
        f"{theirs.step_ms:.4g}",
        f"{ours.step_ms:.4g}",
        f"**{theirs.step_ms / ours.step_ms:.2f}**",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{theirs.peak_rss_mb}",
        f"{ours.peak_rss_mb}",
        f"{step_flops(name) / (ours.step_ms * 1e6) / peak_gflops:.0%}",
        *(f"{statistics.median(other):.2f}" if other else "" for other in others),
    ]


def main() -> None:
    names = [*WORKLOADS, *wide.WORKLOADS]
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=names, help="all of them by default")
    parser.add_argument("--pairs", type=int, default=3, help="alternating runs of each side (3)")
    parser.add_argument("--seconds", type=float, default=3.0, help="timed in each run (3)")
    parser.add_argument("--mode", action="append", choices=MODES, help="PyTorch's modes to pick the fastest of (all)")
    parser.add_argument("--brief", action="store_true", help="leave out KILN_KERNELS=onednn and ONNX Runtime")
    args = parser.parse_args()
    if args.pairs < 1:
        parser.error("--pairs must be at least 1")

    def show(cells: list[str]) -> None:
        print("|", " | ".join(cells[:-2] if args.brief else cells), "|", flush=True)

    peak_gflops = float(subprocess.run([PROGRAMS / "fma_peak"], check=True, stdout=subprocess.PIPE).stdout)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads. FMA peak: {peak_gflops:.0f} GFLOP/s.\n")
    show(COLUMNS)
    show(["---" if column in ("Workload", "Mode", "Spread") else "--:" for column in COLUMNS])
    for name in args.workloads or names:
        show(compare(name, args, peak_gflops))


if __name__ == "__main__":
    main()
