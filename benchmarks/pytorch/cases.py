"""Writes parity cases: one operator call and its gradients, computed by PyTorch in float64.

tests/parity/README.md gives the file format and the tolerance.
"""

import argparse
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from case_files import FUNCTIONS, INF, NAN, Case, call, maybe, pick, run_module, write_all
from layer_cases import layer_cases
from module_cases import modules
from sequence_cases import sequences
from tensor_cases import tensors
from torch import Tensor, ones, randn, tensor, zeros


def convolutional(input: Tensor, first: Tensor, gain: Tensor, up: Tensor, last: Tensor, target: Tensor) -> Tensor:
    x = F.batch_norm(F.conv2d(input, first, padding=1), None, None, gain, training=True)
    x = F.local_response_norm(F.max_pool2d(F.relu(x, inplace=True), 3, 2, 1), 3, alpha=0.5)
    x = F.gelu(F.group_norm(F.conv_transpose2d(x, up, stride=2), 2))
    return F.cross_entropy(F.linear(F.avg_pool2d(x, 4).flatten(1), last), target)


def laplacian(input: Tensor, first: Tensor, second: Tensor, last: Tensor) -> Tensor:
    """Its second gradients are fourth derivatives."""
    u = F.linear(F.silu(F.linear(torch.tanh(F.linear(input, first)), second)), last)
    slopes = torch.autograd.grad(u.sum(), input, create_graph=True)[0]
    return torch.stack([torch.autograd.grad(slopes[:, i].sum(), input, create_graph=True)[0][:, i] for i in (0, 1)]).sum(0)


FUNCTIONS.update({
    "convolutional": convolutional,
    "laplacian": laplacian,
    "cat": lambda input, other, dim: torch.cat([input, other], dim),
    **{name: partial(run_module, getattr(torch.nn, name)) for name in ("MultiheadAttention", "TransformerEncoderLayer")},
    "topk": lambda **arguments: torch.topk(**arguments).values,
    "sort": lambda **arguments: torch.sort(**arguments).values,
})


def per_axis(rank: int, *options: int) -> list[int]:
    return [pick(*options) for _ in range(rank)]


def activations(rank: int, channels: int) -> Tensor:
    return randn(pick(1, 2, 3), channels, *per_axis(rank, *{1: (9, 20), 2: (1, 5, 6, 9), 3: (3, 4)}[rank]))


def convolution(transposed: bool) -> Case:
    rank = pick(1, 2, 2, 2, 2, 3)
    groups, cin, cout = pick((1, 1, 6), (1, 3, 8), (1, 16, 16), (1, 17, 5), (2, 4, 3), (4, 4, 4), (16, 1, 1), (5, 1, 2))
    kernel = per_axis(rank, 1, 2, 3, 3) if rank == 3 else per_axis(rank, 1, 2, 3, 3, 5)
    stride, dilation = per_axis(rank, 1, 1, 2, 3), per_axis(rank, 1, 1, 1, 2)
    extra = [random.randrange(max(s, d)) for s, d in zip(stride, dilation, strict=True)] if transposed else None
    return call(
        f"conv{'_transpose' * transposed}{rank}d",
        input=activations(rank, groups * cin),
        weight=randn(groups * cin, cout, *kernel) if transposed else randn(groups * cout, cin, *kernel),
        bias=pick(None, randn(groups * cout)),
        stride=stride, padding=per_axis(rank, 0, 1, 2), dilation=dilation, groups=groups, output_padding=extra,
    )


def pooling(kind: str) -> Case:
    rank = pick(1, 2, 2, 2, 3)
    kernel = per_axis(rank, 1, 2, 3, 3)
    return call(
        f"{kind}_pool{rank}d", input=activations(rank, pick(1, 3, 16, 19)), kernel_size=kernel,
        stride=per_axis(rank, 1, 2, 2, 3), padding=[pick(0, k // 2) for k in kernel], ceil_mode=pick(False, True),
        **({"dilation": per_axis(rank, 1, 1, 2)} if kind == "max" else {"count_include_pad": pick(False, True)}),
    )


def batch_norm() -> Case:
    c = pick(1, 3, 16, 21)
    x = pick(randn(7, c), activations(pick(1, 2, 2, 3), c))
    return call(
        "batch_norm", input=2 * x + 1, running_mean=randn(c), running_var=torch.rand(c) + 0.5,
        **pick({}, {"weight": randn(c), "bias": randn(c)}, {"weight": randn(c), "bias": randn(c)}),
        training=pick(True, True, False), momentum=pick(0.1, 0.3), eps=pick(1e-5, 1e-3),
    )


def core(rounds: int) -> Iterator[Case]:
    for _ in range(rounds):
        for _ in range(3):
            yield from (convolution(False), convolution(False), convolution(True), pooling("max"), pooling("avg"))
        yield from (batch_norm(), batch_norm())
        yield call("adaptive_avg_pool2d", input=activations(2, pick(3, 16)), output_size=per_axis(2, 1, 2, 4))
        for size in (5, pick(1, 2, 3, 4, 7)):
            yield call("local_response_norm", input=3 * activations(pick(1, 2, 2), pick(3, 16, 20)), size=size,
                       alpha=pick(1e-4, 0.3), beta=pick(0.75, 0.75, 0.5), k=pick(1.0, 2.0))
        width, out = pick(1, 7, 33), pick(1, 10, 17)
        yield call("linear", input=randn(*per_axis(pick(1, 2), 1, 5), width), weight=randn(out, width),
                   bias=pick(None, randn(out)))
        spatial = per_axis(pick(0, 0, 2), 3, 4)
        yield call("cross_entropy", input=5 * randn(6, 7, *spatial), target=torch.randint(7, (6, *spatial)),
                   reduction=pick("mean", "sum", "none"), label_smoothing=pick(0.0, 0.1), ignore_index=pick(-100, 2))
        yield call("cat", input=randn(2, 5, 3, 3), other=randn(2, 5, 3, 3), dim=pick(0, 1, 1, -1))
    functions: list[tuple[str, dict[str, Any]]] = [
        *((op, {}) for op in ("relu", "relu6", "silu", "mish", "sigmoid", "tanh", "hardswish", "hardsigmoid")),
        ("leaky_relu", {"negative_slope": 0.1}), ("leaky_relu", {"negative_slope": 0.2}), ("elu", {"alpha": 0.7}),
        ("gelu", {"approximate": "none"}), ("gelu", {"approximate": "tanh"}), ("softplus", {"beta": 2.0}),
        ("hardtanh", {"min_val": -0.5, "max_val": 2.0}),
    ]
    for op, attrs in functions:
        yield call(op, input=4 * randn(2, 5, 3, 3), **attrs)

    yield call("conv2d", "strided_1x1_few_channels", input=randn(8, 4, 32, 32), weight=randn(8, 4, 1, 1), stride=[2, 2])
    yield call("conv2d", "depthwise_24", input=ones(1, 24, 6, 6), weight=randn(24, 1, 3, 3), stride=[2, 2],
               padding=[1, 1], groups=24)
    yield call("conv2d", "unread_edge", input=randn(1, 9, 17, 17), weight=randn(3, 9, 5, 5), stride=[3, 3], padding=[1, 1])
    yield call("conv2d", "wide_3x3", input=randn(2, 64, 9, 10), weight=randn(64, 64, 3, 3), padding=[1, 1])
    yield call("conv_transpose2d", "output_padding_reaches_stride", input=ones(1, 4, 1, 1), weight=ones(4, 1, 3, 3),
               dilation=[2, 2], output_padding=[1, 1])
    yield call("avg_pool2d", "ceil_overhang", input=torch.arange(9.0).view(1, 1, 3, 3), kernel_size=[2, 2],
               stride=[2, 2], ceil_mode=True, count_include_pad=True)
    yield call("max_pool2d", "ties", input=zeros(1, 16, 4, 4), kernel_size=[2, 2], stride=[2, 2])
    yield call("batch_norm", "unbiased_running_var", input=tensor([1.0, 2, 3, 4]).view(4, 1, 1, 1),
               running_mean=zeros(1), running_var=ones(1), training=True, momentum=0.1, eps=1e-5)
    yield call("batch_norm", "large_mean", input=randn(4, 16, 5, 5) + 100, running_mean=zeros(16),
               running_var=ones(16), training=True, momentum=0.1, eps=1e-5)
    for op in ("relu", "relu6"):
        yield call(op, "at_the_kinks", input=tensor([-1.0, 0, 1, 6, 7]))


def library(rounds: int) -> Iterator[Case]:
    for _ in range(rounds):
        for mode in (pick("nearest", "nearest-exact"), "bilinear"):
            yield call("interpolate", input=activations(2, pick(3, 16)), size=per_axis(2, 3, 7, 10, 12), mode=mode,
                       align_corners=pick(False, True) if mode == "bilinear" else None)
        shape = pick([17], [4, 8])
        yield call("layer_norm", input=randn(2, 3, *shape), normalized_shape=shape, weight=randn(shape), bias=randn(shape))
        yield call("group_norm", input=activations(2, 12), num_groups=pick(1, 3, 12), weight=randn(12), bias=randn(12))
        yield call("prelu", input=activations(2, 6), weight=randn(pick(1, 6)))
        yield call(pick("softmax", "log_softmax"), input=5 * randn(2, 17, 3, 4), dim=pick(0, 1, -1))
        left, right = pick(([5, 7], [7, 3]), ([2, 1, 5, 7], [3, 7, 4]), ([7], [2, 7, 3]), ([2, 5, 7], [7]))
        yield call("matmul", input=randn(left), other=randn(right))
        for op in ("add", "sub", "mul", "div"):
            left, right = pick(([2, 5, 3, 3], [5, 1, 1]), ([4, 1], [1, 6]), ([], [3, 4]), ([2, 5, 3, 3], [2, 5, 3, 3]))
            yield call(op, input=randn(left), other=torch.rand(right) + 0.5)
        yield call(pick("sum", "mean", "amax"), input=randn(2, 5, 3, 4), dim=pick([0], [1], [2, 3], [0, -1]),
                   keepdim=pick(False, True))
        yield call(pick("mse_loss", "l1_loss", "binary_cross_entropy_with_logits"), input=9 * randn(4, 5),
                   target=torch.rand(4, 5), reduction=pick("mean", "sum", "none"))
        yield call("embedding", input=torch.randint(5, (3, 4)), weight=randn(5, 9))
        yield call("scaled_dot_product_attention", query=randn(2, 2, 5, 8), key=randn(2, 2, 5, 8),
                   value=randn(2, 2, 5, 8), is_causal=pick(False, True))
        yield call("pad", input=randn(2, 3, 5, 5), pad=per_axis(4, 0, 1, 3), mode=pick("constant", "reflect", "replicate"))
    yield call("interpolate", "nearest_rounds_down", input=torch.arange(26.0).view(1, 1, 1, 26), size=[1, 64],
               mode="nearest")


def edge(rounds: int) -> Iterator[Case]:
    for op in ("relu", "relu6", "hardtanh", "leaky_relu", "sigmoid", "tanh", "exp"):
        yield call(op, "not_finite_forward_only", input=tensor([NAN, -INF, -1, 0, 1, INF]))
    for name, value in (("nan", NAN), ("minus_inf", -INF)):
        x = randn(1, 16, 4, 4)
        x[0, 0, :2, :2] = x[0, 1, 3, 3] = value
        yield call("max_pool2d", f"{name}_forward_only", input=x, kernel_size=[2, 2], stride=[2, 2])
    yield call("cross_entropy", "nan_forward_only", input=tensor([[1.0, NAN, 2]]), target=tensor([0]))
    yield call("cross_entropy", "huge_logits", input=tensor([[1e4, -1e4, 0.0]]), target=tensor([1]))
    yield call("softmax", "masked", input=tensor([[0.0, -INF, 1]]), dim=-1)
    yield call("conv2d", "empty_batch", input=zeros(0, 3, 8, 8), weight=randn(4, 3, 3, 3), bias=randn(4))
    yield call("batch_norm", "empty_batch", input=zeros(0, 5, 9), running_mean=randn(5), running_var=ones(5),
               weight=randn(5), bias=randn(5), training=True)
    yield call("matmul", "empty_inner", input=zeros(3, 0), other=zeros(0, 4))


def resizing() -> Iterator[Case]:
    for mode in ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"):
        rank = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(mode)
        corners, rank = (pick(False, False, True), rank) if rank else (None, pick(1, 2, 3))
        how = pick({"size": per_axis(rank, 1, 2, 4, 6, 7)}, {"scale_factor": pick(2.0, 0.6, 1.4, 1.7, 3.0)},
                   {"scale_factor": [pick(1.0, 1.5, 2.0) for _ in range(rank)]})
        yield call("interpolate", input=randn(2, pick(1, 5), *per_axis(rank, 1, 3, 4)), mode=mode, align_corners=corners,
                   **how)
    for mode in ("constant", "reflect", "replicate", "circular"):
        rank = pick(1, 2, 3)
        yield call("pad", input=randn(2, 2, *per_axis(rank, 3, 4)), pad=per_axis(2 * rank, -1, 0, 1, 2), mode=mode,
                   value=maybe(1.5) if mode == "constant" else None)


def indexing() -> Iterator[Case]:
    x, dim = randn(3, 4, 5), pick(0, 1, -1)
    yield call("embedding", input=torch.randint(4, (2, 5)), weight=randn(4, 3), padding_idx=maybe(pick(0, -2)))
    yield call("index_select", input=x, dim=dim, index=torch.randint(3, (6,)))
    yield call("gather", input=x, dim=dim, index=torch.randint(3, (3, 2, 5)))
    yield call("flip", input=x, dims=pick([0], [1, -1]))
    yield call("masked_fill", input=x, mask=randn(4, 1) > 0, value=2.5)
    yield call(pick("tril", "triu"), input=x, diagonal=pick(-1, 0, 2))
    yield call("topk", input=x, k=pick(1, 3), dim=maybe(dim), largest=maybe(False))
    yield call("sort", input=x, dim=maybe(dim), descending=maybe(True))


def losses() -> Iterator[Case]:
    def loss(op: str, **arguments: Any) -> Case:
        return call(op, **{"input": 2 * randn(4, 5), "reduction": pick(None, "sum", "none"), **arguments})

    chances = torch.rand(4, 5).round(decimals=1)
    yield from (loss(op, target=randn(4, 5)) for op in ("mse_loss", "l1_loss"))
    yield loss("smooth_l1_loss", target=randn(4, 5), beta=pick(None, 0.0, 0.5))
    yield loss("huber_loss", target=randn(4, 5), delta=maybe(2.0))
    yield loss("binary_cross_entropy", input=torch.rand(4, 5), target=chances, weight=maybe(torch.rand(5)))
    yield loss("binary_cross_entropy_with_logits", target=chances, weight=maybe(torch.rand(4, 1)),
               pos_weight=maybe(3 * torch.rand(5)))
    yield loss("kl_div", target=chances, log_target=maybe(True), reduction=pick(None, "batchmean", "none"))
    for op in ("nll_loss", "cross_entropy"):
        yield loss(op, target=torch.randint(5, (4,)), weight=maybe(torch.rand(5)), ignore_index=maybe(1))


def layers() -> Iterator[Case]:
    width = pick(1, 6, 19)
    x = randn(2, 6, width)
    yield call("layer_norm", input=x, normalized_shape=[width], weight=maybe(randn(width)), eps=maybe(0.1))
    yield call("group_norm", input=x, num_groups=pick(1, 2), weight=randn(6), bias=maybe(randn(6)), eps=maybe(0.1))
    yield call("prelu", input=pick(x, x[0, 0]), weight=randn(pick(1, 1, 6)))
    yield from (call(op, input=3 * x, dim=pick(0, 1, 2)) for op in ("softmax", "log_softmax"))
    yield call("matmul", input=x, other=randn(*pick([], [2], [3, 1]), width, pick(1, 5)))
    keys = pick(1, 6, 18)
    mask = pick(None, randn(6, keys), randn(2, 1, keys) > 0, randn(6, 1) > 0)
    yield call("scaled_dot_product_attention", query=x, key=randn(pick(1, 2), keys, width), value=randn(2, keys, 3),
               attn_mask=mask, is_causal=maybe(True) if mask is None else None, scale=maybe(0.3))


def attention_modules() -> Iterator[Case]:
    def module(name: str, made: dict[str, Any], **called: Any) -> Case:
        parameters = getattr(torch.nn, name)(**made).named_parameters()
        return call(name, **made, **called, **{key: randn(value.shape) / 2 for key, value in parameters})

    def forbidden(*shape: int) -> Tensor:
        return (randn(shape) > 0.5).index_fill(-1, tensor([0]), False)

    batch, shared = pick([], [2], [2]), {"batch_first": pick(False, True), "bias": pick(False, True)}

    def sequence(length: int, size: int) -> Tensor:
        return randn(*batch, length, size) if shared["batch_first"] else randn(length, *batch, size)

    kdim, vdim = pick((6, 6), (6, 6), (5, 4))
    yield module("MultiheadAttention", {"embed_dim": 6, "num_heads": 3, "kdim": kdim, "vdim": vdim, **shared},
                 query=sequence(4, 6), key=sequence(5, kdim), value=sequence(5, vdim),
                 attn_mask=pick(None, forbidden(4, 5), forbidden(6 if batch else 3, 4, 5)),
                 key_padding_mask=maybe(forbidden(*batch, 5)), need_weights=maybe(False), average_attn_weights=maybe(False))
    causal = pick({}, {"src_mask": forbidden(5, 5)}, {"src_mask": ones(5, 5).triu(1).bool(), "is_causal": True})
    yield module("TransformerEncoderLayer",
                 {"d_model": 6, "nhead": 2, "dim_feedforward": 7, "dropout": 0.0, "activation": pick("relu", "gelu"),
                  "norm_first": pick(False, True), "layer_norm_eps": pick(1e-5, 0.1), **shared},
                 src=sequence(5, 6), src_key_padding_mask=maybe(forbidden(*batch, 5)), **causal)


def options(rounds: int) -> Iterator[Case]:
    """The operators, modules and arguments that `library` leaves out."""
    for _ in range(rounds):
        yield from (*resizing(), *indexing(), *losses(), *layers(), *attention_modules())
    for _ in range(rounds):
        for rank in (1, 3):
            yield call(f"adaptive_avg_pool{rank}d", input=randn(2, 3, *[pick(4, 5)] * rank), output_size=pick(1, 2, 3))
        yield call("amin", input=randn(2, 5, 3), dim=pick([0], [1, -1]), keepdim=pick(False, True))


def extremes(rounds: int) -> Iterator[Case]:
    """Those calls again: with an empty batch, and with NaN or an infinity in their first argument."""
    for case in options(rounds):
        name, first = next((key, value) for key, value in case.inputs.items() if value.is_floating_point())
        spoiled = first.clone()
        # PyTorch's own kernels disagree on whether is_causal hides an infinite score.
        spoiled.view(-1)[random.randrange(first.numel())] = NAN if "is_causal" in case.attrs else pick(NAN, INF, -INF)
        yield Case("", case.op, {**case.inputs, name: spoiled}, case.attrs)
        if pick(False, True):
            unbatched = ("attn_mask", "src_mask")  # Their first size may be that of the batch by chance.
            batched = {
                key: value[:0]
                for key, value in case.inputs.items()
                if value.shape[0] == first.shape[0] and not (key in unbatched and value.dim() == 2)
            }
            yield Case("", case.op, case.inputs | batched, case.attrs)


def networks(rounds: int) -> Iterator[Case]:
    for _ in range(rounds):
        yield call("convolutional", input=randn(3, 3, 8, 8), first=randn(16, 3, 3, 3), gain=randn(16), up=randn(16, 4, 2, 2),
                   last=randn(5, 16), target=torch.randint(5, (3,)))
        yield call("laplacian", input=randn(9, 2), first=randn(16, 2), second=randn(16, 16) / 4, last=randn(1, 16))


SETS = {
    "core": core,
    "library": library,
    "edge": edge,
    "options": options,
    "extremes": extremes,
    "networks": networks,
    "tensors": tensors,
    "layers": layer_cases,
    "modules": modules,
    "sequences": sequences,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=10, help="how many random calls of each kind")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    args = parser.parse_args()
    for name in args.sets:
        random.seed(args.seed)
        torch.manual_seed(args.seed)
        write_all(SETS[name](args.rounds), args.folder / name)


if __name__ == "__main__":
    main()
