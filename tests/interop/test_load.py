"""What llm-compressor writes loads in met, and gives the logits that transformers gives."""

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
from support.logits import divergences, met_logits, rms_gap
from tiny import checkpoint, quantized

CONFIG = quantized.LLAMA | dict(hidden_size=256, architectures=["LlamaForCausalLM"])
IDS = checkpoint.tokens()[:128]
EXACT_CACHE = ["--kv-cache-dtype", "f32"]


def compress(folder, modifier, **keys):
    """The model is FP32, so that its scales are saved as transformers then uses them."""
    checkpoint.write(folder / "plain", CONFIG, quantized.plain_tensors(CONFIG))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "plain", dtype=torch.float32)
    ids = (np.abs(checkpoint.noise("calibration", 8 * 64)) * 249).astype(int).reshape(8, 64)
    oneshot(
        model=model,
        processor=transformers.AutoTokenizer.from_pretrained(folder / "plain"),
        recipe=modifier(**dict(ignore=["lm_head"]) | keys),
        dataset=Dataset.from_dict(dict(input_ids=ids, attention_mask=np.ones_like(ids))),
        num_calibration_samples=len(ids),
    )
    model.save_pretrained(folder / "out", save_compressed=True)
    return folder / "out"


@pytest.mark.parametrize(
    ("modifier", "scheme", "bar"),
    [
        *[(QuantizationModifier, scheme, 1e-3) for scheme in ["W4A16", "W4A16_ASYM", "W8A16"]],
        (GPTQModifier, "W4A16", 1e-3),
        # transformers unpacks these to BF16.
        (QuantizationModifier, "NVFP4A16", 1e-2),
        (QuantizationModifier, "MXFP4A16", 1e-2),
    ],
)
def test_weight_only_schemes(build, tmp_path, transformers_logits, modifier, scheme, bar):
    model = compress(tmp_path, modifier, scheme=scheme)
    gap = rms_gap(met_logits(build, model, IDS, *EXACT_CACHE), transformers_logits(model, IDS))
    print(f"gap {gap:.1e}")
    assert gap < bar


def assert_follows(expected, rounded, unrounded):
    """Inputs near a tie round either way, so the bar is the divergence with no rounding at all."""
    gap, bar = divergences(rounded, expected).mean(), divergences(unrounded, expected).mean()
    print(f"KL {gap:.1e}, unrounded {bar:.1e}")
    assert gap < bar / 2


@pytest.mark.parametrize("scheme", ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "NVFP4", "MXFP4"])
def test_schemes_that_round_inputs(build, tmp_path, transformers_logits, scheme):
    model = compress(tmp_path, QuantizationModifier, scheme=scheme)
    assert_follows(
        transformers_logits(model, IDS),
        met_logits(build, model, IDS, *EXACT_CACHE),
        met_logits(build, model, IDS, *EXACT_CACHE, "--activation-quantization", "bf16"),
    )


@pytest.mark.parametrize("strategy", ["tensor", "attn_head"])
def test_cache_scales(build, tmp_path, transformers_logits, strategy):
    cache = quantized.FP8 | dict(strategy=strategy)
    model = compress(tmp_path, QuantizationModifier, scheme="W8A16", kv_cache_scheme=cache)
    assert_follows(
        transformers_logits(model, IDS),
        met_logits(build, model, IDS),
        met_logits(build, model, IDS, *EXACT_CACHE),
    )
