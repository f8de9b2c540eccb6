"""Counts the floating-point operations in a step's matrix products and convolutions, as if each were done directly."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
import wide
from bench import VARIABLE_STEPS
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS, variable_size


def convolution_backward(dy: Sequence[int], x: Sequence[int], weight: Sequence[int], *options: Any, **_: Any) -> int:
    """PyTorch's own formula counts the weight gradient of each group as if it had all channels."""
    transposed, wanted = options[4], options[7]
    return 2 * int(sum(wanted[:2])) * math.prod(x if transposed else dy) * math.prod(weight[1:])


def count(step: Callable[[], Tensor]) -> float:
    formulas = {torch.ops.aten.convolution_backward: convolution_backward}
    # The fused kernels of attention and of the recurrent layers would go uncounted.
    with (sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
          FlopCounterMode(display=False, custom_mapping=formulas) as counter):
        result = step()
        if result.requires_grad:
            result.sum().backward()
    return float(counter.get_total_flops())


def step_flops(name: str) -> float:
    """For varying sizes, at the median size."""
    if name in wide.WORKLOADS:
        model, batch = wide.WORKLOADS[name]()
        return count(lambda: model(*batch))
    workload = WORKLOADS[name]
    shape, loss = workload.shape, workload.loss
    if loss:
        # As a plain function, since the counter's tracking of modules fails inside autograd.grad.
        layers = [layer.forward for layer in workload.build().children()]
        network: Any = partial(reduce, lambda y, layer: layer(y), layers)
        return count(lambda: loss(network, torch.rand(shape), torch.rand(workload.target)))
    if workload.variable:
        sizes = sorted((variable_size(step) for step in range(VARIABLE_STEPS)), key=math.prod)
        shape = (*shape[:2], *sizes[len(sizes) // 2])
    with torch.device("meta"):
        return count(lambda: workload.build().requires_grad_(workload.train)(torch.empty(shape)))
