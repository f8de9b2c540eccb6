"""Times an inference workload in ONNX Runtime or OpenVINO, as bench.py does in PyTorch, and prints one line of JSON."""

import argparse
import io
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable

import torch
from bench import WARM_UP, make_batch
from workloads import WORKLOADS

# The runtimes are imported last, or they would load the system's C++ library, which may be too old for PyTorch.


def onnx_runtime(graph: bytes, x: torch.Tensor) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    feed = {"x": x.numpy()}
    return lambda: session.run(None, feed)


def openvino_bf16(graph: bytes, x: torch.Tensor) -> Callable[[], object]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Or importing OpenVINO would report its use.
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "bf16", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    request = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request()
    feed = {"x": x.numpy()}
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[name for name, workload in WORKLOADS.items() if not workload.train])
    parser.add_argument("--bf16", action="store_true", help="OpenVINO in bfloat16, in place of ONNX Runtime in float32")
    parser.add_argument("--seconds", type=float, default=3.0)
    args = parser.parse_args()

    torch.manual_seed(0)
    workload = WORKLOADS[args.workload]
    model = workload.build().eval()
    x, _ = make_batch(model, workload)
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(model, (x,), graph, input_names=["x"], dynamo=False)
    infer = (openvino_bf16 if args.bf16 else onnx_runtime)(graph.getvalue(), x)

    times: list[float] = []
    while len(times) < WARM_UP + 5 or sum(times[WARM_UP:]) < args.seconds:
        start = time.perf_counter()
        infer()
        times.append(time.perf_counter() - start)
    print(json.dumps({"workload": args.workload, "step_ms": round(1e3 * statistics.median(times[WARM_UP:]), 4)}))


if __name__ == "__main__":
    main()
