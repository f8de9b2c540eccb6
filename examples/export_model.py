"""Exports a pretrained Hugging Face model, with its training data, for build/bin/fine_tune_exported."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn


class Logits(nn.Module):
    """A Hugging Face model returns a class of its own, and a program should return tensors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run export", description=__doc__)
    parser.add_argument("name", help="such as facebook/dinov2-small, microsoft/resnet-50 or distilbert/distilgpt2")
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument("--classes", type=int, help="for an image model: the outputs of its new last layer")
    data.add_argument("--text", type=Path, help="for a language model: a UTF-8 file, which becomes tokens.npy")
    parser.add_argument("--out", type=Path, default=Path("runs/exported"), help="the folder for model.pt2")
    parser.add_argument("--no-dropout", action="store_true", help="so that the losses can be compared with PyTorch's")
    args = parser.parse_args()

    torch.manual_seed(0)
    args.out.mkdir(parents=True, exist_ok=True)
    config = transformers.AutoConfig.from_pretrained(args.name)
    if args.no_dropout:
        config.update({key: 0.0 for key, value in config.to_dict().items() if "drop" in key and isinstance(value, float)})
    sizes: dict[int, Any] = {0: torch.export.Dim.AUTO}
    if args.text:
        try:
            text = args.text.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            parser.error(f"cannot read {args.text} as UTF-8 text: {error}")
        tokens = transformers.AutoTokenizer.from_pretrained(args.name)(text, verbose=False)["input_ids"]
        np.save(args.out / "tokens.npy", np.array(tokens, dtype=np.int64))
        config.use_cache = False
        model = transformers.AutoModelForCausalLM.from_pretrained(args.name, config=config, dtype=torch.float32)
        example = torch.zeros(2, 16, dtype=torch.int64)
        sizes[1] = torch.export.Dim.AUTO
    else:
        config.num_labels = args.classes
        model = transformers.AutoModelForImageClassification.from_pretrained(
            args.name, config=config, dtype=torch.float32, ignore_mismatched_sizes=True
        )
        example = torch.zeros(2, 3, 224, 224)
    torch.export.save(torch.export.export(Logits(model).train(), (example,), dynamic_shapes=[sizes]), args.out / "model.pt2")
    print(f"saved {args.out / 'model.pt2'}")


if __name__ == "__main__":
    main()
