"""How DATA is read, seen through met-bench quality."""

import json
import subprocess
from contextlib import suppress

import pytest
from support.gen import jsonl
from support.quality import BOS, IM_END, IM_START, TEXT, Quality, perplexity, windows_of
from tiny import checkpoint
from tiny.cases import CASES

BOM = b"\xef\xbb\xbf"
GOOD = b'{"text": "fine"}\n'


@pytest.fixture
def quality(build, tmp_path):
    return Quality(build, tmp_path)


def assert_reads(quality, data, windows, *flags):
    found = quality(data, *flags)
    assert (found["windows"], found["tokens"]) == (len(windows), sum(len(w) - 1 for w in windows))
    expected = perplexity(quality.log_probabilities(windows), windows)
    assert found["perplexity"] == pytest.approx(expected, abs=6e-4)


def test_each_record_is_a_document_and_every_window_starts_with_bos(quality):
    said = {"role": "user", "content": "<|im_end|>"}
    records = [
        {"text": "a" * 40 + "\0", "id": 7},
        {"text": ""},
        {"prompt": "b<|im_end|>"},
        {"messages": [said], "prompt": "left out"},
    ]
    # The tiny template writes BOS itself, and always opens the assistant's turn.
    chat = [BOS, IM_START, *b"user\n<|im_end|>", IM_END, *b"\n", IM_START, *b"assistant\n"]
    windows = [*windows_of("a" * 40 + "\0", 32), [BOS, *b"b", IM_END], chat]
    assert_reads(quality, jsonl(records), windows, "--window", 32)


@pytest.mark.parametrize(("tokens", "lengths"), [(25, [10, 10, 5]), (21, [10, 10]), (2, [2])])
def test_tokens_bounds_the_windows(quality, tokens, lengths):
    windows = [w[:n] for w, n in zip(windows_of(TEXT, 10), lengths, strict=False)]
    assert_reads(quality, TEXT, windows, "--window", 10, "--tokens", tokens)


def test_a_file_reads_the_same_however_it_was_saved(quality):
    prose, record = TEXT.encode(), jsonl([{"text": TEXT}])
    forms = [
        BOM + prose.replace(b"\n", b"\r\n") + b"\r\n",
        b"\n \n" + prose + b"\n\n",
        record,
        BOM + b"\r\n" + record.replace(b"\n", b"\r\n") + b" \r\n",
        json.dumps({"prompt": TEXT}, ensure_ascii=False).encode(),
    ]
    expected = quality(prose)
    assert [quality(form) for form in forms] == [expected] * len(forms)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "stdin: it holds no text"),
        (BOM + b"\r\n \n", "holds no text"),
        (b'{"text": ""}', "holds no text"),
        (b"one\n\ntw\xe9\n", "stdin: line 3: invalid UTF-8"),
        ("one\ntwo".encode("utf-16-le"), "line 1: a NUL byte"),
        (GOOD + b'\n{"text": "\xe9"}\n', "line 3: invalid UTF-8"),
        (GOOD + b'{"text": "cut', "stdin: line 2: "),
        (GOOD + b"prose\n", "stdin: line 2: "),
        (b'xt": "cut"}\n' + GOOD, "stdin: line 1: "),
        (b"{'text': 'Python'}\n", "stdin: line 1: "),
        (b'{\n  "text": "indented"\n}\n', "one whole object on each line"),
        (b'[\n  {"text": "in a list"}\n]\n', "one whole object on each line"),
        (GOOD + b'{"content": "x"}', "line 2: the object has no 'text', 'prompt' or 'messages'"),
        (b'{"text": 5}', "line 1: 'text'"),
        (b'{"messages": []}', "line 1: 'messages'"),
        (b'{"messages": [{"from": "human", "value": "x"}]}', "needs a 'role' and a 'content'"),
    ],
)
def test_bad_data_is_refused_with_its_line(quality, data, message):
    assert message in quality.refusal(1, data)


def test_the_name_settles_what_the_first_line_leaves_open(quality):
    for name in ["wiki.txt", "wiki.jsonl"]:
        (quality.folder / name).write_text("{{Infobox}} text")
    assert quality("", data="wiki.txt")["tokens"] == 16
    assert "wiki.jsonl: line 1: " in quality.refusal(1, "", data="wiki.jsonl")
    assert "cannot open 'absent'" in quality.refusal(1, "", data="absent")
    assert "Is a directory" in quality.refusal(1, "", data=".")


def test_what_the_model_lacks_is_refused(quality):
    case, model = CASES["llama"], quality.folder / "model"
    checkpoint.write(model, case.config, checkpoint.case_tensors("llama", case))
    (model / "tokenizer_config.json").unlink()
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | dict(id=261, content="<new>"))
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "token 261, but the model has only 261" in quality.refusal(1, "a<new>", model=model)
    chat = jsonl([{"messages": [{"role": "user", "content": "x"}]}])
    assert "no chat template" in quality.refusal(1, chat, model=model)


@pytest.mark.parametrize(
    ("start", "piece", "status", "words"),
    [
        (b"", "€".encode(), 0, b'"windows":\t2,'),
        (b"", GOOD, 0, b'"windows":\t120,'),
        (b'{"text": "', b"x", 1, b"line 1: longer than the limit of 64 MiB"),
    ],
)
def test_reading_an_endless_input_stops(quality, start, piece, status, words):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with subprocess.Popen(quality.command("--tokens", 600, "--json"), bufsize=0, **pipes) as run:
        written = run.stdin.write(start)
        with suppress(BrokenPipeError):
            while written < 1 << 28:
                written += run.stdin.write(piece * 4096)
        assert words in run.communicate()[0]
    assert run.returncode == status
    assert written < (66 << 20 if status else 2 << 20)
