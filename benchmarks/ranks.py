"""Compares ranks of one thread with as many independent processes, and with PyTorch's DistributedDataParallel."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from pairs import with_median_ratio

HERE = Path(__file__).resolve().parent
KILN_BENCH = HERE.parent / "build" / "bin" / "kiln_bench"
MPIRUN = HERE.parent / ".env" / "bin" / "mpirun"
sys.path.insert(0, str(HERE / "pytorch"))

from workloads import WORKLOADS  # noqa: E402

Command = list[str | Path]


def step_ms(*commands: Command) -> float:
    """Runs the commands at once. Their harmonic mean is the time at which they get through a batch together."""
    environment = {**os.environ, "KILN_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for command in commands]
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode != 0 for process in processes):
        sys.exit(f"{commands[0][0]} failed")
    return statistics.harmonic_mean([json.loads(output)["step_ms"] for output in outputs])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench-ranks", description=__doc__)
    parser.add_argument("workload", nargs="?", default="resnet18", choices=list(WORKLOADS))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="alternating runs of each (5)")
    parser.add_argument("--steps", type=int, default=6, help="timed in each run (6)")
    args = parser.parse_args()

    flags = [args.workload, f"--steps={args.steps}"]
    alone: Command = [KILN_BENCH, *flags, f"--batch={WORKLOADS[args.workload].shape[0] // args.ranks}"]
    setups: dict[str, list[Command]] = {
        "Independent processes": [alone] * args.ranks,
        "Kiln's ranks": [[MPIRUN, "-n", str(args.ranks), KILN_BENCH, *flags]],
        "PyTorch's ranks": [[sys.executable, HERE / "pytorch" / "ddp_bench.py", *flags, f"--ranks={args.ranks}"]],
    }
    rounds = [[step_ms(*commands) for commands in setups.values()] for _ in range(args.rounds)]
    shown = with_median_ratio(rounds, lambda times: times[0] / times[1])
    print("| Setup | Step ms | Throughput | Spread |\n| --- | --: | --: | --- |")
    for column, name in enumerate(setups):
        shares = [times[0] / times[column] for times in rounds]
        step = shown[column]
        print(f"| {name} | {step:.4g} | {shown[0] / step:.0%} | {min(shares):.0%} to {max(shares):.0%} |")


if __name__ == "__main__":
    main()
