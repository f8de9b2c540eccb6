"""Writes the files in this folder, and the program cases in tests/parity/cases. It needs PyTorch and transformers."""

import argparse
import collections
import json
import random
import sys
import zipfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from torch import nn, randn
from torch.export import Dim

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[2] / "benchmarks/pytorch"))
import program_cases  # noqa: E402
import programs  # noqa: E402


def shrink(path):
    """Stack traces name the files of one machine, and take most of the room."""
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist() if "sample_inputs" not in name}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for name, data in members.items():
            if name.endswith("models/model.json"):
                data = json.dumps(json.loads(data, object_hook=lambda o: {k: o[k] for k in o if k != "stack_trace"}))
            target.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def export(name, model, *inputs, sizes=None, decomposed=False):
    program = torch.export.export(model, inputs, dynamic_shapes=sizes)
    torch.export.save(program.run_decompositions() if decomposed else program, HERE / f"{name}.pt2")
    shrink(HERE / f"{name}.pt2")


class DropPath(nn.Module):
    def forward(self, x):
        return x / 0.5 * (0.5 + torch.rand(x.size(0), 1, 1, 1)).floor_() if self.training else x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True))
        self.branch = nn.Conv2d(16, 16, 1).requires_grad_(False)
        self.path, self.drop, self.head = DropPath(), nn.Dropout(0.5), nn.Linear(16, 2)
        self.register_buffer("gain", torch.tensor(2.0), persistent=False)

    def forward(self, x):
        x = self.body(x)
        y = self.path(self.branch(x))
        y += x
        return self.head(self.drop(y.relu_().mean((2, 3)))) * self.gain


class Pairs(nn.Module):
    def forward(self, x, scale, batch):
        return x.view(-1, 2, 3).sum(1) * scale + batch["shift"], None, x.size(0) // 2


class Branches(nn.Module):
    def forward(self, x):
        return x + 1 if x.size(0) % 3 == 0 else x - 1


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs().cummax(-1).values


def write_models():
    net, x = Net(), randn(4, 3, 6, 6)
    sizes = [{0: Dim("batch", max=64)}]
    export("net", net, x, sizes=sizes)
    export("net_decomposed", net, x, sizes=sizes, decomposed=True)
    export("net_in_eval", net.eval(), x, sizes=sizes)
    save_file({"input": x, "output": net(x).detach()}, HERE / "net.safetensors")
    half = Dim("half")
    export("pairs", Pairs(), randn(6, 3), 5, {"shift": randn(3, 3)}, sizes=[{0: 2 * half}, None, {"shift": {0: half}}])
    export("branches", Branches(), randn(6), sizes=[{0: Dim.AUTO}])
    export("lacking", nn.Sequential(nn.Embedding(5, 4, scale_grad_by_freq=True), Spectrum()), torch.tensor([1, 2]))


def write_loss():
    model = programs.Function(lambda layer, x, y: (layer(x) - y).square().mean(), nn.Linear(9, 2))
    x, y, losses = randn(5, 9), randn(5, 2), []
    export("loss", model, x, y)
    adamw = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _ in range(3):
        adamw.zero_grad()
        losses.append(model(x, y))
        losses[-1].backward()
        adamw.step()
    save_file({"input.0": x, "input.1": y, "losses": torch.stack(losses).detach()}, HERE / "loss.safetensors")


def stale(x):
    line = x * 2
    grid = torch.meshgrid(line, x, indexing="ij")[0]
    line += 1
    return grid


def products(x):
    with torch.autocast("cpu", enabled=False):
        exact = x @ x
    product = x @ x
    logits = (x @ x).float()
    logits[:, 0] = 0
    return exact, product, logits, torch.arange(512).type_as(product)


def write_others():
    export("products", programs.Function(products), randn(3, 3))
    export("stale", programs.Function(stale), randn(3))
    export("alpha_dropout", nn.AlphaDropout(0.3), randn(3), sizes=[{0: Dim.AUTO}])
    # PyTorch runs a mixture's experts only in float32, so this is no parity case.
    sizes = {"vocab_size": 9, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MixtralConfig(num_hidden_layers=1, num_local_experts=4, initializer_range=0.5, **sizes)
    mixtral, x = transformers.AutoModel.from_config(config), randn(2, 5, 8)
    model = programs.Function(lambda m, x: m(inputs_embeds=x, use_cache=False)[0], mixtral)
    export("mixture", model, x)
    y = model(x.requires_grad_())
    gradient = torch.autograd.grad(y[..., 0].sum(), x)[0]
    save_file({"input": x.detach(), "output": y.detach(), "gradient": gradient}, HERE / "mixture.safetensors")


def write_saved():
    grid = torch.arange(12.0).view(3, 4)
    layer = nn.Linear(2, 1)
    adam = torch.optim.Adam(layer.parameters(), lr=0.25)
    layer(torch.ones(2)).backward()
    adam.step()
    types = ["float64", "float16", "bfloat16", "float8_e4m3fn", "int32", "int16", "uint16", "int8", "uint8", "bool"]
    checkpoint = {
        "model": layer.state_dict(), "optimizer": adam.state_dict(), "epoch": 3, "name": "süß", "seed": 2**64 - 1,
        "milestones": collections.Counter([30]), "size": grid.shape, "dtype": torch.float16, "nothing": None,
        "views": [grid, grid.t()[1:, ::2], torch.ones(1).expand(2, 2), torch.zeros(0, 3), nn.Parameter(grid[1, 1])],
        "types": {name: torch.tensor([0, 1, 1]).to(getattr(torch, name)) for name in types},
    }
    torch.save(checkpoint, HERE / "checkpoint.pt")
    torch.save(checkpoint, HERE / "protocol4.pt", pickle_protocol=4)
    torch.save(layer, HERE / "whole_model.pt")


def write_cases(folder):
    folder.mkdir(exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    small = [case for case in programs.transformers() if case[0] in ("llama", "resnet")]
    for case in (*program_cases.features(), *programs.plain(), *small):
        programs.write(case, folder, dynamic=True)
    program_cases.write_operators(folder, 1)
    for path in folder.glob("*.pt2"):
        shrink(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", action="store_true", help="write the program cases in place of this folder's files")
    random.seed(0)
    torch.manual_seed(0)
    if parser.parse_args().cases:
        write_cases(HERE.parents[1] / "parity/cases/programs")
    else:
        write_models()
        write_loss()
        write_saved()
        write_others()
