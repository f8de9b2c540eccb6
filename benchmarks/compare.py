"""Times each workload in PyTorch and in Kiln, in turn, and prints the ratios as a Markdown table."""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from pairs import with_median_ratio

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
LARGE = ["bert", "gpt2", "llama", "vit", "resnet50", "regnet", "convnext", "scan", "autoencoder"]
COLUMNS = ["Workload", "Mode", "PyTorch ms", "Kiln ms", "Ratio", "Spread", "PyTorch MB", "Kiln MB"]
FLOAT32_COLUMNS = ["Of FMA peak", "KILN_KERNELS=onednn", "ONNX Runtime"]
BF16_COLUMNS = ["Against float32", "Activations of float32's", "Against OpenVINO"]


@dataclass(frozen=True)
class Run:
    step_ms: float
    peak_rss_mb: int
    losses: list[float]
    activation_mb: float


def measure(*command: str | Path) -> Run:
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    return Run(report["step_ms"], report.get("peak_rss_mb", 0), report.get("losses", []), report.get("activation_mb", 0))


def run_pytorch(name: str, mode: str, flags: list[str]) -> Run:
    arguments = [SCRIPTS / "bench.py", name] if name in WORKLOADS else [SCRIPTS / "wide.py", name, EXPORTED]
    # Forked by a small shell, or its peak memory would start from this process's.
    return measure("sh", "-c", '"$@"; exit', "sh", sys.executable, *map(str, arguments), f"--mode={mode}", *flags)


def run_onnx(name: str, flags: list[str]) -> Run:
    return measure(sys.executable, SCRIPTS / "onnx_bench.py", name, *flags)


def run_kiln(name: str, flags: list[str], kernels: str = "auto") -> Run:
    workload = name if name in WORKLOADS else f"--program={EXPORTED / name}.pt2"
    return measure("env", "KILN_LOG=warn", f"KILN_KERNELS={kernels}", PROGRAMS / "kiln_bench", workload, *flags)


def fastest_mode(name: str, modes: list[str], flags: list[str]) -> str:
    # torch.compile would compile each new size again, and has no second derivatives.
    if name in WORKLOADS and (WORKLOADS[name].variable or WORKLOADS[name].loss):
        modes = [mode for mode in modes if mode != "compile"] or ["eager"]
    # Without images there is nothing to lay out channels-last.
    if name in wide.WORKLOADS and "eager" in modes and wide.WORKLOADS[name]()[1][0].dim() < 4:
        modes = [mode for mode in modes if mode != "channels_last"]
    if name in wide.WORKLOADS and not (EXPORTED / f"{name}.pt2").exists():
        run_pytorch(name, "eager", ["--seconds=0"])  # Exporting would count towards the peak memory of a timed run.
    return modes[0] if len(modes) == 1 else min(modes, key=lambda mode: run_pytorch(name, mode, flags).step_ms)


def check_losses(name: str, theirs: Run, ours: Run, bf16: bool) -> None:
    tolerances = (2e-2, 0.25) if bf16 else (1e-4, 2e-2)
    for expected, actual, tolerance in zip(theirs.losses, ours.losses, tolerances, strict=False):
        if not abs(actual - expected) <= tolerance * abs(expected):
            raise SystemExit(f"{name}: Kiln's losses are {ours.losses}, but PyTorch's {theirs.losses}")


def other_ratios(name: str, args: argparse.Namespace, flags: list[str], theirs: Run, ours: Run) -> dict[str, float]:
    """Runs what else a pair is compared with, and returns the ratios by their columns."""
    infers = name in WORKLOADS and not WORKLOADS[name].train
    ratios = {}
    if args.bf16:
        plain = run_kiln(name, [flag for flag in flags if flag != "--bf16"])
        ratios["Against float32"] = plain.step_ms / ours.step_ms
        if plain.activation_mb > 0:
            ratios["Activations of float32's"] = ours.activation_mb / plain.activation_mb
        if infers and not args.brief:
            ratios["Against OpenVINO"] = run_onnx(name, flags).step_ms / run_kiln(name, flags).step_ms
    elif not args.brief:
        ratios["KILN_KERNELS=onednn"] = theirs.step_ms / run_kiln(name, flags, "onednn").step_ms
        if infers:
            ratios["ONNX Runtime"] = theirs.step_ms / run_onnx(name, flags).step_ms
    return ratios


def compare(name: str, args: argparse.Namespace, peak_gflops: float) -> dict[str, str]:
    """Returns the cells of the table's row, by their columns."""
    flags = [f"--seconds={args.seconds}", *(["--bf16"] if args.bf16 else [])]
    mode = fastest_mode(name, args.mode or list(MODES), flags)
    runs: list[tuple[Run, Run]] = []
    others: list[dict[str, float]] = []
    for _ in range(args.pairs):
        runs.append((run_pytorch(name, mode, flags), run_kiln(name, flags)))
        check_losses(name, *runs[-1], args.bf16)
        others.append(other_ratios(name, args, flags, *runs[-1]))
    ratios = [theirs.step_ms / ours.step_ms for theirs, ours in runs]
    theirs, ours = with_median_ratio(runs, lambda pair: pair[0].step_ms / pair[1].step_ms)
    return {
        "Workload": name,
        "Mode": mode,
        "PyTorch ms": f"{theirs.step_ms:.4g}",
        "Kiln ms": f"{ours.step_ms:.4g}",
        "Ratio": f"**{theirs.step_ms / ours.step_ms:.2f}**",
        "Spread": f"{min(ratios):.2f} to {max(ratios):.2f}",
        "PyTorch MB": f"{theirs.peak_rss_mb}",
        "Kiln MB": f"{ours.peak_rss_mb}",
        "Of FMA peak": "" if args.bf16 else f"{step_flops(name) / (ours.step_ms * 1e6) / peak_gflops:.0%}",
        **{column: f"{statistics.median(pair[column] for pair in others):.2f}" for column in others[0]},
    }


def main() -> None:
    names = [*WORKLOADS, *wide.WORKLOADS]
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=names, help="all by default, or with --bf16 the large ones")
    parser.add_argument("--pairs", type=int, default=3, help="alternating runs of each side (3)")
    parser.add_argument("--seconds", type=float, default=3.0, help="timed in each run (3)")
    parser.add_argument("--mode", action="append", choices=MODES, help="PyTorch's modes to pick the fastest of (all)")
    parser.add_argument("--bf16", action="store_true", help="run both sides under autocast")
    parser.add_argument("--brief", action="store_true", help="leave out KILN_KERNELS=onednn, ONNX Runtime and OpenVINO")
    args = parser.parse_args()
    if args.pairs < 1:
        parser.error("--pairs must be at least 1")
    columns = COLUMNS + (BF16_COLUMNS[: 2 if args.brief else 3] if args.bf16 else FLOAT32_COLUMNS[: 1 if args.brief else 3])

    def show(cells: list[str]) -> None:
        print("|", " | ".join(cells), "|", flush=True)

    peak_gflops = float(subprocess.run([PROGRAMS / "fma_peak"], check=True, stdout=subprocess.PIPE).stdout)
    cpu = f"{torch.cpu.get_capabilities()['cpu_name']} with {torch.backends.cpu.get_cpu_capability()}"
    print(f"{cpu}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}. FMA peak: {peak_gflops:.0f} GFLOP/s.\n")
    show(columns)
    show(["---" if column in ("Workload", "Mode", "Spread") else "--:" for column in columns])
    for name in args.workloads or ([*LARGE, "resnet18_infer", "dense_gelu_infer"] if args.bf16 else names):
        cells = compare(name, args, peak_gflops)
        show([cells.get(column, "") for column in columns])


if __name__ == "__main__":
    main()
