"""Calls of the operators on tensors as such, with odd arguments: no dimensions, no elements, ties, NaN and every type."""

import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from case_files import FUNCTIONS, INF, NAN, Case, call, maybe, pick
from torch import Tensor, randint, randn

WHOLE = (torch.int64, torch.int64, torch.uint8, torch.int8, torch.bool)
UNARY = """sin cos tan asin acos atan sinh cosh erf erfinv rsqrt reciprocal square sign floor ceil round trunc log1p expm1
    log2 log10 exp2 logit lgamma digamma logsigmoid nan_to_num abs neg log sqrt"""
BINARY = """atan2 remainder fmod floor_divide logaddexp xlogy logical_xor bitwise_and bitwise_or bitwise_xor
    pow maximum minimum"""


def in_order(function: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """For a function whose first arguments have other names, or none."""
    return lambda **arguments: function(*[arguments.pop(name) for name in names], **arguments)


def of_list(function: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """The tensors t0, t1, ... follow those arguments as one list."""

    def run(**arguments: Any) -> Any:
        tensors = [arguments.pop(name) for name in sorted(arguments) if name[1:].isdigit()]
        return function(*[arguments.pop(name) for name in names], tensors, **arguments)

    return run


def with_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda dtype=None, **arguments: function(**arguments, **({"dtype": getattr(torch, dtype)} if dtype else {}))


def items_of(subscript: str, tensors: dict[str, Tensor]) -> tuple[Any, ...]:
    named = {"None": None, "...": ..., **tensors}

    def parse(item: str) -> Any:
        if ":" in item:
            return slice(*[int(part) if part else None for part in item.split(":")])
        return named[item] if item in named else int(item)

    return tuple(map(parse, subscript.split(",")))


def setitem(input: Tensor, subscript: str, values: Any, accumulate: bool = False, **tensors: Tensor) -> Tensor:
    if accumulate:
        return input.index_put(items_of(subscript, tensors), values, accumulate=True)
    result = input.clone()
    result[items_of(subscript, tensors)] = values
    return result


def signed_logarithm(A: Tensor) -> tuple[Tensor, Tensor]:
    sign, logarithm = torch.linalg.slogdet(A)
    return sign.detach(), logarithm


def unique(input: Tensor, **options: Any) -> Any:
    return torch.unique(input.detach(), **options)


FUNCTIONS.update({
    **{name: in_order(getattr(torch, name), "input", "other") for name in f"{BINARY} mm bmm mv dot outer".split()},
    **{name: with_dtype(getattr(torch, name)) for name in ("sum", "mean", "prod", "cumsum", "cumprod")},
    **{name: of_list(getattr(torch, name)) for name in ("meshgrid", "hstack", "vstack")},
    **{name: getattr(torch.linalg, name) for name in ("solve", "inv", "cholesky", "solve_triangular", "cross")},
    # PyTorch keeps uint8 as a result of these two only for the sake of its old programs.
    "any": lambda **arguments: torch.any(**arguments).bool(),
    "all": lambda **arguments: torch.all(**arguments).bool(),
    # JSON has no infinity.
    "vector_norm": lambda ord, **arguments: torch.linalg.vector_norm(ord=float(ord), **arguments),
    "cdist": lambda p=2, **arguments: torch.cdist(p=float(p), **arguments),
    "slogdet": signed_logarithm,
    "unique": unique,
    "einsum": of_list(torch.einsum, "equation"),
    "softsign": in_order(torch.nn.functional.softsign, "input"),
    "argsort": lambda **arguments: torch.argsort(**arguments, stable=True),
    "repeat": in_order(Tensor.repeat, "input", "repeats"),
    "Tensor.unfold": in_order(Tensor.unfold, "input"),
    "scatter": in_order(torch.scatter, "input", "dim", "index", "src"),
    "getitem": lambda input, subscript, **tensors: input[items_of(subscript, tensors)],
    "setitem": setitem,
})


def shape(*ranks: int) -> list[int]:
    return [pick(0, 1, 1, 2, 2, 3, 3, 3, 4, 5, 5, 7) for _ in range(pick(*ranks or (0, 1, 1, 2, 2, 3, 3, 4)))]


def floats(sizes: list[int]) -> Tensor:
    """Spread out, or with ties and zeros, or with a value that is not finite."""
    x = pick(randn(sizes), randn(sizes) * 3, torch.rand(sizes), randint(-2, 3, sizes) / pick(1, 2))
    if x.numel() > 0 and random.random() < 0.2:
        x.view(-1)[randint(x.numel(), (2,))] = pick(NAN, NAN, INF, -INF)
    return x


def values(sizes: list[int]) -> Tensor:
    return floats(sizes) if random.random() < 0.7 else randint(-4, 5, sizes).to(pick(*WHOLE))


def like(x: Tensor, sizes: list[int]) -> Tensor:
    return floats(sizes) if x.is_floating_point() else randint(-4, 5, sizes).to(x.dtype)


def narrower(sizes: list[int]) -> list[int]:
    return [pick(size, size, 1) for size in sizes[random.randint(0, len(sizes)) * pick(0, 1) :]]


def axis(x: Tensor) -> int:
    return random.randrange(-max(x.dim(), 1), max(x.dim(), 1))


def axes(x: Tensor) -> list[int]:
    rank = max(x.dim(), 1)
    return [dim - pick(0, rank) for dim in random.sample(range(rank), random.randint(1, rank))]


def places(size: int, sizes: list[int], low: int = 0) -> Tensor:
    return randint(low, max(size, low + 1), sizes)


def differentiated_if_finite(case: Case) -> Case:
    """Where a result is not finite, it depends on the formula whether its gradient is NaN, infinite or 0."""
    case.has_gradients = all(x.isfinite().all() for x in case.inputs.values())
    return case


def mathematics() -> Iterator[Case]:
    yield from (call(op, input=values(shape())) for op in UNARY.split())
    yield call("softsign", input=floats(shape()))
    yield call("bitwise_not", input=randint(-9, 9, shape()).to(pick(*WHOLE)))
    # At NaN, PyTorch's gradient of these is NaN in its vector loop and a number in its scalar one.
    yield call("selu", input=floats(shape()).nan_to_num(0, INF, -INF))
    yield call("celu", input=floats(shape()).nan_to_num(0, INF, -INF), alpha=pick(None, 0.5, -2.0))
    for op in BINARY.split():
        x = randint(-9, 9, shape()).to(pick(*WHOLE)) if op.startswith("bitwise") else values(shape())
        sizes = narrower(list(x.shape))
        other = pick(like(x, sizes), like(x, sizes), randint(1, 4, sizes) * pick(1, -1), pick(2, -3, 0.75))
        if isinstance(other, Tensor) or op not in ("atan2", "logaddexp", "logical_xor", "maximum", "minimum"):
            yield call(op, input=x, other=other)
    x = values(shape())
    y, z = (like(x, narrower(list(x.shape))) for _ in range(2))
    yield from (call(op, input=x, other=pick(y, 2), alpha=pick(2, -3, 0.5)) for op in ("add", "sub"))
    yield call("div", input=x, other=pick(y, 2, -3, 0.4), rounding_mode=pick("floor", "trunc"))
    yield from (call(op, input=y, tensor1=x, tensor2=z, value=maybe(pick(2, -0.5 if x.is_floating_point() else -3)))
                for op in ("addcmul", "addcdiv"))
    yield call("lerp", input=x, end=y, weight=pick(z, 0.25, 1, -2.0))
    yield differentiated_if_finite(call("clamp", input=x, min=maybe(y), max=maybe(z)))
    yield call("clamp_min", input=x, min=pick(y, 0, 0.5))
    yield call("clamp_max", input=x, max=pick(y, 1, -0.5))
    yield call("isclose", input=x, other=y, rtol=maybe(0.4), atol=maybe(1.1), equal_nan=maybe(True))
    yield call("round", input=floats(shape()) * 77, decimals=pick(1, 2, -1))
    yield differentiated_if_finite(call("logit", input=floats(shape()), eps=pick(0.125, 0.25)))
    yield call("nan_to_num", input=floats(shape()) / randint(2, (1,)), nan=maybe(2.0), posinf=3.0, neginf=-4.0)
    yield call("glu", input=floats([2, *shape(0, 1), 6]), dim=pick(0, -1))
    yield call("logspace", start=pick(-2, 0.5), end=pick(-3, 2), steps=pick(0, 1, 6), base=maybe(2))


def reductions() -> Iterator[Case]:
    def tall() -> Tensor:
        return values(pick(shape(), shape(), shape(), [70, 3], [2, 60]))

    for op in ("sum", "mean", "amax", "amin", "any", "all"):
        x, dtype = tall(), pick(None, "float64", "int64") if op in ("sum", "mean") else None
        yield call(op, input=x, dim=axes(x), keepdim=maybe(True), dtype=dtype)
    x = tall()
    yield call("logsumexp", input=x, dim=axes(x), keepdim=maybe(True))
    yield call("count_nonzero", input=x, dim=maybe(axes(x)))
    for op in ("max", "min", "median", "prod", "argmax", "argmin"):
        x = tall()
        x = x if x.numel() else x.float()  # PyTorch's median of no integers is NaN, converted.
        yield call(op, input=x, **pick({}, {"dim": axis(x)}, {"dim": axis(x), "keepdim": True}))
    for op in ("var_mean", "std_mean", "var", "std"):
        # With an infinity, PyTorch's running mean is that or NaN, depending on the order.
        x = floats(shape()).nan_to_num(NAN, NAN, NAN) if op.endswith("mean") else floats(shape())
        yield differentiated_if_finite(call(op, input=x, dim=maybe(axes(x)), correction=pick(0, 1), keepdim=maybe(True)))
    for op in ("cumsum", "cumprod"):
        x = values(shape())
        case = call(op, input=x, dim=axis(x), dtype=pick(None, None, "float64", "int8"))
        yield differentiated_if_finite(case) if op == "cumprod" else case
    x = floats(shape())
    order = pick(0, 1, 2, 2, 3, 0.5, -1, "inf")
    yield differentiated_if_finite(call("vector_norm", x=x, ord=order, dim=maybe(axes(x)), keepdim=maybe(True)))
    x = values(shape(1, 2, 3))
    yield call("diff", input=x, n=pick(0, 1, 1, 2, 9), dim=axis(x), prepend=maybe(x.flip(0)), append=maybe(x.clone()))
    x = tall()
    yield call("argsort", input=x, dim=axis(x), descending=maybe(True))
    yield call("unique", input=x.nan_to_num(), return_inverse=maybe(True), return_counts=maybe(True), dim=maybe(axis(x)))
    batch = shape(0, 0, 1, 2)
    sequence, x = randint(-3, 4, [*batch, pick(0, 1, 2, 6, 19)]) / 2, values([*batch, pick(1, 11)])
    side = pick({}, {"right": True}, {"side": "right"})
    yield call("searchsorted", sorted_sequence=sequence.sort().values, input=x, **side)
    yield call("searchsorted", sorted_sequence=sequence, input=x, sorter=sequence.argsort(), **side)
    yield call("bucketize", input=values(shape()), boundaries=torch.tensor([-1, 0, 0, 2]) * pick(1, 0.5), right=maybe(True))
    count = pick(0, 1, 9)
    yield call("bincount", input=randint(6, (count,)).to(pick(*WHOLE)), weights=maybe(randint(9, (count,))),
               minlength=maybe(4))


def shapes() -> Iterator[Case]:
    x = values(shape())
    size = x.shape[dim := axis(x)] if x.dim() else (dim := 0) + 1
    if x.dim() and size:
        yield call("unbind", input=x, dim=dim)
    yield call("unflatten", input=x, dim=dim, sizes=pick([-1, 1], [1, size], [2, -1]))
    yield call("repeat", input=x, repeats=[pick(0, 1, 1, 2, 2, 3) for _ in range(x.dim() + pick(0, 1))])
    yield call("tile", input=x, dims=[pick(1, 2) for _ in range(pick(1, 2, 4))])
    yield call("repeat_interleave", input=x, repeats=pick(0, 2, randint(3, (size,)), randint(3, (1,))),
               dim=pick(dim, dim, None))
    source = axes(x)
    yield call("movedim", input=x, source=source, destination=random.sample(range(max(x.dim(), 1)), len(source)))
    yield call("swapaxes", input=x, axis0=axis(x), axis1=axis(x))
    yield call("roll", input=x,
               **pick({"shifts": [pick(1, -9)]}, {"shifts": [pick(0, 1, -2, 11) for _ in source], "dims": source}))
    yield call("Tensor.unfold", input=x, dimension=dim, size=random.randint(0, size), step=pick(1, 1, 2, 3))
    yield call("broadcast_to", input=values(narrower(list(x.shape))), size=[2, *x.shape])
    yield call("tensor_split", input=x, dim=dim,
               **pick({"sections": pick(1, 2, 4)}, {"indices": pick([1], [2, 1, -1], [1, 9])}))
    x = values(shape(2, 2, 3, 4))
    yield call("diagonal", input=x, offset=pick(0, 0, 1, -2, 9), dim1=axis(x), dim2=axis(x))
    yield call("diag_embed", input=x, offset=pick(0, 1, -2), dim1=axis(x), dim2=pick(-1, axis(x)))
    yield call("diag", input=values(shape(1, 2)), diagonal=pick(0, 1, -2))
    yield call("meshgrid", **{f"t{i}": randn(shape(0, 1, 1)) for i in range(pick(1, 2, 3))}, indexing=pick("ij", "xy"))
    sizes = shape(0, 1, 2, 3)
    yield from (call(op, t0=values(sizes), t1=floats(sizes)) for op in ("hstack", "vstack"))


def subscript_of(x: Tensor) -> dict[str, Any]:
    items: list[str] = []
    tensors, dim, common = {}, 0, shape(1, 1, 2)
    while dim < x.dim() and random.random() < 0.9:
        kind = pick("int", "slice", "slice", "list", "list", "mask", "None", "...")
        size, name = x.shape[dim], f"t{len(items)}"
        if kind == "int":
            items.append(str(places(size, [], -size).item()))
        elif kind == "slice":
            items.append(f"{pick('', '', 1, -2, 9)}:{pick('', '', 2, -1, 9)}:{pick('', '', 2)}")
        elif kind in ("list", "mask"):
            covered = list(x.shape[dim : dim + pick(0, 1, 1, 2)])
            tensors[name] = randn(covered) > -0.5 if kind == "mask" else places(size, narrower(common), -size)
            dim += len(covered) - 1 if kind == "mask" else 0
            items.append(name)
        elif kind not in items:
            items.append(kind)
            dim = random.randint(dim, x.dim()) - 1 if kind == "..." else dim - 1
        else:
            continue
        dim += 1
    if "..." in items:
        items += [":"] * (x.dim() - dim)
    return {"subscript": ",".join(items or ["..."]), **tensors}


def subscripts() -> Iterator[Case]:
    for _ in range(4):
        x = values(shape(0, 1, 2, 3, 3, 4, 4))
        subscript = subscript_of(x)
        try:
            part = list(FUNCTIONS["getitem"](x, **subscript).shape)
        except (IndexError, RuntimeError):
            continue
        yield call("getitem", input=x, **subscript)
        yield call("setitem", input=x, values=pick(1, like(x, part), like(x, narrower(part))), **subscript)
    x = values([3, 4, 2])
    yield call("setitem", input=x, subscript="t0,t1", t0=places(3, [5, 1], -3), t1=places(4, [3]), values=like(x, [3, 2]),
               accumulate=True)


def scatters() -> Iterator[Case]:
    x = values(shape())
    dim = axis(x)
    size = x.shape[dim] if x.dim() else 1
    part = [pick(1, 4, 9) if i == dim % x.dim() else pick(n, n, n, n // 2) for i, n in enumerate(x.shape)]
    index, src = places(size, part), like(x, part)
    yield call("gather", input=x, dim=dim, index=index)
    yield call("scatter", input=x, dim=dim, index=index, src=pick(src, src, 1))
    yield call("scatter", input=x.long(), dim=dim, index=index, src=pick(3, randint(5, [n + 1 for n in part])),
               reduce=pick("add", "multiply"))
    yield call("scatter_add", input=x, dim=dim, index=index, src=src)
    for reduce in ("sum", "prod", "mean", "amax", "amin"):
        case = call("scatter_reduce", input=x, dim=dim, index=index, src=src, reduce=reduce, include_self=maybe(False))
        yield differentiated_if_finite(case) if reduce == "prod" else case
    yield call("take_along_dim", input=x, indices=places(size, [pick(n, 1) for n in x.shape], -size),
               dim=pick(dim, dim, None))
    index = places(size, [pick(0, 1, 6) * (size > 0) if x.dim() else 1])
    source = like(x, [len(index) if i == dim % x.dim() else n for i, n in enumerate(x.shape)])
    yield call("index_select", input=x, dim=dim, index=index)
    yield call("index_add", input=x, dim=dim, index=index, source=source, alpha=maybe(2))
    yield call("index_copy", input=x, dim=dim, index=index, source=source)
    yield call("index_fill", input=x, dim=dim, index=index - pick(0, size), value=pick(1, like(x, [])))
    mask = randn(narrower(list(x.shape))) > 0
    yield call("masked_fill", input=x, mask=mask, value=like(x, []))
    yield call("masked_select", input=pick(x, values(narrower(list(x.shape)))), mask=mask)
    yield call("nonzero", input=x)


def einsum() -> Case:
    sizes = {label: pick(0, 1, 2, 2, 2, 3, 3, 4, 5) for label in "abcdZ"}
    batch, terms, tensors = shape(1, 2), [], {}
    for i in range(pick(1, 2, 2, 2, 3, 4)):
        labels, dots = random.choices("abcdZ", k=pick(0, 1, 2, 2, 3)), pick("", "", "...")
        own = {label: pick(*[size] * 7, 1) for label, size in sizes.items()}
        terms.append(dots + "".join(labels))
        tensors[f"t{i}"] = randn((narrower(batch) if dots else []) + [own[label] for label in labels])
    used = sorted(set("".join(terms)) - {"."})
    output = "".join(random.sample(used, random.randint(0, len(used)))) + pick("", "...")
    return call("einsum", equation=", ".join(terms) + pick("", *[f" -> {output}"] * 3), **tensors)


def matrices() -> Iterator[Case]:
    yield from (einsum() for _ in range(4))
    b, n, m, k = (pick(0, 1, 2, 3, 3, 5, 5, 9) for _ in range(4))
    forms = {"mm": ([n, k], [k, m]), "bmm": ([b, n, k], [b, k, m]), "mv": ([n, k], [k]), "dot": ([k], [k]),
             "outer": ([n], [m])}
    yield from (call(op, input=randn(left), other=randn(right)) for op, (left, right) in forms.items())
    scales = {"beta": pick(None, 0, 0.5), "alpha": maybe(-2)}
    yield call("addmm", input=floats(narrower([n, m])), mat1=randn(n, k), mat2=randn(k, m), **scales)
    yield call("baddbmm", input=floats(narrower([b, n, m])), batch1=randn(b, n, k), batch2=randn(b, k, m), **scales)
    batch = shape(0, 0, 1, 2)
    points = [pick(randn(sizes), randint(2, sizes).float())
              for sizes in ([*batch, n, k], [*narrower(batch), pick(m, 27), k])]
    yield call("cdist", x1=points[0], x2=points[1], p=pick(None, None, 0, 1, 1.5, 3, "inf"))
    x = floats(shape(1, 2, 3))
    yield differentiated_if_finite(call("cosine_similarity", x1=x, x2=floats(narrower(list(x.shape))), dim=axis(x)))
    yield call("normalize", input=x, p=maybe(pick(1, 3)), dim=axis(x), eps=maybe(1.25))
    yield call("cross", input=values([n, 3, m]).float(), other=randn(pick(n, 1), 3, m), dim=pick(1, -2))
    a = randn(*batch, n, n) + torch.eye(n)[torch.randperm(n)] * pick(3, -4)
    left = pick(True, True, False)
    sides = randn([*narrower(batch), *([n, m] if left else [m, n])])
    yield call("solve", A=a, B=pick(sides, randn(n), randn(*batch, n)) if left else sides, left=left)
    yield from (call(op, A=a) for op in ("inv", "slogdet"))
    yield call("solve_triangular", input=randn(*batch, n, n) / 2 + 2 * torch.eye(n), B=sides, upper=pick(False, True),
               left=left,
               unitriangular=maybe(True))
    yield call("cholesky", input=a @ a.mT + torch.eye(n) + randn(a.shape) / math.sqrt(9 + n), upper=maybe(True))


def tensors(rounds: int) -> Iterator[Case]:
    for _ in range(rounds):
        yield from (*mathematics(), *reductions(), *shapes(), *subscripts(), *scatters(), *matrices())
