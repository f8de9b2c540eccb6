"""Parity cases for the operators of docs/layers.md."""

from collections.abc import Iterator
from itertools import product
from random import randint, uniform
from typing import Any

import torch
import torch.nn.functional as F
from case_files import INF, NAN, Case, call, maybe, pick
from torch import Tensor, rand, randn, tensor


def sizes(count: int, low: int = 1, high: int = 6) -> list[int]:
    return [randint(low, high) for _ in range(count)]


def one_or_each(count: int, low: int, high: int) -> Any:
    return pick(randint(low, high), sizes(count, low, high))


def some_batch() -> int:
    return pick(0, 1, 1, 2, 2, 2, 3, 3)


def images(rank: int, low: int = 2, high: int = 7) -> Tensor:
    """With or without a batch, and sometimes with enough channels for whole vectors."""
    return randn(*pick([], [some_batch()], [some_batch()]), pick(1, 2, 3, 5, 18 if rank < 3 else 2), *sizes(rank, low, high))


def awkward(x: Tensor) -> Tensor:
    """As it is, with ties, or with values that are not finite."""
    chance = rand(x.shape)
    return pick(x, x.round(), x.masked_fill(chance < 0.1, NAN).masked_fill(chance > 0.6, pick(INF, -INF)))


def reduction() -> Any:
    return pick(None, "none", "sum", "mean")


def norms() -> Iterator[Case]:
    last = pick([randint(1, 70)], sizes(2))
    x = randn(*sizes(randint(0, 2), 0, 4), *last) * pick(1, 1e-3, 100) + pick(0, 0, 3)
    yield call("rms_norm", input=x, normalized_shape=last, weight=maybe(randn(last)), eps=pick(None, 1e-5, 0.1))
    channels = pick(1, 3, 17)
    running: dict[str, Any] = pick({}, {"running_mean": randn(channels), "running_var": rand(channels) + 0.5})
    yield call("instance_norm", input=randn(randint(1, 3), channels, *sizes(randint(1, 3), 2, 4)) + 2, **running,
               weight=maybe(randn(channels)), bias=maybe(randn(channels)), momentum=maybe(0.3), eps=maybe(0.01),
               use_input_stats=pick(None, False) if running else None)


def pools(rank: int) -> Iterator[Case]:
    high = (30, 8, 5)[rank - 1]
    for suffix in ("", "_with_indices"):
        x = images(rank, 1, high)
        yield call(f"adaptive_max_pool{rank}d{suffix}", input=awkward(x), output_size=one_or_each(rank, 1, 6 - rank))
    windows = {"kernel_size": one_or_each(rank, 2, 3), "stride": maybe(one_or_each(rank, 1, 3)), "padding": maybe(1)}
    yield call(f"max_pool{rank}d_with_indices", input=awkward(images(rank, 3, high)), **windows, dilation=maybe(2),
               ceil_mode=maybe(True))
    x = images(rank, 3, high)
    values, indices = getattr(F, f"max_pool{rank}d_with_indices")(x, **{k: v for k, v in windows.items() if v})
    yield call(f"max_unpool{rank}d", input=values, indices=indices, **windows,
               output_size=pick(None, list(x.shape), list(x.shape[-rank:])))
    if rank > 1:
        yield call(f"avg_pool{rank}d", input=images(rank, 3, high), **windows, ceil_mode=maybe(True),
                   count_include_pad=maybe(False), divisor_override=pick(1, 5, -2))


def rearrangements() -> Iterator[Case]:
    r, leading, (c, h, w) = randint(1, 3), sizes(randint(0, 2), 1, 2), sizes(3, 1, 3)
    yield call("pixel_shuffle", input=pick(torch.clone, Tensor.long)(randn(*leading, c * r * r, h, w) * 9), upscale_factor=r)
    yield call("pixel_unshuffle", input=randn(*leading, c, h * r, w * r), downscale_factor=r)
    x = randn(*pick([], [some_batch()]), randint(1, 3), *sizes(2, 5, 7))
    windows = {"kernel_size": one_or_each(2, 1, 3), "dilation": one_or_each(2, 1, 2), "padding": pick(0, 1, [3, 0]),
               "stride": one_or_each(2, 1, 3)}
    yield call("unfold", input=x, **windows)
    yield call("fold", input=torch.randn_like(F.unfold(x, **windows)), output_size=list(x.shape[-2:]), **windows)


def resizing() -> Iterator[Case]:
    """No result is 1 wide: there PyTorch's antialiasing gives the first row over and over."""
    for mode in ("bilinear", "bicubic", "lanczos"):
        factors = {"scale_factor": [uniform(0.3, 0.9), pick(0.5, 1.7)], "recompute_scale_factor": maybe(True)}
        yield call("interpolate", input=randn(randint(1, 2), pick(1, 3), *sizes(2, 4, 14)), mode=mode, antialias=True,
                   align_corners=None if mode == "lanczos" else maybe(True),
                   **pick({"size": [randint(1, 9), randint(2, 9)]}, factors))
    yield call("interpolate", input=randn(1, 2, *sizes(2, 4, 7)), mode=pick("nearest", "bilinear", "bicubic"),
               scale_factor=uniform(0.4, 2), recompute_scale_factor=True)


def grids() -> Iterator[Case]:
    kinds = [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]
    for (rank, mode), padding in product(kinds, ("zeros", "border", "reflection")):
        batch = some_batch()
        yield call("grid_sample", input=randn(batch, pick(1, 3, 9, 19), *sizes(rank, 1, 7 - rank)), mode=mode,
                   grid=randn(batch, *sizes(rank, 1, 9 - 2 * rank), rank) * pick(0.6, 3), padding_mode=padding,
                   align_corners=pick(True, False))
    for rank in (2, 3):
        size = sizes(rank + 2, 1, 4)
        yield call("affine_grid", theta=randn(size[0], rank, rank + 1), size=size, align_corners=pick(True, False))


def bags() -> Iterator[Case]:
    for mode in ("sum", "mean", "max"):
        indices = torch.randint(6, pick([randint(0, 12)], sizes(2)))
        offsets, includes_last = None, pick(False, True)
        if indices.dim() == 1:
            offsets = tensor([0, *sorted(sizes(randint(0, 4), 0, len(indices))), *[len(indices)] * includes_last])
        weight = randn(6, pick(1, 4, 19))
        yield call("embedding_bag", input=indices, weight=awkward(weight) if mode == "max" else weight, offsets=offsets,
                   mode=mode, per_sample_weights=maybe(randn(indices.shape)) if mode == "sum" else None,
                   include_last_offset=includes_last, padding_idx=pick(None, 0, -2))


def losses() -> Iterator[Case]:
    shape = sizes(randint(1, 2))
    signs = torch.randint(2, shape) * 2 - 1
    yield call("margin_ranking_loss", input1=randn(shape).round(), input2=randn(pick(shape, [1] * len(shape))).round(),
               target=pick(signs, signs.float()), margin=maybe(0.5), reduction=reduction())
    yield call("cosine_embedding_loss", input1=randn(shape), input2=randn(shape) * pick(1, 1, 1, 0), target=signs[..., 0],
               margin=pick(None, 0.3, -0.5), reduction=reduction())
    shape = sizes(randint(0, 3), 1, 5)
    yield call("triplet_margin_loss", anchor=randn(shape), positive=randn(shape), negative=randn(shape), margin=maybe(2.5),
               p=pick(None, 1, 3), eps=maybe(0.1), swap=maybe(True), reduction=reduction())
    var = rand(pick(shape, shape[:-1], [*shape[:-1], 1][:len(shape)], [1, *shape[1:]][:len(shape)]))
    yield call("gaussian_nll_loss", input=randn(shape), target=randn(shape), var=var, full=maybe(True), eps=maybe(0.4),
               reduction=reduction())


def ctc() -> Iterator[Case]:
    frames, batch, classes, longest = pick(1, 6, 25), randint(1, 3), randint(2, 6), pick(1, 3, 10)
    blank = pick(0, randint(0, classes - 1))
    targets = (torch.randint(1, classes, (batch, longest)) + blank) % classes
    lengths = tensor(sizes(batch, 0, longest))
    joined = torch.cat([row[:length] for row, length in zip(targets, lengths, strict=True)])
    options = {"blank": blank, "reduction": reduction(), "zero_infinity": maybe(True)}
    log_probs = (randn(frames, batch, classes) * pick(1, 10)).log_softmax(-1)
    yield call("ctc_loss", log_probs=log_probs, targets=pick(targets, joined), target_lengths=lengths,
               input_lengths=tensor([pick(frames, randint(0, frames)) for _ in range(batch)]), **options)
    yield call("ctc_loss", log_probs=log_probs[:, 0], targets=targets[0, : lengths[0]], input_lengths=tensor(frames),
               target_lengths=lengths[0], **options)


def layer_cases(rounds: int) -> Iterator[Case]:
    for _ in range(rounds):
        for rank in (1, 2, 3):
            yield from pools(rank)
        for family in (norms, rearrangements, resizing, grids, bags, losses, ctc):
            yield from family()
    # On pixels, between them and on the edges, where rounding and the gradient have ties.
    ties = torch.cartesian_prod(torch.arange(-12, 13) / 4, tensor([-1, 0.0])).view(1, 25, 2, 2)
    for mode, padding, align in product(("nearest", "bilinear"), ("zeros", "border", "reflection"), (False, True)):
        yield call("grid_sample", f"ties_{mode}_{padding}_{align}", input=randn(1, 1, 3, 5 if align else 4), grid=ties,
                   mode=mode, padding_mode=padding, align_corners=align)
    for mode, padding in product(("nearest", "bilinear", "bicubic"), ("zeros", "border")):
        yield call("grid_sample", f"{mode}_{padding}_forward_only", input=randn(1, pick(1, 8), 2, 3), mode=mode,
                   grid=tensor([[[[NAN, 0.1], [INF, 0.1], [-INF, 0.1], [1e30, 0.1]]]]), padding_mode=padding,
                   align_corners=False)
    yield call("adaptive_max_pool2d_with_indices", "large_window", input=randn(1, 2, 20, 21), output_size=1)
    for i in range(3):
        yield call("adaptive_max_pool2d_with_indices", f"long_rows{i}", input=awkward(randn(1, 4, 3, 50)),
                   output_size=[2, 3])
    yield call("adaptive_max_pool2d", "empty_forward_only", input=randn(1, 2, 3, 3), output_size=0)
    yield call("rms_norm", "not_finite", input=tensor([[1, INF], [NAN, 1], [0, 0], [3, 4]]), normalized_shape=[2], eps=1e-3)
    yield call("interpolate", "antialias_infinity", input=randn(1, 1, 9, 11).index_fill(3, tensor(4), INF), size=[9, 4],
               mode="bilinear", antialias=True)
