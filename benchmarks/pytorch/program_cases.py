"""Writes program cases of single operators with odd arguments, and of what a graph can hold beside operators."""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cases
import torch
import torch.nn.functional as F
from case_files import CONSTANTS, FUNCTIONS, WEIGHTED_LOSSES, Case
from programs import Case as Program
from programs import Function, write
from safetensors.torch import load_file, save_file
from torch import Tensor, nn, randint, randn


class Call(nn.Module):
    """One parity case. Its arguments that take no gradient are buffers."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        constants = (*CONSTANTS, "weight") if case.op in WEIGHTED_LOSSES else CONSTANTS
        self.case = case
        self.names = [name for name in case.inputs if case.has_gradients and name not in constants]
        for name in case.inputs.keys() - self.names:
            self.register_buffer(name, case.inputs[name].clone())

    def forward(self, *inputs: Tensor) -> Any:
        op = self.case.op
        function = FUNCTIONS.get(op) or getattr(F, op, None) or getattr(torch, op)
        absent = {"running_mean": None, "running_var": None} if op == "batch_norm" else {}
        return function(**absent | dict(self.named_buffers()) | dict(zip(self.names, inputs, strict=True)) | self.case.attrs)


def write_operators(folder: Path, rounds: int) -> None:
    refused = []
    for name in ("core", "library", "options", "tensors", "layers", "sequences"):
        for i, case in enumerate(case for case in cases.SETS[name](rounds) if not case.name):
            model = Call(case)
            try:
                write((f"{case.op}-{name}{i}", model, tuple(case.inputs[key] for key in model.names)), folder)
            except Exception:
                refused.append(case.op)
                continue
            # As in case_files.py, second gradients count only if all is finite.
            saved = load_file(path := folder / f"{case.op}-{name}{i}.safetensors")
            if not all(value.isfinite().all() for value in saved.values()):
                save_file({key: value.clone() for key, value in saved.items() if not key.startswith("second.")}, path)
    print(f"PyTorch refuses {len(refused)} calls: {' '.join(refused)}")


def writes(conv: nn.Module, x: Tensor) -> tuple[Tensor, ...]:
    """Each write shows, or does not, through the other names of its memory."""
    y = conv(x)
    flat = y.view(y.size(0), -1)
    flat[:, ::2] *= 2
    copied = y.transpose(1, 2).contiguous()
    copied += 1
    reshaped = y.transpose(1, 3).reshape(y.size(0), -1)
    reshaped.tanh_()
    whole = y.long()
    narrow = whole.int()
    narrow += 1
    out = torch.zeros_like(y)
    for t in range(1, 3):
        out[:, t] = (out[:, t - 1] + y[:, t]).sigmoid()
    out[y > 0.5] = 2
    out.masked_fill_(y < -1, 0).add_(y, alpha=2).unsqueeze_(0)
    out[0, :, 0, 1:].zero_()
    return y, copied, reshaped, whole, narrow, out


def either(condition: Tensor, y: Tensor) -> Tensor:
    """torch.cond has no second derivative of its own, so the expected values come from an `if`."""
    if torch.compiler.is_exporting():
        return torch.cond(condition, lambda a: a.cos(), lambda a: a.sin() * 2, (y,))
    return y.cos() if condition else y.sin() * 2


def blocks(layer: nn.Module, x: Tensor) -> tuple[Tensor, ...]:
    y = layer(x)
    with torch.no_grad():
        scale = y.abs().amax(1, keepdim=True).t().contiguous().t()
    through = y.clone()
    with torch.no_grad():
        through.clamp_(-0.2, 0.2)
    with torch.autocast("cpu", enabled=False):
        z = y @ y.t()
    return y / scale, through.square(), z, either(y.sum() > 0, y), either(y.sum() <= 0, y)


def sizes(x: Tensor) -> tuple[Tensor, ...]:
    n = x.size(0)
    chosen = x[x > 0]
    count = (x > 0.5).sum().item()
    torch._check(count >= 0)
    rows, columns = torch.where(x > 0)
    return (chosen.view(chosen.size(0), 1), torch.arange(count), x[rows, columns], x / n**0.5,
            x.repeat(2, 1)[n // 2 : n + 1],
            torch.full((n % 3 + 2, torch.sym_max(n, 2)), -float("inf")), x * torch.arange(n).unsqueeze(1))


def types(x: Tensor, whole: Tensor) -> tuple[Tensor, ...]:
    return ((x.detach().half() * 3).to(x.dtype), x.detach().bfloat16().exp().to(x.dtype), (whole * 2**29).long(),
            x.index_select(1, whole[0]), whole.long() @ whole.long().t(), (x > 0).to(torch.uint8).any(1))


def others(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    """Operators that Kiln has only as a row of the table."""
    mask, index = x > 0, torch.tensor([1, 0, 1])
    return (x.asinh(), (x.abs() + 1.5).acosh(), (x.tanh() / 2).atanh(), x.erfc(), x.frac(), x.deg2rad(), torch.hypot(x, y),
            F.threshold(x, 0.1, 2), F.hardshrink(x), F.softshrink(x), F.rrelu(x), 2 - x,
            torch.isin(index, index[:1]), index << 2,
            x.nansum(1), *x.detach().aminmax(dim=0), x.kthvalue(2).values, x.trace(), torch.linalg.norm(x),
            torch.tensordot(x, y, ([0], [0])), torch.inner(x, y), torch.addmv(x[0], y.t(), x[:, 0]), torch.dist(x, y),
            F.pairwise_distance(x, y), F.bilinear(x, y, x[:1].unsqueeze(2) * y[0]), (x.t() @ x + torch.eye(5)).logdet(),
            x.rot90(3), x.fliplr(), torch.atleast_3d(x), *torch.broadcast_tensors(x[:1], y[:, :1]), x.take(index),
            x.masked_scatter(mask, y), x.slice_scatter(y[:, :2], 1, 1, 4, 2), x.clone().fill_diagonal_(3),
            x.index_reduce(1, index, y[:, :3], "mean"), torch.tril_indices(3, 4), torch.cat([x.new_zeros(0), x], -2),
            F.pad(x[None, None, None], [1] * 10), F.channel_shuffle(x[None, :2].repeat(1, 2, 1), 2),
            F.local_response_norm(x[None], 2), F.softmin(x, 1), F.tanhshrink(x), F.gumbel_softmax(x) * 0)


def formulas(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    x, y = x[:4], y[:4]
    signs = y.detach().sign()
    factor = torch.linalg.cholesky(x @ x.t() + torch.eye(4))
    return (torch.fmax(x, y), torch.fmin(x, y), x.signbit(), x.copysign(y), x.float_power(2).to(x.dtype), x.nanmean(1),
            x.msort(), x[:2].diagflat(1), torch.kron(x, y[0]), torch.block_diag(x, y[0], y), x.sum_to_size(1, 5),
            torch.cartesian_prod(x[0], y[1]), torch.linalg.multi_dot([x[0], y.t(), x]), torch.cholesky_solve(y, factor),
            x.logcumsumexp(1), x.renorm(2, 0, 2.0), x.detach().histc(4, -1, 1), x.detach().histc(3), torch.special.ndtr(x),
            torch.addbmm(x[:, :4], torch.stack([x, y]), torch.stack([y, x]).mT, beta=2), torch.dstack([x, y]),
            torch.column_stack([x, y[:, 0]]), *x.hsplit([1, 3]), *x.vsplit(2), *torch.atleast_2d(x[0], y),
            torch.linalg.norm(x, 1), torch.linalg.matrix_norm(x), torch.linalg.matrix_norm(x, -torch.inf, keepdim=True),
            F.linear(x, y[0]), F.linear(x, y, y[:, :4]), F.hinge_embedding_loss(x, signs), F.soft_margin_loss(x, signs),
            F.poisson_nll_loss(x, y.exp(), full=True), F.poisson_nll_loss(x.exp(), y, False, reduction="sum"),
            x.sinc(), x[:, :4].det())


def first_order(x: Tensor) -> tuple[Tensor, ...]:
    """PyTorch has no second derivatives of these."""
    labels = x.argmin(1)
    weighted = F.multi_margin_loss(x, labels, 2, 0.5, x[0].detach(), reduction="none")
    return F.multi_margin_loss(x, labels), weighted, F.pdist(x, 3)


def edges(x: Tensor) -> tuple[Tensor, ...]:
    """Narrow types under writes, integers, tails, and a dropout that returns its argument."""
    fixed = x.detach()
    whole, half, wrapped = (fixed * 9).long(), torch.zeros_like(x, dtype=torch.bfloat16), (fixed * 99).int()
    half.copy_(fixed)
    half[0] += 0.01
    wrapped[0] *= 2**29
    doubled = x * 2
    with torch.no_grad():
        same = F.dropout(doubled, 0.1, False)
    return (half.float(), wrapped.long(), whole >> 63, whole << 62, whole.to(torch.int8) >> 7, whole.to(torch.uint8) >> 8,
            whole.relu(), F.hardtanh(whole), F.max_pool2d(whole[None, :2], 2), (x.abs() + 5).erfc().log(),
            (fixed / 0).asinh(), same * x, torch.linspace(x.min(), x.max(), 4))


def tied() -> nn.Module:
    """With a frozen layer, and an adapter beside it."""
    table, head, frozen = nn.Embedding(9, 4), nn.Linear(4, 9), nn.Linear(4, 4).requires_grad_(False)
    head.weight = table.weight
    return Function(lambda e, f, a, h, ids: h(f(e(ids)) + a(e(ids))), table, frozen, nn.Linear(4, 4, bias=False), head)


def features() -> Iterator[Program]:
    yield "writes", Function(writes, nn.Conv2d(2, 3, 3)), (randn(4, 2, 5, 6),)
    yield "blocks", Function(blocks, nn.Linear(3, 2)), (randn(4, 3),)
    yield "sizes", Function(sizes), (randn(4, 5),)
    yield "types", Function(types), (randn(4, 5), randint(5, (4, 3), dtype=torch.int32))
    yield "others", Function(others), (randn(4, 5), randn(4, 5))
    yield "formulas", Function(formulas), (randn(6, 5), randn(6, 5))
    yield "first_order", Function(first_order), (randn(4, 5),)
    yield "edges", Function(edges), (randn(4, 5),)
    yield "tied", tied(), (randint(9, (4, 3)),)
    yield "half", nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU()).half(), (randn(4, 3).half(),)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=("operators", "features"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1, help="how many random calls of each operator")
    args = parser.parse_args()
    random.seed(args.seed)
    torch.manual_seed(args.seed)
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.set == "operators":
        write_operators(args.folder, args.rounds)
        return
    for program in features():
        write(program, args.folder, dynamic=True)


if __name__ == "__main__":
    main()
