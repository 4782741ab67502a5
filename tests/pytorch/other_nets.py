"""Nets that other people wrote, at small sizes. `NETS[name]()` gives a module and its arguments."""

import torch
import transformers as hf
from monai.networks import nets as monai
from torch import nn


def _scans(side, axes=3):
    return {"args": (torch.randn(2, 1, *[side] * axes),)}


def _text(**more):
    mask = (torch.arange(12) < torch.tensor([[12], [7], [9]])).long()
    return {"input_ids": torch.randint(3, 90, (3, 12)), "attention_mask": mask, **more}


def _images(side=32):
    return {"pixel_values": torch.randn(3, 3, side, side)}


def _transformer(**options):
    module = nn.Transformer(64, 4, 2, 2, 128, 0.0, "gelu", batch_first=True, **options)
    padding = torch.arange(14) >= torch.tensor([[14], [6], [9]])
    return module, {
        "src": torch.randn(3, 14, 64),
        "tgt": torch.randn(3, 10, 64),
        "tgt_mask": nn.Transformer.generate_square_subsequent_mask(10),
        "src_key_padding_mask": padding,
        "memory_key_padding_mask": padding,
    }


def _without_dropout(module):
    for layer in module.modules():
        if isinstance(layer, nn.Dropout3d):
            layer.p = 0.0
    return module


def _from_config(name, arguments, **settings):
    """Without dropout, so that two runs can be compared."""
    kind = getattr(hf, name)
    config = kind.config_class(**settings)
    for key, value in config.to_dict().items():
        if isinstance(value, float) and "drop" in key:
            setattr(config, key, 0.0)
    return kind(config), arguments


_LAYERS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_ENCODER = {**_LAYERS, "intermediate_size": 128}
_WORDS = {"vocab_size": 96, "bos_token_id": 1, "eos_token_id": 2}

NETS = {
    "monai UNet": lambda: (monai.UNet(3, 1, 3, (8, 16, 32), (2, 2), num_res_units=2), _scans(16)),
    "monai BasicUNet": lambda: (monai.BasicUNet(2, 1, 2, (8, 8, 16, 16, 32, 8)), _scans(96, 2)),
    "monai DynUNet": lambda: (
        monai.DynUNet(3, 1, 2, [3, 3, 3], [1, 2, 2], [2, 2], (8, 16, 32), res_block=True),
        _scans(16),
    ),
    "monai SegResNet": lambda: (
        monai.SegResNet(blocks_down=(1, 2, 2), blocks_up=(1, 1)),
        _scans(16),
    ),
    "monai AttentionUnet": lambda: (monai.AttentionUnet(3, 1, 2, (8, 16, 32), (2, 2)), _scans(16)),
    "monai VNet": lambda: (_without_dropout(monai.VNet(2, 1, 2)), _scans(32, 2)),
    "monai DenseNet": lambda: (monai.DenseNet(2, 1, 4, 16, 8, (2, 3, 2)), _scans(48, 2)),
    "monai UNETR": lambda: (monai.UNETR(1, 2, 32, 8, 48, 96, 4, spatial_dims=2), _scans(32, 2)),
    "monai SwinUNETR": lambda: (
        monai.SwinUNETR(1, 2, depths=(2, 1, 1, 1), feature_size=12, spatial_dims=2),
        _scans(64, 2),
    ),
    "BERT": lambda: _from_config("BertForMaskedLM", _text(), vocab_size=96, **_ENCODER),
    "GPT-2": lambda: _from_config("GPT2LMHeadModel", _text(use_cache=False), **_WORDS, **_LAYERS),
    "Llama": lambda: _from_config(
        "LlamaForCausalLM", _text(use_cache=False), num_key_value_heads=2, **_WORDS, **_ENCODER
    ),
    "T5": lambda: _from_config(
        "T5ForConditionalGeneration",
        _text(decoder_input_ids=torch.randint(90, (3, 7)), use_cache=False),
        vocab_size=96,
        d_model=64,
        d_kv=16,
        d_ff=128,
        num_layers=2,
    ),
    "ViT": lambda: _from_config(
        "ViTForImageClassification", _images(), image_size=32, patch_size=8, **_ENCODER
    ),
    "Swin": lambda: _from_config(
        "SwinForImageClassification",
        _images(),
        image_size=32,
        embed_dim=24,
        depths=[2, 2],
        num_heads=[2, 4],
        window_size=4,
    ),
    "ConvNeXt V2": lambda: _from_config(
        "ConvNextV2ForImageClassification", _images(), hidden_sizes=[16, 24, 32, 48], depths=[1] * 4
    ),
    "ResNet": lambda: _from_config(
        "ResNetForImageClassification", _images(64), hidden_sizes=[32, 32, 64, 64], depths=[1] * 4
    ),
    "Whisper": lambda: _from_config(
        "WhisperModel",
        {
            "input_features": torch.randn(2, 80, 60),
            "decoder_input_ids": torch.randint(90, (2, 7)),
            "use_cache": False,
        },
        d_model=48,
        encoder_layers=1,
        decoder_layers=1,
        max_source_positions=30,
        **{"encoder_ffn_dim": 96, "decoder_ffn_dim": 96, "pad_token_id": 0, **_WORDS},
        decoder_start_token_id=1,
    ),
    "nn.Transformer": _transformer,
    "nn.Transformer, norm first": lambda: _transformer(norm_first=True),
}
