"""Writes program cases of the architectures of `transformers`, built small from their configs. Downloads nothing."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as t
from programs import Function, write
from torch import Tensor, nn, randint, randn

Built = tuple[nn.Module, tuple[Tensor, ...]]
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
WORDS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}
GROUPED = {**SMALL, "num_key_value_heads": 1, "head_dim": 16}
TWO_STACKS = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2,
              "decoder_attention_heads": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
PATCHES = {**SMALL, "image_size": 32, "patch_size": 8}
WAVES = {**SMALL, "conv_dim": [8, 8], "conv_stride": [4, 2], "conv_kernel": [6, 3], "num_conv_pos_embeddings": 4,
         "num_conv_pos_embedding_groups": 2}
STAGES = {"image_size": 32, "patch_size": 2, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4}
T5 = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}


def model_of(kind: str, options: dict[str, Any]) -> nn.Module:
    """In eval mode, so that no random numbers are drawn, but for its batch norms."""
    model: nn.Module = t.AutoModel.from_config(t.AutoConfig.for_model(kind, **options)).eval()
    for module in model.modules():
        module.train(isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d))
    return model


def called(model: nn.Module, **inputs: Tensor) -> Built:
    names = list(inputs)
    return Function(lambda m, *given: m(**dict(zip(names, given, strict=True)))[0], model), tuple(inputs.values())


def sentences() -> dict[str, Tensor]:
    mask = torch.arange(9) < torch.tensor([[9], [5], [7], [2]])
    return {"input_ids": randint(3, 99, (4, 9)), "attention_mask": mask.long()}


def text(kind: str, options: dict[str, Any]) -> Built:
    return called(model_of(kind, WORDS | options), **sentences())


def translation(kind: str, options: dict[str, Any]) -> Built:
    return called(model_of(kind, WORDS | options), **sentences(), decoder_input_ids=randint(3, 99, (4, 6)))


def vision(kind: str, options: dict[str, Any]) -> Built:
    return called(model_of(kind, options), pixel_values=randn(4, 3, 32, 32))


def speech(kind: str, options: dict[str, Any]) -> Built:
    return called(model_of(kind, options), input_values=randn(4, 200))


def transcription(kind: str, options: dict[str, Any]) -> Built:
    return called(model_of(kind, WORDS | options), input_features=randn(4, 8, 24), decoder_input_ids=randint(3, 99, (4, 6)))


def captions(kind: str, options: dict[str, Any]) -> Built:
    return called(model_of(kind, options), **sentences(), pixel_values=randn(4, 3, 32, 32))


def alike(kinds: str, options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return dict.fromkeys(kinds.split(), options)


ARCHITECTURES: dict[Callable[[str, dict[str, Any]], Built], dict[str, dict[str, Any]]] = {
    text: {
        **alike("bert roberta electra albert deberta deberta-v2 mpnet convbert modernbert roformer", SMALL),
        **alike("gpt_neox opt bloom falcon phi", SMALL),
        **alike("llama mistral qwen2 qwen3 gemma gemma2 phi3 olmo2", GROUPED),
        "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48},
        "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2},
        "gptj": {"n_embd": 32, "n_layer": 2, "n_head": 2, "rotary_dim": 8},
        "xlnet": {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 48},
        "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
    },
    translation: {**alike("bart marian pegasus m2m_100", TWO_STACKS), "t5": T5, "mt5": T5},
    vision: {
        **alike("vit deit dinov2 clip_vision_model siglip_vision_model", PATCHES),
        "beit": {**PATCHES, "use_relative_position_bias": True},
        "swin": STAGES,
        "swinv2": STAGES,
        "resnet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
        "regnet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1], "groups_width": 8},
        "bit": {"embedding_size": 8, "hidden_sizes": [32, 64], "depths": [1, 1], "num_groups": 2},
        **alike("convnext convnextv2", {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}),
        **alike("mobilenet_v1 mobilenet_v2", {"depth_multiplier": 0.25, "output_stride": 8}),
        "poolformer": {"num_encoder_blocks": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
        "segformer": {"num_encoder_blocks": 2, "hidden_sizes": [8, 16], "depths": [1, 1], "sr_ratios": [2, 1]},
    },
    speech: alike("wav2vec2 hubert wavlm data2vec-audio wav2vec2-conformer", WAVES),
    transcription: {"whisper": {**TWO_STACKS, "num_mel_bins": 8, "max_source_positions": 12}},
    captions: {"clip": {"text_config": SMALL | WORDS, "vision_config": PATCHES, "projection_dim": 8}},
}


def main() -> None:
    known = {kind: (build, options) for build, kinds in ARCHITECTURES.items() for kind, options in kinds.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=known, default=known)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for kind in args.only:
        torch.manual_seed(args.seed)
        build, options = known[kind]
        write((kind, *build(kind, options)), args.folder, dynamic=True)


if __name__ == "__main__":
    main()
