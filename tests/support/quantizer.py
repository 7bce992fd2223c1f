"""Runs met-quantize, on small models whose widths suit every scheme."""

import functools
import json
import subprocess

import numpy as np
from support.gen import PATIENCE, jsonl
from support.server import clean_environment
from tiny import checkpoint
from tiny.cases import config
from tiny.quantized import plain_tensors

# The 64 keys and values fill only part of a block of 128.
SIZES = dict(hidden_size=128, intermediate_size=256, head_dim=32, rms_norm_eps=1e-6)
CONFIGS = {
    "llama": config("llama", **SIZES, attention_bias=True, mlp_bias=True),
    "phi3": config("phi3", **SIZES),
    "gemma": config(
        "gemma3_text", **SIZES, query_pre_attn_scalar=32, layer_types=["full_attention"] * 2
    )
    | dict(rope_theta=1e4, tie_word_embeddings=True),
}
WORDS = ["the", "a", "cat", "dog", "sat", "on", "ran", "to", "big", "red", "mat", "hill", "and"]


def texts(name, count=12, length=150):
    """Few letters, so that inputs are correlated, as a real model's are. Lengths vary."""
    picks = (np.abs(checkpoint.noise(name, count * length)) * (len(WORDS) - 1)).astype(int)
    lines = [" ".join(WORDS[i] for i in row) for row in picks.reshape(count, -1)]
    return [line[: length - 7 * i] for i, line in enumerate(lines)]


def ids(text):
    return [256, *text.encode()]


@functools.cache
def model_values(name, **keys):
    shapes = {key: x.shape for key, (x, _) in plain_tensors(CONFIGS[name] | keys).items()}
    for layer in range(2) if name == "gemma" else ():
        sizes = {"pre_feedforward_layernorm": 128, "post_feedforward_layernorm": 128}
        for norm, size in (sizes | {"self_attn.q_norm": 32, "self_attn.k_norm": 32}).items():
            shapes[f"model.layers.{layer}.{norm}.weight"] = (size,)
    return {key: checkpoint.values(key, shape) for key, shape in shapes.items()}


def model_tensors(name, dtype="BF16", **keys):
    return {key: (x.copy(), dtype) for key, x in model_values(name, **keys).items()}


class Quantizer:
    """Works in `folder`, where `data.jsonl` holds texts("data")."""

    def __init__(self, build, folder):
        self.build, self.folder, self.count = build, folder, 0
        (folder / "data.jsonl").write_bytes(jsonl({"text": text} for text in texts("data")))

    def model(self, name="llama", tensors=None, dtype="BF16", **keys):
        folder = self.folder / name
        tensors = tensors or model_tensors(name, dtype, **keys)
        checkpoint.write(folder, CONFIGS[name] | keys, tensors)
        return folder

    def options(self, *flags, tool="met-quantize", wrapper=()):
        args = [*wrapper, self.build / "bin" / tool, *map(str, flags)]
        return dict(args=args, cwd=self.folder, env=clean_environment())

    def run(self, *flags, status=0, input=b"", tool="met-quantize", wrapper=(), **options):
        """In the result, stdout is bytes and stderr is text."""
        options |= self.options(*flags, tool=tool, wrapper=wrapper)
        done = subprocess.run(input=input, capture_output=True, timeout=PATIENCE, **options)
        done.stderr = done.stderr.decode()
        assert done.returncode == status, done.stderr
        return done

    def __call__(self, model, scheme, *flags, threads=1):
        """The new model's folder."""
        self.count += 1
        out = self.folder / f"out{self.count}"
        self.run(model, "--scheme", scheme, "--threads", threads, "-o", out, *flags)
        return out

    def refusal(self, status, *flags, **options):
        """The message of a run that must leave nothing behind."""
        before = set(self.folder.rglob("*"))
        done = self.run("-q", *flags, status=status, **options)
        assert not done.stdout and done.stderr.count("\n") == 1
        assert set(self.folder.rglob("*")) == before
        return done.stderr


def read_json(path):
    return json.loads(path.read_text())


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
