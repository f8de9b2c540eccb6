"""Runs a test program that exports models, and checks each file with onnx.checker and ONNX Runtime.

The program writes NAME.onnx, and for each call NAME.K.safetensors with Kiln's inputs and outputs. See onnx_cases.h.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import TestCase

import numpy as np
import onnx
import onnxruntime
from safetensors import safe_open


def compare(actual, expected):
    """By the rule of the parity cases."""
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return 0.0
    finite = np.isfinite(expected)
    tolerance = 1e-4 * np.abs(expected[finite]).max(initial=0) + 1e-5
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
    return np.abs(actual[finite] - expected[finite]).max(initial=0) / tolerance


def check(path):
    """Returns the largest error, as a share of the tolerance."""
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    initializers = {tensor.name for tensor in onnx.load(path).graph.initializer}
    calls = sorted(path.parent.glob(f"{path.stem}.*.safetensors"))
    assert calls, "there is no call to compare"
    worst = 0.0
    for call in calls:
        with safe_open(call, "numpy") as file:
            expected = file.metadata() or {}
            for kind, ports in ("inputs", session.get_inputs()), ("outputs", session.get_outputs()):
                described = " ".join(f"{port.name}{port.shape}".replace("'", "") for port in ports)
                assert described == expected.get(kind, described), f"the {kind} are {described}"
            missing = set(expected.get("initializers", "").split()) - initializers
            assert not missing, f"it lacks the initializers {missing}"
            feed = {port.name: file.get_tensor(f"input.{i}") for i, port in enumerate(session.get_inputs())}
            if "fails" in expected:
                with TestCase().assertRaisesRegex(Exception, expected["fails"]):
                    session.run(None, feed)
                continue
            outputs = session.run(None, feed)
            assert len(feed) + len(outputs) == len(file.keys()), f"it has {len(feed)} inputs and {len(outputs)} outputs"
            for i, output in enumerate(outputs):
                worst = max(worst, compare(output, file.get_tensor(f"output.{i}")))
    return worst


def main():
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as folder:
        status = subprocess.run(sys.argv[1:], env={**os.environ, "KILN_ONNX_CASES": folder}, check=False).returncode
        files = sorted(Path(folder).glob("*.onnx"))
        errors = {}
        for path in files:
            try:
                errors[path.stem] = check(path)
            except Exception as failure:
                print(f"FAILED {path.stem}: {failure}", flush=True)
    if errors:
        worst = max(errors, key=errors.get)
        print(f"The largest error is {errors[worst]:.2f} of the tolerance, in {worst}")
    print(f"ONNX Runtime {onnxruntime.__version__}: {len(errors)} passed, {len(files) - len(errors)} failed")
    return status != 0 or not files or len(errors) < len(files)


if __name__ == "__main__":
    sys.exit(main())
