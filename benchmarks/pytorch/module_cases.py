"""Parity cases of modules that do more than call one operator, and of distributions."""

import sys
import warnings
from collections.abc import Iterator
from functools import partial
from random import randint
from typing import Any

import torch
from case_files import FUNCTIONS, Case, call, maybe, pick
from torch import Tensor, distributions, nn, rand, randn

MODULES = ("Conv1d", "Conv2d", "Conv3d", "ConvTranspose2d", "EmbeddingBag", "InstanceNorm1d", "InstanceNorm2d",
           "InstanceNorm3d", "Linear", "RMSNorm")
# The older weight_norm is the one whose parameter names published weights have.
warnings.filterwarnings("ignore", message=".*weight_norm.*")
# Its fused kernel fails gradgradcheck, so the formula takes its place.
vars(sys.modules["torch.nn.utils.weight_norm"])["_weight_norm"] = lambda v, g, dim: v * g / torch.norm_except_dim(v, 2, dim)


def build(name: str, norm: str = "", training: bool = True, **made: Any) -> nn.Module:
    of_norm = {key: made.pop(key) for key in ("dim", "n_power_iterations") if key in made}
    layer: nn.Module = getattr(nn, name)(**made).train(training)
    return getattr(nn.utils, norm)(layer, **of_norm) if norm else layer


def run_layer(name: str, **arguments: Any) -> Any:
    tensors = {key: value for key, value in arguments.items() if isinstance(value, Tensor)}
    called = {key: tensors.pop(key) for key in ("offsets", "per_sample_weights") if key in tensors}
    layer = build(name, **{key: value for key, value in arguments.items() if not isinstance(value, Tensor)})
    x = tensors.pop("input")
    return torch.func.functional_call(layer, tensors, (x,), called, strict=True)


def normal_facts(loc: Tensor, scale: Tensor, other_loc: Tensor, other_scale: Tensor, target: Tensor) -> list[Tensor]:
    p, q = distributions.Normal(loc, scale), distributions.Normal(other_loc, other_scale)
    divergence = distributions.kl_divergence(p, q)
    return [p.log_prob(target), p.entropy(), divergence, p.variance, p.cdf(target), p.icdf(target.sigmoid())]


def discrete_facts(kind: Any, target: Tensor, **given: Tensor) -> list[Tensor]:
    p, q = (kind(given.get(which + "probs"), given.get(which + "logits")) for which in ("", "other_"))
    return [p.log_prob(target), p.entropy(), distributions.kl_divergence(p, q), p.probs, p.logits]


FUNCTIONS.update({
    **{name: partial(run_layer, name) for name in MODULES},
    **{name: partial(discrete_facts, getattr(distributions, name)) for name in ("Bernoulli", "Categorical")},
    "Normal": normal_facts,
})


def module(name: str, made: dict[str, Any], **called: Any) -> Case:
    made = {key: value for key, value in made.items() if value is not None}
    state = {key: value if not value.is_floating_point() else rand(value.shape) + 0.5 if key == "running_var" else
             randn(value.shape) for key, value in build(name, **made).state_dict().items()}
    return call(name, **made, **called, **state)


def some_norm() -> dict[str, Any]:
    return dict(pick({"norm": "weight_norm", "dim": pick(None, 0, 1, -1, -2)},
                     {"norm": "spectral_norm", "dim": pick(None, None, 0, 1), "n_power_iterations": maybe(3),
                      "training": pick(True, True, False)}))


def layers(rank: int) -> Iterator[Case]:
    batch, padding = pick([], [1], [3]), pick(0, 1, 2, "same", "valid", [randint(0, 2) for _ in range(rank)])
    made = {"in_channels": 2, "out_channels": 4, "kernel_size": [randint(1, 3) for _ in range(rank)]}
    yield module(f"Conv{rank}d", made | pick({}, some_norm()) | {
        "padding": padding, "stride": None if padding == "same" else maybe(2), "dilation": maybe(2), "groups": maybe(2),
        "padding_mode": pick("reflect", "replicate", "circular"), "bias": maybe(False),
    }, input=randn(*batch, 2, *(randint(5, 6) for _ in range(rank))))
    yield module(f"InstanceNorm{rank}d", {
        "num_features": 3, "eps": maybe(0.1), "momentum": maybe(0.4), "affine": maybe(True),
        "track_running_stats": maybe(True), "training": maybe(False),
    }, input=randn(*batch, 3, *(randint(2, 4) for _ in range(rank))))


def discrete(shape: list[int], prefix: str = "") -> dict[str, Tensor]:
    return dict(pick({prefix + "probs": rand(shape) * 0.9 + 0.05}, {prefix + "logits": randn(shape) * 3}))


def modules(rounds: int) -> Iterator[Case]:
    for _ in range(rounds):
        for rank in (1, 2, 3):
            yield from layers(rank)
        yield module("Linear", {"in_features": 4, "out_features": pick(1, 3), **some_norm()}, input=randn(2, 4))
        yield module("ConvTranspose2d", {"in_channels": 2, "out_channels": 3, "kernel_size": 2, **some_norm()},
                     input=randn(2, 2, 3, 3))
        yield module("RMSNorm", {"normalized_shape": pick(5, [3, 5]), "eps": maybe(0.1), "elementwise_affine": maybe(False)},
                     input=randn(2, 3, 5))
        mode = pick("sum", "mean", "max")
        yield module("EmbeddingBag", {"num_embeddings": 5, "embedding_dim": 3, "mode": mode, "padding_idx": maybe(1),
                                      "include_last_offset": maybe(True)},
                     input=torch.randint(5, (7,)), offsets=torch.tensor([0, 2, 2, 7]),
                     per_sample_weights=maybe(randn(7)) if mode == "sum" else None)
        batch, samples = pick([], [3], [2, 3]), pick([], [4, 1, 1])
        yield call("Normal", loc=randn(batch), scale=rand(pick([], batch)) + 0.3, other_loc=randn(pick([], batch)),
                   other_scale=rand(batch) + 0.3, target=randn(samples or batch))
        yield call("Categorical", **discrete([*batch, 5]), **discrete([*batch, 5], "other_"),
                   target=torch.randint(5, samples or batch))
        yield call("Bernoulli", **discrete(batch), **discrete(batch, "other_"), target=rand(samples or batch).round())
