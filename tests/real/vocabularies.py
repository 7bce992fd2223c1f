"""Rebuilds published tokenizer.json files from the GGUF vocabularies that llama.cpp ships.

A GGUF file keeps the tokens, their kinds, and the merges or scores. The steps around the model
are written out here as each publisher's tokenizer.json has them.
"""

import io
import struct

from gguf import GGUFValueType, TokenType

SCALARS = dict(zip([0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12], "BbHhIif?Qqd", strict=True))


def read_gguf(path):
    """The `tokenizer.ggml.*` values. gguf's own reader takes a minute on a large vocabulary."""
    file = io.BytesIO(path.read_bytes())

    def unpack(layout):
        return struct.unpack("<" + layout, file.read(struct.calcsize("<" + layout)))

    def value(kind):
        if kind == GGUFValueType.STRING:
            return file.read(*unpack("Q")).decode()
        if kind == GGUFValueType.ARRAY:
            item, count = unpack("IQ")
            return [value(item) for _ in range(count)]
        return unpack(SCALARS[kind])[0]

    _magic, _version, _tensors, count = unpack("4sIQQ")
    fields = {value(GGUFValueType.STRING): value(*unpack("I")) for _ in range(count)}
    return {key.removeprefix("tokenizer.ggml."): field for key, field in fields.items()}


def step(kind, **options):
    return {"type": kind, **options}


def split(regex, behavior="Isolated", invert=False):
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(old, new):
    return step("Replace", pattern={"String": old}, content=new)


def byte_level(add_prefix_space=False, use_regex=False):
    return step(
        "ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=False, use_regex=use_regex
    )


def metaspace(prepend_scheme, split):
    return step("Metaspace", replacement="▁", prepend_scheme=prepend_scheme, split=split)


def added_token(content, id, **flags):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": id, "content": content, **dict.fromkeys(names, False), **flags}


def bos_template(token, id):
    text = {"Sequence": {"id": "A", "type_id": 0}}
    single = [{"SpecialToken": {"id": token, "type_id": 0}}, text]
    tokens = {token: {"id": token, "ids": [id], "tokens": [token]}}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=tokens)


CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN2 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")  # GLM's too
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
O200K = "|".join(
    [
        r"[^\r\n\p{L}\p{N}]?" + f"{UPPER}*{LOWER}+{CONTRACTIONS}?",
        r"[^\r\n\p{L}\p{N}]?" + f"{UPPER}+{LOWER}*{CONTRACTIONS}?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*",
        SPACES,
    ]
)
TEKKEN = O200K.replace(CONTRACTIONS + "?", "").replace("{1,3}", "")
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
]
BYTE_DECODERS = [replace("▁", " "), step("ByteFallback"), step("Fuse")]
STRIP = step("Strip", content=" ", start=1, stop=0)


def merges_from_scores(vocab, scores):
    """Every way to cut a SentencePiece token in two, best token first, as transformers does."""
    cuts = [(t[:i], t[i:]) for t in vocab for i in range(1, len(t))]
    merges = [(a, b) for a, b in cuts if a in vocab and b in vocab]
    return sorted(merges, key=lambda m: (-scores[vocab[m[0] + m[1]]], -len(m[0]), -len(m[1])))


def document(gguf, model_size=None, **model):
    """Tokens from `model_size` on are only added tokens. Padding at the end is left out."""
    tokens = list(zip(gguf["tokens"], gguf["token_type"], strict=True))
    while tokens[-1][0].startswith("[PAD"):
        tokens.pop()
    vocab = {token: id for id, (token, _) in enumerate(tokens[:model_size])}
    added = [
        added_token(token, id, special=kind != TokenType.USER_DEFINED)
        for id, (token, kind) in enumerate(tokens)
        if kind in (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
        or token not in vocab
    ]
    merges = gguf.get("merges") or merges_from_scores(vocab, gguf["scores"])
    return {"added_tokens": added, "model": step("BPE", vocab=vocab, merges=merges, **model)}


def byte_level_document(gguf, splits, model_size=None, **model):
    return document(gguf, model_size, **model) | {
        "pre_tokenizer": step("Sequence", pretokenizers=[*splits, byte_level()]),
        "post_processor": byte_level(),
        "decoder": byte_level(),
    }


def sentencepiece_document(gguf, model_size=None):
    bos = gguf["bos_token_id"]
    return document(gguf, model_size, unk_token="<unk>", fuse_unk=True, byte_fallback=True) | {
        "post_processor": bos_template(gguf["tokens"][bos], bos),
        "decoder": step("Sequence", decoders=[*BYTE_DECODERS, STRIP]),
    }


def qwen(gguf):
    return byte_level_document(gguf, [split(QWEN2)], 151643) | {"normalizer": step("NFC")}


def llama3(gguf):
    processors = [byte_level(), bos_template("<|begin_of_text|>", 128000)]
    return byte_level_document(gguf, [split(LLAMA3)], 128000, ignore_merges=True) | {
        "post_processor": step("Sequence", processors=processors)
    }


def gemma(gguf):
    result = sentencepiece_document(gguf)
    model = result["model"]
    model["merges"] = [merge.split(" ") for merge in model["merges"]]
    # Gemma 3 also lists runs of white space and HTML tags as added tokens that are not special.
    listed = {token["content"] for token in result["added_tokens"]}
    ordinary = [c * n for c in "\n\t▁" for n in range(2 if c == "▁" else 1, 32)] + [
        "<table>",
        "</table>",
    ]
    result["added_tokens"] += [
        added_token(t, model["vocab"][t]) for t in ordinary if t not in listed
    ]
    return result | {
        "normalizer": replace(" ", "▁"),
        "pre_tokenizer": step(
            "Split", pattern={"String": " "}, behavior="MergedWithPrevious", invert=False
        ),
        "decoder": step("Sequence", decoders=BYTE_DECODERS),
    }


def phi3(gguf):
    result = sentencepiece_document(gguf, 32000)
    for token in result["added_tokens"]:
        token["rstrip"] = token["content"] not in ("<unk>", "<s>", "<|endoftext|>")
    normalizers = [step("Prepend", prepend="▁"), replace(" ", "▁")]
    return result | {"normalizer": step("Sequence", normalizers=normalizers)}


def mistral(gguf):
    return sentencepiece_document(gguf) | {"pre_tokenizer": metaspace("first", split=False)}


# By name: the GGUF file and its converter. The last three put a family's steps on another's tokens.
CONVERSIONS = {
    "qwen": ("qwen2", qwen),
    "llama3": ("llama-bpe", llama3),
    "gemma": ("gemma-4", gemma),
    "phi3": ("phi-3", phi3),
    "mistral": ("llama-spm", mistral),
    "deepseek3": ("deepseek-coder", lambda gguf: byte_level_document(gguf, map(split, DEEPSEEK3))),
    "o200k": ("gpt-2", lambda gguf: byte_level_document(gguf, [split(O200K, "Removed", True)])),
}
