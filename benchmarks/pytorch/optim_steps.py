"""Writes what PyTorch's optimizers, schedules and gradient clipping give over 20 steps, in float64.

tests/train/pytorch_steps_test.cpp makes the same calls under the same names, and reads the file from beside itself.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from safetensors.torch import save_file
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import LBFGS, SGD, Adam, AdamW, Optimizer, RMSprop
from torch.optim import lr_scheduler as schedules

STEPS = 20

OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "sgd": SGD,
    "sgd_momentum": partial(SGD, lr=0.02, momentum=0.9, dampening=0.3),
    "sgd_nesterov": partial(SGD, lr=0.02, momentum=0.8, weight_decay=0.1, nesterov=True),
    "sgd_maximize": partial(SGD, lr=0.02, momentum=0.5, dampening=0.1, weight_decay=0.05, maximize=True),
    "adam": Adam,
    "adam_decay": partial(Adam, lr=0.02, betas=(0.5, 0.9), eps=0.01, weight_decay=0.1, maximize=True),
    "adam_amsgrad": partial(Adam, lr=0.02, betas=(0.8, 0.5), amsgrad=True),
    "adamw": AdamW,
    "adamw_options": partial(AdamW, lr=0.02, betas=(0.7, 0.6), eps=0.01, weight_decay=0.3, amsgrad=True, maximize=True),
    "rmsprop": RMSprop,
    "rmsprop_momentum": partial(RMSprop, alpha=0.9, weight_decay=0.1, momentum=0.5, maximize=True),
    "rmsprop_centered": partial(RMSprop, alpha=0.8, eps=0.01, centered=True),
    "rmsprop_both": partial(RMSprop, alpha=0.9, momentum=0.7, centered=True),
}

CLIPS: dict[str, Callable[[list[torch.Tensor]], Any]] = {
    "clip_norm": partial(clip_grad_norm_, max_norm=5.6),
    "clip_norm_1": partial(clip_grad_norm_, max_norm=20, norm_type=1),
    "clip_norm_3": partial(clip_grad_norm_, max_norm=2, norm_type=3),
    "clip_norm_inf": partial(clip_grad_norm_, max_norm=1, norm_type=math.inf),
    "clip_value": partial(clip_grad_value_, clip_value=0.7),
}

SCHEDULES: dict[str, Callable[[Optimizer], Any]] = {
    "step": lambda o: schedules.StepLR(o, 6),
    "multi_step": lambda o: schedules.MultiStepLR(o, [0, 9, 4, 9], gamma=0.5),
    "exponential": lambda o: schedules.ExponentialLR(o, 0.9),
    "linear": schedules.LinearLR,
    "linear_down": lambda o: schedules.LinearLR(o, start_factor=1, end_factor=0, total_iters=15),
    "cosine": lambda o: schedules.CosineAnnealingLR(o, 20),
    "cosine_again": lambda o: schedules.CosineAnnealingLR(o, 6, eta_min=0.01),
    "restarts": lambda o: schedules.CosineAnnealingWarmRestarts(o, 7),
    "restarts_longer": lambda o: schedules.CosineAnnealingWarmRestarts(o, 2, T_mult=3, eta_min=0.01),
    "lambda": lambda o: schedules.LambdaLR(o, lambda step: 1 / (step + 2)),
    "warm_up": lambda o: schedules.SequentialLR(
        o,
        [schedules.LinearLR(o, 0.1, total_iters=8), schedules.CosineAnnealingLR(o, 10), schedules.StepLR(o, 2)],
        [5, 15],
    ),
    "chained": lambda o: schedules.ChainedScheduler([schedules.LinearLR(o), schedules.CosineAnnealingLR(o, 20)]),
    "one_cycle": lambda o: schedules.OneCycleLR(o, 0.05, 20),
    "one_cycle_linear": lambda o: schedules.OneCycleLR(
        o, [0.05, 0.2], 20, pct_start=0.5, anneal_strategy="linear", div_factor=10, final_div_factor=100
    ),
    "one_cycle_three": lambda o: schedules.OneCycleLR(
        o, 0.05, 20, pct_start=0.25, base_momentum=0.5, max_momentum=0.7, three_phase=True
    ),
    "after_cycle": lambda o: schedules.SequentialLR(
        o,
        [schedules.OneCycleLR(o, [0.05, 0.2], 10), schedules.ExponentialLR(o, 0.5), schedules.LambdaLR(o, math.sqrt)],
        [6, 14],
    ),
    "around_cycle": lambda o: schedules.SequentialLR(
        o,
        [schedules.LinearLR(o), schedules.StepLR(o, 2), schedules.OneCycleLR(o, 0.05, 9), schedules.LinearLR(o)],
        [3, 6, 15],
    ),
    "nested": lambda o: schedules.SequentialLR(
        o,
        [
            # An inner sequence counts from 1 here, so this is Kiln's milestone 3.
            schedules.SequentialLR(o, [schedules.LinearLR(o), schedules.CosineAnnealingWarmRestarts(o, 4)], [4]),
            schedules.OneCycleLR(o, 0.05, 8),
        ],
        [13],
    ),
    "plateau": lambda o: schedules.ReduceLROnPlateau(o),
    "plateau_rel": lambda o: schedules.ReduceLROnPlateau(o, factor=0.5, patience=1, threshold=0.2, cooldown=2, min_lr=0.02),
    "plateau_abs": lambda o: schedules.ReduceLROnPlateau(
        o, mode="max", patience=2, threshold=0.05, threshold_mode="abs", eps=1e-3
    ),
}


def descend(make: Callable[..., Optimizer], clip: Callable[[list[torch.Tensor]], Any] | None = None) -> torch.Tensor:
    """Two groups. Each step adds up two backward passes, and every third leaves the second parameter out."""
    params = [(torch.arange(size) * 0.3 - 2).requires_grad_() for size in (19, 3)]
    optimizer = make(params[:1])
    optimizer.add_param_group({"params": params[1:], "lr": 0.005})
    for step in range(STEPS):
        optimizer.zero_grad()
        for phase in (step, step + 0.5):
            for param in params[: 1 if step % 3 == 0 else 2]:
                (param * torch.sin(3 * param.detach() + phase)).sum().backward()
        if clip:
            clip(params)
        optimizer.step()
    return torch.cat(params).detach()


def minimize(**options: Any) -> torch.Tensor:
    """Where six steps of L-BFGS lead on Rosenbrock's function, and how often they call it."""
    x = (torch.arange(6) * 0.4 - 1.2).requires_grad_()
    optimizer = LBFGS([x], **options)
    calls = 0

    def closure() -> torch.Tensor:
        nonlocal calls
        calls += 1
        optimizer.zero_grad()
        loss = (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum() * (-1 if options.get("maximize") else 1)
        loss.backward()
        return loss

    for _ in range(6):
        optimizer.step(closure)
    return torch.cat([x.detach(), torch.tensor([calls])])


def follow(make: Callable[[Optimizer], Any]) -> torch.Tensor:
    """A row for each step: the rates of two groups, and the first one's beta1."""
    optimizer = Adam([{"params": [torch.zeros(1)]}, {"params": [torch.zeros(1)], "lr": 0.4}], lr=0.1)
    schedule = make(optimizer)
    first, second = optimizer.param_groups
    rows = []
    for step in range(STEPS):
        rows.append([first["lr"], second["lr"], first["betas"][0]])
        optimizer.step()
        schedule.step(*([2 + math.sin(step)] if isinstance(schedule, schedules.ReduceLROnPlateau) else []))
    return torch.tensor(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    args = parser.parse_args()

    torch.set_default_dtype(torch.float64)
    results = {name: descend(make) for name, make in OPTIMIZERS.items()}
    results |= {name: descend(partial(SGD, lr=0.02), clip) for name, clip in CLIPS.items()}
    results |= {name: follow(make) for name, make in SCHEDULES.items()}
    results["lbfgs"] = minimize(lr=0.1, max_iter=3)
    results["lbfgs_wolfe"] = minimize(max_iter=4, max_eval=25, history_size=5, line_search_fn="strong_wolfe")
    results["lbfgs_far"] = minimize(lr=30, max_iter=4, line_search_fn="strong_wolfe", maximize=True)
    results["lbfgs_near"] = minimize(lr=1e-3, max_iter=2, max_eval=9, line_search_fn="strong_wolfe")
    save_file(results, args.file)


if __name__ == "__main__":
    main()
