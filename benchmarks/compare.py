"""Times each workload in PyTorch and in Kiln, in turn, and prints the ratios as a Markdown table."""

import argparse
import json
import math
import statistics
import subprocess
import sys
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE.parent / "build" / "bin"
sys.path.insert(0, str(HERE / "pytorch"))

import torch  # noqa: E402
from bench import MODES, VARIABLE_STEPS  # noqa: E402
from torch import Tensor, nn  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402
from workloads import WORKLOADS, variable_size  # noqa: E402


@dataclass(frozen=True)
class Run:
    step_ms: float
    peak_rss_mb: int


def measure(*command: str | Path) -> Run:
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    return Run(report["step_ms"], report.get("peak_rss_mb", 0))


def run_pytorch(name: str, mode: str, seconds: float) -> Run:
    # Forked by a small shell, or its peak memory would start from this process's.
    script = HERE / "pytorch" / "bench.py"
    return measure("sh", "-c", '"$@"; exit', "sh", sys.executable, script, name, f"--mode={mode}", f"--seconds={seconds}")


def run_onnx(name: str, seconds: float) -> Run:
    return measure(sys.executable, HERE / "pytorch" / "onnx_bench.py", name, f"--seconds={seconds}")


def run_kiln(name: str, seconds: float, kernels: str = "auto") -> Run:
    return measure("env", f"KILN_KERNELS={kernels}", PROGRAMS / "kiln_bench", name, f"--seconds={seconds}")


def step_flops(name: str) -> float:
    """Those of the convolutions and linear layers, done directly. For varying sizes, at the median size."""
    workload = WORKLOADS[name]
    shape = workload.shape
    if workload.loss:
        # As a plain function, since the counter's tracking of modules fails inside autograd.grad.
        layers = [layer.forward for layer in workload.build().children()]
        network: Any = partial(reduce, lambda y, layer: layer(y), layers)
        with FlopCounterMode(display=False) as counter:
            workload.loss(network, torch.rand(shape), torch.rand(workload.target)).backward()
        return float(counter.get_total_flops())
    if workload.variable:
        sizes = sorted((variable_size(step) for step in range(VARIABLE_STEPS)), key=math.prod)
        shape = (*shape[:2], *sizes[len(sizes) // 2])
    counts: list[float] = []

    def count(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        side = inputs[0] if isinstance(layer, nn.ConvTranspose2d) else output
        passes = 2 + inputs[0].requires_grad if workload.train else 1
        counts.append(2 * passes * side.numel() * layer.weight[0].numel())

    with torch.device("meta"):
        model = workload.build()
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                layer.register_forward_hook(count)
        model(torch.empty(shape))
    return sum(counts)


def compare(name: str, modes: list[str], pairs: int, seconds: float, peak_gflops: float) -> tuple[str, float]:
    """Returns the table's row, and the ratio."""
    # torch.compile would compile each new size again, and has no second derivatives.
    modes = [mode for mode in modes if mode != "compile" or not (WORKLOADS[name].variable or WORKLOADS[name].loss)]
    mode = modes[0] if len(modes) == 1 else min(modes, key=lambda mode: run_pytorch(name, mode, seconds).step_ms)
    runs: list[tuple[Run, Run]] = []
    onednn_ratios: list[float] = []
    onnx_ratios: list[float] = []
    for _ in range(pairs):
        runs.append((run_pytorch(name, mode, seconds), run_kiln(name, seconds)))
        onednn_ratios.append(runs[-1][0].step_ms / run_kiln(name, seconds, "onednn").step_ms)
        if not WORKLOADS[name].train:
            onnx_ratios.append(runs[-1][0].step_ms / run_onnx(name, seconds).step_ms)
    ratios = [theirs.step_ms / ours.step_ms for theirs, ours in runs]
    their_ms, our_ms = (statistics.median(pair[side].step_ms for pair in runs) for side in (0, 1))
    their_mb, our_mb = (statistics.median(pair[side].peak_rss_mb for pair in runs) for side in (0, 1))
    share = step_flops(name) / (our_ms * 1e6) / peak_gflops
    onnx = f"{statistics.median(onnx_ratios):.2f}" if onnx_ratios else ""
    return (
        f"| {name} | {mode} | {their_ms:.4g} | {our_ms:.4g} | **{statistics.median(ratios):.2f}** "
        f"| {min(ratios):.2f} to {max(ratios):.2f} | {their_mb:.0f} | {our_mb:.0f} | {share:.0%} "
        f"| {statistics.median(onednn_ratios):.2f} | {onnx} |"
    ), statistics.median(ratios)


def chart(ratios: dict[str, float]) -> str:
    """Bars of text, which look the same in a terminal and in Markdown."""
    bars = {"PyTorch": 1.0, **ratios}
    return "\n".join(f"{name:<17}{'█' * round(12 * ratio)} {ratio:.2f}" for name, ratio in bars.items())


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=list(WORKLOADS), help="all of them by default")
    parser.add_argument("--pairs", type=int, default=3, help="alternating runs of each side (3)")
    parser.add_argument("--seconds", type=float, default=3.0, help="timed in each run (3)")
    parser.add_argument("--mode", action="append", choices=MODES, help="PyTorch's modes to pick the fastest of (all)")
    args = parser.parse_args()
    if args.pairs < 1:
        parser.error("--pairs must be at least 1")

    peak_gflops = float(subprocess.run([PROGRAMS / "fma_peak"], check=True, stdout=subprocess.PIPE).stdout)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads. FMA peak: {peak_gflops:.0f} GFLOP/s.\n")
    print(
        "| Workload | Mode | PyTorch ms | Kiln ms | Ratio | Spread | PyTorch MB | Kiln MB | Of FMA peak "
        "| KILN_KERNELS=onednn | ONNX Runtime |"
    )
    print("| --- | --- | --: | --: | --: | --- | --: | --: | --: | --: | --: |", flush=True)
    ratios: dict[str, float] = {}
    for name in args.workloads or WORKLOADS:
        row, ratios[name] = compare(name, args.mode or list(MODES), args.pairs, args.seconds, peak_gflops)
        print(row, flush=True)
    print(f"\n```text\n{chart(ratios)}\n```")


if __name__ == "__main__":
    main()
