"""A plain Llama in NumPy, whose KV cache may be rounded, and variants of one tiny checkpoint."""

import numpy as np
from tiny import checkpoint
from tiny.cases import CASES

NAME = "mistral_full"  # a Llama but for its name
CONFIG = CASES[NAME].config
KV_SCHEME = dict(num_bits=8, type="float", strategy="tensor", symmetric=True, dynamic=False)


def weights():
    """As the checkpoint stores them, which is cut to BF16."""
    tensors = checkpoint.case_tensors(NAME, CASES[NAME])
    return {k: (v.astype("f4").view("u4") & 0xFFFF0000).view("f4") for k, (v, _) in tensors.items()}


def write(folder, tensors, **config):
    checkpoint.write(folder, CONFIG | config, {k: (v, "F32") for k, v in tensors.items()})
    return folder


def to_fp8(x, scale):
    """E4M3 has four significant bits, steps of at least 2^-9, and ends at 448."""
    x = np.clip(x / scale, -448, 448)
    step = 2.0 ** np.maximum(np.frexp(x)[1] - 4, -9)
    return np.round(x / step) * step * scale


def forward(w, ids, cached=lambda x, layer, side: x):
    """The logits, and each layer's keys and values [layers, 2, tokens, kv_heads, head_dim].
    `cached` gives what attention reads of them."""
    count, heads = len(ids), CONFIG["num_attention_heads"]
    half = CONFIG["hidden_size"] // heads // 2
    angles = np.arange(count)[:, None, None] * CONFIG["rope_theta"] ** (-np.arange(half) / half)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w[f"{name}.weight"]

    def rotate(x):
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    x, seen = w["model.embed_tokens.weight"][ids].astype("f8"), []
    for i in range(CONFIG["num_hidden_layers"]):

        def project(y, name, i=i):
            return y @ w[f"model.layers.{i}.{name}_proj.weight"].T

        y = norm(x, f"model.layers.{i}.input_layernorm")
        q, k, v = (project(y, f"self_attn.{n}").reshape(count, -1, 2 * half) for n in "qkv")
        seen.append([rotate(k), v])
        k, v = (cached(t, i, side).repeat(heads // t.shape[1], 1) for side, t in enumerate(seen[i]))
        scores = np.einsum("qhd,khd->hqk", rotate(q), k) / np.sqrt(2 * half)
        p = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
        mixed = np.einsum("hqk,khd->qhd", p / p.sum(-1, keepdims=True), v)
        x = x + project(mixed.reshape(count, -1), "self_attn.o")
        y = norm(x, f"model.layers.{i}.post_attention_layernorm")
        gate = project(y, "mlp.gate")
        x = x + project(gate / (1 + np.exp(-gate)) * project(y, "mlp.up"), "mlp.down")
    return norm(x, "model.norm") @ w["lm_head.weight"].T, np.array(seen)


def fp8_logits(w, ids, scales):
    """`scales` are [layers][keys, values], each a number or a column with one for each head."""
    return forward(w, ids, lambda x, layer, side: to_fp8(x, scales[layer][side]))[0]


def peaks(seen):
    return np.abs(seen).max((2, 3, 4))
