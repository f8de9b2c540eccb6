"""Parity cases of recurrent layers, transformers and grouped attention."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from case_files import FUNCTIONS, INF, NAN, Case, call, maybe, pick, run_module
from torch import Tensor, nn, randn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

RECURRENT = ("RNN", "GRU", "LSTM")


def run_recurrent(name: str, input: Tensor, h: Tensor | None = None, c: Tensor | None = None,
                  lengths: Tensor | None = None, joined: bool = False, **arguments: Any) -> list[Tensor]:
    """The other arguments are those of the constructor, and the parameters."""
    parameters = {key: value for key, value in arguments.items() if isinstance(value, Tensor)}
    layer = getattr(nn, name)(**{key: value for key, value in arguments.items() if key not in parameters})
    first = arguments.get("batch_first", False)
    given = input if lengths is None else pack_padded_sequence(input, lengths, first, enforce_sorted=False)
    result = torch.func.functional_call(layer, parameters, (given, h if c is None else (h, c)), strict=True)
    output, *state = [result] if isinstance(result, Tensor) else result
    if lengths is not None:
        output = pad_packed_sequence(output, first, total_length=input.size(int(first)))[0]
    results = [output, *(state[0] if name == "LSTM" else state)]
    return [torch.cat([part.flatten() for part in results])] if joined else results


FUNCTIONS.update({
    **{name + kind: partial(run_recurrent, name + kind) for name in RECURRENT for kind in ("", "Cell")},
    "Transformer": partial(run_module, nn.Transformer),
    "generate_square_subsequent_mask": nn.Transformer.generate_square_subsequent_mask,
})


def module(name: str, made: dict[str, Any], **called: Any) -> Case:
    parameters = getattr(nn, name)(**made).named_parameters()
    return call(name, **made, **called, **{key: randn(value.shape) / 3 for key, value in parameters})


def spoiled(case: Case) -> Case:
    """With NaN or an infinity in one argument. The results are joined, since infinite gradients do not add up."""
    key = pick("input", *(key for key, value in case.inputs.items() if value.is_floating_point()))
    value = case.inputs[key].clone()
    if value.numel() > 0:
        value.view(-1)[random.randrange(value.numel())] = pick(NAN, NAN, INF, -INF)
    return Case("", case.op, case.inputs | {key: value}, case.attrs | {"joined": True})


def recurrent(name: str) -> Iterator[Case]:
    inputs, hidden, steps = pick(1, 3, 4), pick(1, 2, 5), pick(1, 2, 5, 11, 19)
    batch = pick([], [0], [1], [3], [3], [10], [10])
    made: dict[str, Any] = {"input_size": inputs, "hidden_size": hidden, "bias": pick(False, True, True)}
    if name == "RNN":
        made["nonlinearity"] = pick("tanh", "relu")

    def state(front: list[int], outputs: int) -> dict[str, Tensor]:
        cell = {"c": randn(*front, hidden)} if name == "LSTM" else {}
        return dict(pick({}, {"h": randn(*front, outputs), **cell}))

    yield module(name + "Cell", made, input=randn(*batch, inputs), **state(batch, hidden))
    made |= {"num_layers": pick(1, 2), "bidirectional": pick(False, True), "batch_first": pick(False, True)}
    if name == "LSTM":
        made["proj_size"] = pick(0, random.randrange(hidden))
    case = module(name, made,
                  input=randn(*batch, steps, inputs) if made["batch_first"] else randn(steps, *batch, inputs),
                  lengths=maybe(torch.randint(1, steps + 1, batch)) if batch and batch[0] > 0 else None,
                  **state([made["num_layers"] * (1 + made["bidirectional"]), *batch], made.get("proj_size") or hidden))
    yield case
    if pick(False, True):
        yield spoiled(case)


def transformer() -> Case:
    batch, first = pick([], [2], [2]), pick(False, True)

    def sequence(length: int) -> Tensor:
        return randn(*batch, length, 4) if first else randn(length, *batch, 4)

    def forbidden(*shape: int) -> Tensor:
        return (randn(shape) > 0.5).index_fill(-1, torch.tensor([0]), False)

    def masks(name: str, queries: int, keys: int) -> dict[str, Any]:
        causal = {f"{name}_mask": torch.ones(queries, keys).triu(1).bool(), f"{name}_is_causal": True}
        return {f"{name}_key_padding_mask": maybe(forbidden(*batch, keys)),
                **pick({}, {f"{name}_mask": forbidden(queries, keys)}, causal)}

    made = {"d_model": 4, "nhead": pick(1, 2), "num_encoder_layers": pick(1, 2), "num_decoder_layers": pick(1, 2),
            "dim_feedforward": 5, "dropout": 0.0, "activation": pick("relu", "gelu"), "layer_norm_eps": pick(1e-5, 0.1),
            "batch_first": first, "norm_first": pick(False, True), "bias": pick(False, True)}
    return module("Transformer", made, src=sequence(5), tgt=sequence(3), **masks("src", 5, 5), **masks("tgt", 3, 3),
                  **masks("memory", 3, 5))


def grouped_attention() -> Case:
    batch, keys = pick([], [2]), pick(1, 2, 3, 6)
    mask = pick(None, None, randn(3, 4), randn(6, 1, 4), randn(*batch, 1, 3, 4) > -1, randn(*batch, 6, 3, 4))
    return call("scaled_dot_product_attention", query=randn(*batch, 6, 3, 5), key=randn(*batch, keys, 4, 5),
                value=randn(*batch, pick(keys, keys, 1, 2, 3), 4, 2), attn_mask=mask,
                is_causal=maybe(True) if mask is None else None, enable_gqa=True)


def sequences(rounds: int) -> Iterator[Case]:
    for _ in range(rounds):
        for name in RECURRENT:
            yield from recurrent(name)
        yield grouped_attention()
    for _ in range((rounds + 2) // 3):
        yield transformer()
        yield call("generate_square_subsequent_mask", sz=pick(0, 1, 4))
