#!/usr/bin/env python3
"""The steps of compare-quality.py that need packages: llmcompressor, which brings most, and gguf.

texts MODEL ROOT WORK
compress MODEL OUT int4|nvfp4 [DATA]    prints the seconds that quantizing took, as JSON
expand MODEL OUT GGUF
"""

import gzip
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

WINDOW = 512  # tokens
WORDS = 600  # are enough for a window

# Files under /usr/share, and how many windows each gives.
TEXTS = {
    "held": {
        **{f"games/fortunes/{name}": 1 for name in ["law", "politics", "science", "wisdom"]},
        "debian-reference/debian-reference.en.txt.gz": 4,
    },
    "calibration": {
        **{f"games/fortunes/{name}": 4 for name in ["art", "cookie", "people", "work"]},
        "doc/jargon-text/jargon.txt.gz": 16,
    },
}


def windows(tokenizer: Any, path: Path, count: int) -> Iterator[str]:
    """Evenly spaced, without rules or layout. Each text encodes to exactly one full window."""
    if not path.exists():
        sys.exit(f"no {path}; install Debian's fortunes, jargon-text and debian-reference-en")
    raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    words = [word for word in raw.decode().split() if any(c.isalnum() for c in word)]
    for number in range(1, count + 1):
        start = len(words) * number // (count + 1)
        ids = tokenizer.encode(" ".join(words[start : start + WORDS])).ids[:WINDOW]
        text = tokenizer.decode(ids)
        if len(ids) != WINDOW or tokenizer.encode(text).ids != ids:
            sys.exit(f"{path}: window {number} does not encode back to its {WINDOW} tokens")
        yield text


def texts(model: str, root: str, work: str) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    for name, files in TEXTS.items():
        lines = [
            json.dumps({"text": text}) + "\n"
            for file, count in files.items()
            for text in windows(tokenizer, Path(root, "usr/share", file), count)
        ]
        Path(work, f"{name}.jsonl").write_text("".join(lines))


def calibration_options(tokenizer: Any, data: str) -> dict[str, Any]:
    from datasets import Dataset

    documents = [json.loads(line)["text"] for line in Path(data).read_text().splitlines()]
    dataset = Dataset.from_dict(dict(tokenizer(documents)))
    return dict(dataset=dataset, num_calibration_samples=len(documents), max_seq_length=WINDOW)


def compress(model: str, out: str, scheme: str, data: str | None = None) -> None:
    """llm-compressor's defaults, but int4 in groups of 64: 128 do not divide SmolLM2's width."""
    with redirect_stdout(sys.stderr):  # it logs to stdout
        import torch
        from llmcompressor import oneshot
        from llmcompressor.modifiers.gptq import GPTQModifier
        from llmcompressor.modifiers.quantization import QuantizationModifier
        from transformers import AutoModelForCausalLM, AutoTokenizer

        int4 = dict(num_bits=4, type="int", symmetric=True, strategy="group", group_size=64)
        forms: dict[str, dict[str, Any]] = {
            "int4": dict(config_groups={"group_0": dict(targets=["Linear"], weights=int4)}),
            "nvfp4": dict(targets="Linear", scheme="NVFP4A16"),
        }
        modifier = GPTQModifier if data else QuantizationModifier
        recipe = modifier(ignore=["lm_head"], **forms[scheme])
        tokenizer = AutoTokenizer.from_pretrained(model)
        loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        options = calibration_options(tokenizer, data) if data else {}
        wall, cpu = time.perf_counter(), time.process_time()
        oneshot(model=loaded, processor=tokenizer, recipe=recipe, **options)
        took = dict(wall=time.perf_counter() - wall, cpu=time.process_time() - cpu)
        loaded.save_pretrained(out, save_compressed=True)
        tokenizer.save_pretrained(out)
    print(json.dumps(took))


def unpermute(weights: Any, heads: int) -> Any:
    """A Llama's GGUF has each head's rotary pairs side by side, and a checkpoint has two halves."""
    return weights.reshape(heads, -1, 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def expand(model: str, out: str, path: str) -> None:
    """Writes a GGUF's values as an F32 checkpoint, and prints the bytes of its projections."""
    import gguf
    import numpy as np
    from safetensors import safe_open
    from safetensors.numpy import save_file

    config = json.loads(Path(model, "config.json").read_text())
    if config["model_type"] != "llama":
        sys.exit("only a Llama's GGUF can be expanded")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tensors, projection_bytes = {}, 0
    for file in Path(model).glob("*.safetensors"):
        with safe_open(file, "numpy") as original:
            for key in original.keys():  # noqa: SIM118 (it is no dict)
                tensor = stored[names.get_name(key, try_suffixes=[".weight", ".bias"])]
                values, module = (
                    gguf.dequantize(tensor.data, tensor.tensor_type),
                    key.split(".")[-2],
                )
                values = unpermute(values, heads[module]) if module in heads else values
                tensors[key] = np.ascontiguousarray(values, np.float32)
                projection_bytes += int(tensor.n_bytes) if module.endswith("_proj") else 0
    Path(out).mkdir()
    save_file(tensors, f"{out}/model.safetensors", {"format": "pt"})
    for file in [Path(model, "config.json"), *Path(model).glob("tokenizer*.json")]:
        shutil.copyfile(file, Path(out, file.name))
    print(projection_bytes)


STEPS: dict[str, Callable[..., None]] = {"texts": texts, "compress": compress, "expand": expand}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in STEPS:
        sys.exit(__doc__)
    STEPS[sys.argv[1]](*sys.argv[2:])
