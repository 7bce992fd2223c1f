"""What met-quantize writes, against the same methods in NumPy."""

import numpy as np
import pytest
from support.logits import divergences, met_logits, rms_gap
from support.quantizer import CONFIGS, Quantizer, files_of, ids, read_json, texts
from support.rounding import SCHEMES, Rounder, damped, read_tensors, read_weights, refit

DATA = ["--data", "data.jsonl"]
FUSED = [["q_proj", "k_proj", "v_proj", "qkv_proj"], ["gate_proj", "up_proj", "gate_up_proj"]]


@pytest.fixture
def quantize(build, tmp_path):
    return Quantizer(build, tmp_path)


def fused_with(name, names):
    block, own, _ = name.rsplit(".", 2)
    members = next((members for members in FUSED if own in members), [own])
    return [key for member in members if (key := f"{block}.{member}.weight") in names]


def rounders(model, scheme, **options):
    """Each projection's name, weights and rounder."""
    tensors = read_tensors(model)
    for name, (weights, dtype) in tensors.items():
        if name.endswith("proj.weight"):
            peak = max(np.abs(tensors[key][0]).max() for key in fused_with(name, tensors))
            yield name, weights, Rounder(scheme, dtype, peak, **options)


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_rtn_gives_the_same_weights(quantize, scheme, dtype):
    model = quantize.model(dtype=dtype, num_hidden_layers=1)
    data = [*DATA, "--tokens", 8] if scheme == "nvfp4" else []
    got = read_weights(quantize(model, scheme, "--method", "rtn", *data))
    for name, weights, rounder in rounders(model, scheme):
        assert np.array_equal(got[name], rounder.plain(weights, search=False)), name


@pytest.mark.parametrize(
    ("scheme", "flags", "options"),
    [(scheme, [], {}) for scheme in SCHEMES if scheme != "nvfp4"]
    + [("w4a16", ["--group-size", 32], dict(group=32))]
    + [("w4a16", ["--positive-scales"], dict(positive=True))],
)
def test_search_finds_the_same_scales_and_reports_the_errors(quantize, scheme, flags, options):
    model = quantize.model(num_hidden_layers=1)
    out = quantize(model, scheme, "--report", "report.json", *flags)
    got, report = read_weights(out), read_json(quantize.folder / "report.json")
    reported = {m["name"] + ".weight": m["weight_error"] for m in report["layers"][0]["modules"]}
    assert report["fallbacks"] == [] and len(reported) == 7
    for name, weights, rounder in rounders(model, scheme, **options):
        expected = rounder.plain(weights)
        assert (got[name] == expected).mean() > 0.99, name  # FP32 sums break near ties otherwise
        assert rms_gap(got[name], weights) == pytest.approx(rms_gap(expected, weights), 1e-5)
        assert reported[name] == pytest.approx(rms_gap(expected, weights), 1e-4)
    signs = {x.min() < 0 for name, (x, _) in read_tensors(out).items() if name.endswith("_scale")}
    assert signs == {scheme == "w4a16" and not options.get("positive")}


def test_rows_of_any_width_and_number_are_rounded(quantize):
    model = quantize.build / "tests/tiny/llama_odd"
    for scheme in ["fp8", "w8a8"]:
        got = read_weights(quantize(model, scheme, "--method", "rtn"))
        for name, weights, rounder in rounders(model, scheme):
            assert np.array_equal(got[name], rounder.plain(weights, search=False)), name


class Stream:
    """A model's residual stream over the data, in FP64, half a layer at a time. With a `span`,
    products round their inputs to INT8, as met's quantized stream does."""

    def __init__(self, weights, gemma, span=0):
        self.weights, self.gemma, self.span = weights, gemma, span
        windows = [ids(text) for text in texts("data")]
        self.positions = np.concatenate([np.arange(len(window)) for window in windows])
        self.x = weights["model.embed_tokens.weight"][np.concatenate(windows)].astype(float)
        self.x *= 128**0.5 if gemma else 1

    def norm(self, x, name):
        weight = self.weights[f"{name}.weight"] + self.gemma
        return x * weight / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def linear(self, x, name):
        if self.span:
            spans = x.reshape(len(x), -1, self.span)
            steps = np.abs(spans).max(2, keepdims=True) / 127
            x = (np.rint(spans / steps) * steps).reshape(x.shape)
        return x @ self.weights[name].T + self.weights.get(name.replace("weight", "bias"), 0)

    def attend(self, y, block):
        q, k, v = np.split(y.reshape(len(y), 8, 32).swapaxes(0, 1), [4, 6])
        if self.gemma:
            q, k = self.norm(q, f"{block}.q_norm"), self.norm(k, f"{block}.k_norm")
        turn = np.exp(1j * self.positions[:, None] * 1e4 ** (-np.arange(16) / 16))
        q, k = ((x[..., :16] + 1j * x[..., 16:]) * turn for x in (q, k))
        starts, mixed = np.flatnonzero(self.positions == 0)[1:], []
        for a, b, c in zip(*(np.split(x, starts, 1) for x in (q, k, v)), strict=True):
            weights = np.tril(np.exp((a @ b.repeat(2, 0).conj().swapaxes(1, 2)).real / 32**0.5))
            mixed.append(weights / weights.sum(2, keepdims=True) @ c.repeat(2, 0))
        return np.concatenate(mixed, 1).swapaxes(0, 1).reshape(len(y), -1)

    def gate(self, y):
        gate, up = np.split(y, 2, 1)
        slope = 2 * (2 / np.pi) ** 0.5 * (1 + 0.044715 * gate * gate) if self.gemma else 1
        return gate / (1 + np.exp(-gate * slope)) * up

    def halves(self):
        """Each projection's name, inputs, outputs without the bias, and the stream before it."""
        for layer in ("model.layers.0", "model.layers.1"):
            norms = ["input", "post_attention", "pre_feedforward", "post_feedforward"]
            norms = [f"{layer}.{norm}_layernorm" for norm in norms]
            for block, first, last, before, after in [
                (f"{layer}.self_attn", "q", "o", *norms[:2]),
                (f"{layer}.mlp", "up", "down", *norms[1 + self.gemma :][:2]),
            ]:
                x, last = self.norm(self.x, before), f"{block}.{last}_proj.weight"
                names = fused_with(f"{block}.{first}_proj.weight", self.weights)
                yield from ((name, x, x @ self.weights[name].T, None) for name in names)
                y = np.hstack([self.linear(x, name) for name in names])
                x = self.attend(y, block) if first == "q" else self.gate(y)
                yield last, x, x @ self.weights[last].T, None if self.gemma else self.x
                y = self.linear(x, last)
                self.x = self.x + (self.norm(y, after) if self.gemma else y)


@pytest.mark.parametrize(
    ("family", "scheme", "hidden"),
    [("llama", "w4a16", 64), ("phi3", "nvfp4a16", 128), ("gemma", "w4a16", 128)],
)
def test_gptq_comes_as_near_to_the_refitted_weights(quantize, family, scheme, hidden):
    """One flipped rounding changes all later ones, so beyond the first projection what is compared
    is the error that GPTQ minimizes. NumPy's stream follows met's weights."""
    model = quantize.model(family, hidden_size=hidden)
    got = read_weights(quantize(model, scheme, *DATA, "--report", "report.json"))
    exact = Stream(read_weights(model), family == "gemma")
    ours = Stream(got, family == "gemma", span=64 if scheme == "w4a16" else 16)
    group = hidden if scheme == "w4a16" else None
    known = {name: rest for name, *rest in rounders(model, scheme, group=group)}
    for (name, _, targets, ahead), (_, x, _, behind) in zip(
        exact.halves(), ours.halves(), strict=True
    ):
        weights, rounder = known.pop(name)
        targets = targets if ahead is None else targets + ahead - behind
        if x.shape[1] == 64:  # with 21 tokens per input, every second one is enough
            x, targets = x[::2], targets[::2]
        wanted = refit(weights, x, targets)
        expected, gram = rounder.gptq(wanted, x), damped(x)
        costs = [((w - wanted) @ gram * (w - wanted)).sum() for w in (got[name], expected)]
        assert costs[0] == pytest.approx(costs[1], 0.03), name
        if name.startswith("model.layers.0.self_attn") and "o_proj" not in name:
            assert np.isclose(got[name], expected, atol=1e-6).mean() > 0.97, name
    assert not known
    drift = np.linalg.norm(ours.x - exact.x, axis=1) / np.linalg.norm(exact.x, axis=1)
    reported = read_json(quantize.folder / "report.json")["layers"][1]["output_error"]
    assert reported == pytest.approx(drift.mean(), 0.05)


def test_search_with_data_weighs_each_input_and_nvfp4_gets_their_peak(quantize):
    model = quantize.model()
    got = read_weights(quantize(model, "nvfp4", *DATA, "--method", "search"))
    known = {name: (weights, rounder) for name, weights, rounder in rounders(model, "nvfp4")}
    for name, x, _, _ in Stream(got, gemma=False).halves():
        first = name.startswith("model.layers.0.self_attn") and "o_proj" not in name
        scale = got[name.replace("weight", "input_global_scale")]
        # Later inputs are moved by the rounding of activations, which NumPy's stream lacks.
        assert scale == pytest.approx(2688 / np.abs(x).max(), 1e-6 if first else 0.25), name
        weights, rounder = known[name]
        squares = (x * x).sum(0)
        expected = rounder.plain(weights, importance=squares + 0.01 * squares.mean())
        assert (got[name] == expected).mean() > (0.99 if first else 0.9), name


@pytest.mark.parametrize(
    ("model", "scheme"),
    [(family, "w4a16") for family in CONFIGS]
    + [("tiny/gemma3", "nvfp4a16"), ("tiny/qwen3_old", "w4a16"), ("tiny/phi3_long", "w4a16")]
    + [("tiny/smollm3_window", "nvfp4"), ("tiny/llama_odd", "fp8"), ("tiny/mistral", "w8a8")]
    + [("llama", "fp8-block")],
)
def test_gptq_beats_rtn_on_other_text(quantize, build, model, scheme):
    model = quantize.model(model) if model in CONFIGS else build / "tests" / model
    data = [*DATA, "--tokens", 500]
    plain = quantize(model, scheme, "--method", "rtn", *(data if scheme == "nvfp4" else []))
    logits = [
        met_logits(build, folder, ids(texts("held")[0]), "--threads", 1)
        for folder in (model, plain, quantize(model, scheme, *data))
    ]
    rtn, gptq = (divergences(ours, logits[0]).mean() for ours in logits[1:])
    assert gptq < rtn * (0.5 if scheme.endswith("a16") else 0.9)


@pytest.mark.parametrize(
    ("scheme", "flags"), [("w4a16", DATA), ("nvfp4", DATA), ("fp8-block", []), ("nvfp4a16", [])]
)
def test_any_number_of_threads_gives_the_same_bytes(quantize, scheme, flags):
    model = quantize.model()
    flags = [*flags, "--tokens", 600] if flags else []
    one, three = (files_of(quantize(model, scheme, *flags, threads=n)) for n in (1, 3))
    assert one == three
