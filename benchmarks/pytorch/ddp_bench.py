"""Times a workload under DistributedDataParallel on Gloo, with one thread for each rank, and prints one line of JSON."""

import argparse
import json
import statistics
import tempfile
import time

import torch
import torch.distributed as dist
from bench import WARM_UP, keep_freed_memory, make_batch, make_step
from workloads import WORKLOADS


def run_rank(rank: int, args: argparse.Namespace, folder: str) -> None:
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=args.ranks)
    workload = WORKLOADS[args.workload]
    layout = torch.channels_last if len(workload.shape) == 4 else torch.contiguous_format
    model = workload.build().to(memory_format=layout)
    x, target = (whole.chunk(args.ranks)[rank] for whole in make_batch(model, workload))
    x = x.to(memory_format=layout)
    # PyTorch cannot synchronize batch norm on CPUs, so it communicates less than Kiln does.
    step = make_step(torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True), workload)
    times: list[float] = []
    for _ in range(WARM_UP + args.steps):
        start = time.perf_counter()
        step(x, target)
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(json.dumps({"workload": args.workload, "step_ms": round(1e3 * statistics.median(times[WARM_UP:]), 4)}))
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[name for name, workload in WORKLOADS.items() if workload.train])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=6)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (args, folder), nprocs=args.ranks)


if __name__ == "__main__":
    main()
