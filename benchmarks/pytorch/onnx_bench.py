"""Times an inference workload in ONNX Runtime, as bench.py does in PyTorch, and prints one line of JSON."""

import argparse
import io
import json
import statistics
import time
import warnings

import torch
from bench import WARM_UP, make_batch
from workloads import WORKLOADS

# isort: split
import onnxruntime  # Last, or it would load the system's C++ library, which may be too old for PyTorch.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[name for name, workload in WORKLOADS.items() if not workload.train])
    parser.add_argument("--seconds", type=float, default=3.0)
    args = parser.parse_args()

    torch.manual_seed(0)
    workload = WORKLOADS[args.workload]
    model = workload.build().eval()
    x, _ = make_batch(model, workload)
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(model, (x,), graph, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.getvalue(), options, providers=["CPUExecutionProvider"])

    feed = {"x": x.numpy()}
    times: list[float] = []
    while len(times) < WARM_UP + 5 or sum(times[WARM_UP:]) < args.seconds:
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    print(json.dumps({"workload": args.workload, "step_ms": round(1e3 * statistics.median(times[WARM_UP:]), 4)}))


if __name__ == "__main__":
    main()
