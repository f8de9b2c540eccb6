"""Runs one call in PyTorch, in float64, and writes it with its results and gradients as a parity case."""

import json
import random
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, randn
from torch.nn.attention import SDPBackend, sdpa_kernel

NAN, INF = float("nan"), float("inf")
RUNNING = ("running_mean", "running_var", "num_batches_tracked", "weight_u")
CONSTANTS = (*RUNNING, "target", "pos_weight", "attn_mask", "key_padding_mask", "src_mask", "src_key_padding_mask")
WEIGHTED_LOSSES = ("nll_loss", "cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits")
# What a name means where it is not the function of torch.nn.functional or, failing that, of torch.
FUNCTIONS: dict[str, Any] = {}


@dataclass
class Case:
    name: str
    op: str
    inputs: dict[str, Tensor]
    attrs: dict[str, Any]
    has_gradients: bool = True


def call(op: str, name: str = "", **arguments: Any) -> Case:
    inputs = {key: value for key, value in arguments.items() if isinstance(value, Tensor)}
    attrs = {key: value for key, value in arguments.items() if key not in inputs and value is not None}
    return Case(name, op, inputs, attrs)


def pick(*options: Any) -> Any:
    return random.choice(options)


def maybe(value: Any) -> Any:
    return pick(None, value)


def run_module(kind: Any, **arguments: Any) -> Tensor:
    """The arguments are those of the constructor and of forward, and the parameters."""
    made, called = ({k: arguments.pop(k) for k in signature(f).parameters if k in arguments} for f in (kind, kind.forward))
    result = torch.func.functional_call(kind(**made), arguments, kwargs=called, strict=True)
    if isinstance(result, Tensor):
        return result
    return result[0] if result[1] is None else torch.cat([part.flatten() for part in result])


def stored(value: Tensor) -> Tensor:
    return value.detach().float() if value.is_floating_point() else value


def evaluate(case: Case, dtype: torch.dtype, given: dict[str, Tensor], second: bool = False) -> dict[str, Tensor]:
    """It draws each grad_output that `given` lacks."""
    inputs = {k: v.detach().to(dtype if v.is_floating_point() else v.dtype, copy=True) for k, v in case.inputs.items()}
    constants = (*CONSTANTS, "weight") if case.op in WEIGHTED_LOSSES else CONSTANTS
    constants = (*constants, "weight_v") if "weight_u" in inputs else constants
    leaves = {k: v.requires_grad_() for k, v in inputs.items() if v.is_floating_point() and k not in constants}
    attrs = {"running_mean": None, "running_var": None} if case.op == "batch_norm" else {}
    function = FUNCTIONS.get(case.op) or getattr(F, case.op, None) or getattr(torch, case.op)
    with sdpa_kernel(SDPBackend.MATH) if second else nullcontext():
        result = function(**{**attrs, **inputs, **case.attrs})
    outputs = {f"output.{i}" if i else "output": y for i, y in enumerate([result] if isinstance(result, Tensor) else result)}
    if case.op.startswith("max_pool") and outputs["output"].isinf().any() and inputs["input"].isfinite().all():
        raise ValueError("a dilated window lies wholly in the padding, where PyTorch's backward writes out of bounds")
    results = outputs | {f"after.{key}": inputs[key] for key in RUNNING if key in inputs}
    tracked = {f"grad_{key}": y for key, y in outputs.items() if y.requires_grad}
    if tracked and case.has_gradients and not case.name.endswith("forward_only"):
        upstream = {key: given[key] if key in given else randn(y.shape) for key, y in tracked.items()}
        upstream = {key: value.to(tracked[key].dtype, copy=True).requires_grad_(second) for key, value in upstream.items()}
        grads = torch.autograd.grad(
            [*tracked.values()], [*leaves.values()], [*upstream.values()], create_graph=second, materialize_grads=True
        )
        if second:
            leaves |= upstream
            total = torch.stack([grad.square().sum() / 2 for grad in grads]).sum()
            seconds = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)
            return {f"second.{key}": stored(value) for key, value in zip(leaves, seconds, strict=True)}
        results |= upstream | {f"grad.{key}": grad for key, grad in zip(leaves, grads, strict=True)}
    return {key: stored(value) for key, value in results.items()}


def close(got: Tensor, want: Tensor, margin: float = 1.0) -> bool:
    if got.shape != want.shape or not want.is_floating_point():
        return torch.equal(got, want)
    finite = want[want.isfinite()]
    scale = finite.abs().max().item() if finite.numel() else 0.0
    return torch.allclose(got, want, rtol=0, atol=margin * (1e-4 * scale + 1e-5), equal_nan=True)


def second_gradients(case: Case, first: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those that PyTorch has, and that its own float32 meets with room to spare."""
    has_first = any(key.startswith("grad.") for key in first)
    if not has_first or not all(x.isfinite().all() for x in (*first.values(), *case.inputs.values())):
        return {}
    try:
        with torch.backends.mkldnn.flags(enabled=False):
            want, single = (evaluate(case, dtype, first, True) for dtype in (torch.float64, torch.float32))
    except RuntimeError:
        return {}
    return {key: value for key, value in want.items() if value.isfinite().all() and close(single[key], value, 0.1)}


def write(case: Case, path: Path) -> bool:
    """Skips a call that PyTorch refuses, or that its own float32 cannot meet with room to spare."""
    try:
        want = evaluate(case, torch.float64, {})
        with torch.backends.mkldnn.flags(enabled=False):
            single = evaluate(case, torch.float32, want)
    except (AssertionError, IndexError, RuntimeError, ValueError):
        return False
    if not all(close(single[key], want[key], margin=0.5) for key in want):
        return False
    tensors = {f"input.{key}": value for key, value in case.inputs.items()} | want | second_gradients(case, want)
    metadata = {"op": case.op, "attrs": json.dumps(case.attrs)}
    save_file({key: value.detach().contiguous().clone() for key, value in tensors.items()}, path, metadata)
    return True


def write_all(cases: Iterator[Case], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    asked, written = set(), []
    for i, case in enumerate(cases):
        asked.add(case.op)
        if write(case, folder / f"{case.op}-{case.name or i}.safetensors"):
            written.append(case.op)
        elif case.name:
            raise SystemExit(f"{case.op}-{case.name}: PyTorch itself does not meet this case")
    missing = ", ".join(sorted(asked - set(written)))
    print(f"{folder.name}: {len(written)} cases" + (f", but none of {missing}" if missing else ""))
