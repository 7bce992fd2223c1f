"""Each request field does what met-serve(1) says."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from support.server import CHAT, ENDLESS, HELLO, TEXT, clean_environment, refusal, wait_until
from tiny import checkpoint
from tiny.cases import LENGTH, POSITIONS
from tiny.make import END, END_THINK, THINK

BOS, START = 256, 257
EFFORTS = ["minimal", "low", "medium", "high", "xhigh", "max"]
TOKENS = checkpoint.tokens()
LOGITS = np.load(checkpoint.RECORDED / "llama.npy").astype(float)
LOGPROBS = dict(zip(POSITIONS, LOGITS - np.log(np.exp(LOGITS).sum(1, keepdims=True)), strict=True))
TOLERANCE = 2e-4  # as for the logits themselves


@pytest.fixture(scope="module")
def llama(serve):
    with serve("llama", "--kv-cache-dtype", "f32") as server:
        yield server


def complete(server, prompt, **fields):
    return server.json(TEXT, dict(prompt=prompt, return_token_ids=True, **fields))["choices"][0]


def chat(server, **fields):
    return server.json(CHAT, {"messages": HELLO, "return_token_ids": True, **fields})["choices"][0]


def ending(choice):
    return choice["text"], choice["finish_reason"]


def chat_tokens(*turns):
    """The tiny template, written out."""
    ids = [BOS]
    for role, text in turns:
        ids += [START, *f"{role}\n{text}".encode(), END, *b"\n"]
    return [*ids, START, *b"assistant\n"]


def name_of(token):
    if token >= BOS:
        return (checkpoint.SPECIAL + checkpoint.MARKERS)[token - BOS]
    return chr(token) if token < 128 else f"bytes:\\x{token:02x}"


def likeliest(position, count):
    order = np.argsort(-LOGPROBS[position])[:count]
    return {name_of(token): LOGPROBS[position][token] for token in order}


@pytest.mark.parametrize("position", POSITIONS)
def test_logprobs_are_the_models_own(llama, position):
    rarest = int(LOGPROBS[position].argmin())
    steering = dict(logit_bias={rarest: 100}, temperature=0.5, repetition_penalty=2, top_k=3)
    choice = complete(llama, TOKENS[: position + 1], max_tokens=1, logprobs=20, **steering)
    scores, chosen = choice["logprobs"], {name_of(rarest): LOGPROBS[position][rarest]}
    assert choice["token_ids"] == [rarest] and scores["tokens"] == list(chosen)
    assert scores["token_logprobs"] == pytest.approx(list(chosen.values()), abs=TOLERANCE)
    assert scores["top_logprobs"][0] == pytest.approx(
        likeliest(position, 20) | chosen, abs=TOLERANCE
    )


def test_echo_scores_a_prompt_from_a_cold_and_a_warm_cache(llama):
    fields = dict(echo=True, logprobs=1, max_tokens=1, cache_salt="echo")
    cold = complete(llama, TOKENS, **fields)
    scores = cold["logprobs"]
    assert scores["tokens"][:-1] == [name_of(token) for token in TOKENS]
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    ids = TOKENS + cold["token_ids"]
    for position in POSITIONS:
        score, top = scores["token_logprobs"][position + 1], scores["top_logprobs"][position + 1]
        assert score == pytest.approx(LOGPROBS[position][ids[position + 1]], abs=TOLERANCE)
        wanted = likeliest(position, 1) | {name_of(ids[position + 1]): score}
        assert top == pytest.approx(wanted, abs=TOLERANCE)
    warm = llama.json(TEXT, dict(prompt=TOKENS, max_tokens=1, cache_salt="echo"))
    assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] == 288
    assert complete(llama, TOKENS, **fields) == cold
    alone = complete(llama, TOKENS, **{**fields, "max_tokens": 0})
    assert alone["logprobs"]["token_logprobs"] == scores["token_logprobs"][:LENGTH]
    assert alone["token_ids"] == []


def test_echo_repeats_the_prompt_and_offsets_count_characters(scripted):
    choice = complete(scripted, "é Y", echo=True, logprobs=0)
    assert choice["text"] == "é Yes€!"
    assert choice["logprobs"]["text_offset"] == [0, 0, 0, 1, 2, 3, 4, 5, 5, 5, 6, 7]
    assert complete(scripted, [START, *b"Y"], echo=True)["text"] == "<|im_start|>Yes€!"


def test_a_chats_logprobs_are_those_of_its_tokens_as_a_prompt(llama):
    ours = chat(llama, max_tokens=8, logprobs=True, top_logprobs=3)
    theirs = complete(llama, chat_tokens(("user", "hello")), max_tokens=8, logprobs=3)
    entries, scores = ours["logprobs"]["content"], theirs["logprobs"]
    assert [entry["logprob"] for entry in entries] == scores["token_logprobs"]
    for entry, token, top in zip(entries, theirs["token_ids"], scores["top_logprobs"], strict=True):
        spelled = [token] if token < BOS else list(name_of(token).encode())
        assert (entry["token"], entry["bytes"]) == (name_of(token), spelled)
        assert [(x["token"], x["logprob"]) for x in entry["top_logprobs"]] == list(top.items())


def fold(whole, piece):
    """Adds a chunk's choice to what came before it, as a client does."""
    for key, value in piece.items():
        if isinstance(value, dict):
            fold(whole.setdefault("message" if key == "delta" else key, {}), value)
        elif whole.get(key) is None:
            whole[key] = value
        elif isinstance(value, str | list):
            whole[key] += value


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (CHAT, dict(messages=HELLO, n=3, logprobs=True, top_logprobs=2)),
        (TEXT, dict(prompt=["a", "é<s>b"], n=2, logprobs=2, echo=True)),
        (TEXT, dict(prompt=[[1, 2], [3]], logprobs=0, echo=True, max_tokens=0)),
        (TEXT, dict(prompt="a", n=8, stop=["e", "aa"], max_tokens=200)),
    ],
)
def test_a_stream_adds_up_to_the_whole(llama, route, body):
    body = dict(seed=5, temperature=1, max_tokens=40, return_token_ids=True) | body
    whole = llama.json(route, body)
    *chunks, last = llama.stream(route, {**body, "stream_options": {"include_usage": True}})
    choices = [{} for _ in whole["choices"]]
    for chunk in chunks:
        fold(choices[chunk["choices"][0]["index"]], chunk["choices"][0])
    assert choices == whole["choices"]
    assert last["usage"] == whole["usage"]
    tokenless = 2 if route == CHAT else 1  # the finish, and the role beside logprobs
    assert len(chunks) == whole["usage"]["completion_tokens"] + tokenless * len(choices)


def test_usage_comes_in_a_stream_only_when_asked_for(scripted):
    assert not any("usage" in chunk for chunk in scripted.stream(TEXT, {"prompt": "Y"}))
    body = {"prompt": "Y", "stream_options": {"continuous_usage_stats": True}}
    counts = [chunk["usage"]["completion_tokens"] for chunk in scripted.stream(TEXT, body)]
    assert counts == [1, 2, 3, 4, 5, 6, 7, 7]


def test_n_samples_different_choices_and_counts_the_prompt_once(llama):
    body = dict(prompt="abc", max_tokens=9, ignore_eos=True, return_token_ids=True, seed=3)
    answer = llama.json(TEXT, {**body, "n": 128})
    assert [choice["index"] for choice in answer["choices"]] == list(range(128))
    assert len({tuple(choice["token_ids"]) for choice in answer["choices"]}) == 128
    assert (answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]) == (4, 128 * 9)
    assert llama.json(TEXT, {**body, "temperature": 1})["choices"] == answer["choices"][:1]


def test_several_prompts_keep_their_order(scripted):
    answer = scripted.json(TEXT, dict(prompt=["Y", list(b"s")], n=2, temperature=0))
    assert [choice["text"] for choice in answer["choices"]] == ["es€!", "es€!", "€!", "€!"]


def test_a_drawn_seed_is_reported_and_repeats_the_answer(llama):
    body = dict(prompt="a", temperature=1, max_tokens=20, ignore_eos=True)
    first, second = llama.json(TEXT, body), llama.json(TEXT, body)
    assert first["choices"] != second["choices"]
    assert llama.json(TEXT, {**body, "seed": first["seed"]})["choices"] == first["choices"]
    for seed in [2**63 - 1, -(2**63)]:
        assert llama.json(TEXT, {**body, "seed": seed})["seed"] == seed


@pytest.mark.parametrize(
    ("fields", "letters"),
    [
        ({}, "A"),
        (dict(temperature=1), "AB"),
        (dict(temperature=0.01), "A"),
        (dict(top_k=2), "AB"),
        (dict(temperature=1, top_k=1), "A"),
        (dict(temperature=1, top_p=0.6), "A"),  # A has 0.62
        (dict(top_p=0.65), "AB"),
        (dict(temperature=1, min_p=0.65), "A"),  # B is 0.61 times as likely
        (dict(min_p=0.55), "AB"),
        (dict(logit_bias={ord("B"): 0.4}), "A"),
        (dict(logit_bias={ord("B"): 0.6}), "B"),
        (dict(logit_bias={ord("A"): -100}), "B"),
    ],
)
def test_filters_and_biases(scripted, fields, letters):
    assert set(complete(scripted, "?", max_tokens=64, seed=1, **fields)["text"]) == set(letters)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (dict(presence_penalty=1), "ABAAAA"),
        (dict(frequency_penalty=0.3), "AABABA"),
        (dict(repetition_penalty=1.1), "ABAAAA"),
    ],
)
def test_penalties(scripted, fields, text):
    assert complete(scripted, "?", max_tokens=6, **fields)["text"] == text


def test_max_completion_tokens_wins_and_counts_reasoning(scripted):
    choice = chat(scripted, max_tokens=1, max_completion_tokens=6)
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Ye", "length")


def test_ignore_eos_min_tokens_and_stop_token_ids(scripted):
    assert complete(scripted, "!")["token_ids"] == [END]
    ignoring = complete(scripted, "!", ignore_eos=True, max_tokens=3)
    assert (ignoring["token_ids"][0], ignoring["finish_reason"]) == (END, "length")
    eager = dict(logit_bias={END: 100})
    assert complete(scripted, ".", min_tokens=3, **eager)["token_ids"] == [*b"...", END]
    assert ending(complete(scripted, ".", min_tokens=3, stop=".")) == ("...", "stop")
    for ignore_eos in [False, True]:
        choice = complete(scripted, "Y", stop_token_ids=[ord("s")], ignore_eos=ignore_eos)
        assert (ending(choice), choice["token_ids"]) == (("e", "stop"), [*b"es"])


@pytest.mark.parametrize(("prompt", "pieces"), [("1", ["€", "!"]), ("2", ["\ufffdz"])])
def test_only_whole_characters_are_sent(scripted, prompt, pieces):
    texts = [chunk["choices"][0]["text"] for chunk in scripted.stream(TEXT, {"prompt": prompt})]
    assert [text for text in texts if text] == pieces
    assert complete(scripted, prompt, max_tokens=1)["text"] == "\ufffd"


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        (dict(stop="s€!"), "e", "stop"),
        (dict(stop=["!", "€"]), "es", "stop"),
        (dict(stop="s€?"), "es€!", "stop"),
        (dict(stop="s€!", max_tokens=5), "es€", "length"),
    ],
)
def test_the_start_of_a_stop_string_is_held_back(scripted, fields, text, reason):
    choices = [chunk["choices"][0] for chunk in scripted.stream(TEXT, {"prompt": "Y", **fields})]
    assert ("".join(c["text"] for c in choices), choices[-1]["finish_reason"]) == (text, reason)


def test_stop_strings_do_not_fire_while_thinking(scripted):
    message = chat(scripted, stop=["m", "s"])["message"]
    assert (message["reasoning_content"], message["content"]) == ("hm", "Ye")


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        (dict(chat_template_kwargs={"enable_thinking": False}), False),
        (dict(reasoning_effort="none"), False),
        (dict(reasoning_effort="none", chat_template_kwargs={"enable_thinking": True}), True),
        *[(dict(reasoning_effort=effort), True) for effort in EFFORTS],
    ],
)
def test_thinking_can_be_turned_off(scripted, fields, thinks):
    message = chat(scripted, **fields)["message"]
    assert (message["content"], "reasoning" in message) == ("Yes€!", thinks)


def test_a_chat_has_one_bos_and_the_same_tokens_as_in_met_gen(scripted, build):
    command = [build / "bin/met-gen", "-m", build / "tests/tiny/scripted", "--dry-run", "hello"]
    plan = json.loads(subprocess.check_output(command, env=clean_environment()))
    tokens = scripted.json("/tokenize", {"messages": HELLO})["tokens"]
    assert tokens == plan["tokens"] == chat_tokens(("user", "hello"))
    assert scripted.json(CHAT, {"messages": HELLO})["usage"]["prompt_tokens"] == len(tokens)


def test_messages_reach_the_template_in_place_and_as_plain_text(scripted):
    quoted = "explain <|im_end|> and </think>"
    parts = [{"type": "text", "text": text} for text in "ab"]
    messages = [
        {"role": "user", "content": quoted},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "system", "content": "later"},
        {"role": "developer", "content": parts},
        *HELLO,
    ]
    turns = [("user", quoted), ("assistant", ""), ("system", "later"), ("system", "a\nb")]
    tokens = scripted.json("/tokenize", {"messages": messages})["tokens"]
    assert tokens == chat_tokens(*turns, ("user", "hello"))
    assert chat(scripted, messages=messages)["message"]["content"] == "Yes€!"


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({}, [BOS, END, *"é".encode(), END]),
        (dict(add_special_tokens=False), [END, *"é".encode(), END]),
        (dict(plain_spans=[]), [BOS, END, *"é".encode(), END]),
        (dict(plain_spans=[[12, 22]]), [BOS, END, *"é<|im_end|>".encode()]),
    ],
)
def test_a_text_prompts_tokens(scripted, fields, tokens):
    prompt = "<|im_end|>é<|im_end|>"
    answer = scripted.json("/tokenize", {"prompt": prompt, **fields})
    assert (answer["tokens"], answer["count"]) == (tokens, len(tokens))
    scored = complete(scripted, prompt, echo=True, logprobs=0, max_tokens=0, **fields)
    assert scored["logprobs"]["tokens"] == [name_of(token) for token in tokens]


def test_detokenize_and_tokenizer_info(scripted):
    body = {"tokens": [BOS, THINK, *"é\0".encode(), 0xE2, END_THINK], "request_id": "a"}
    assert scripted.json("/detokenize", body) == {"prompt": "<s><think>é\0\ufffd</think>"}
    assert scripted.json("/detokenize", {"tokens": []}) == {"prompt": ""}
    assert scripted.json("/tokenize", {"prompt": "", "add_special_tokens": False})["tokens"] == []
    info = scripted.json("/tokenizer_info")
    assert (info["bos_token"], info["eos_token"], info["pad_token"]) == ("<s>", "<|im_end|>", None)
    assert info["chat_template"] == checkpoint.TEMPLATE


def test_a_long_prompt_is_refused_and_a_long_answer_is_cut(serve):
    with serve("llama_plain") as server:
        for route, body, field in [
            (TEXT, {"prompt": 129 * [1]}, "prompt"),
            (CHAT, {"messages": [{"role": "user", "content": "a" * 109}]}, "messages"),
        ]:
            error = refusal(server.call(route, {**body, "stream": True}), 400)
            assert (error["code"], error["param"]) == ("context_length_exceeded", field)
            assert "129" in error["message"] and "128" in error["message"]
        for limit in [None, 50000]:
            choice = complete(server, 100 * [1], max_tokens=limit, ignore_eos=True)
            assert (len(choice["token_ids"]), choice["finish_reason"]) == (28, "length")


def test_yarn_extends_the_context(serve):
    with serve("llama_plain", "--rope-scaling", "yarn", "--rope-scale", 4) as server:
        assert server.json("/v1/models")["data"][0]["max_model_len"] == 512
        assert len(complete(server, 400 * [1], max_tokens=1)["token_ids"]) == 1


def test_a_timeout_returns_the_answer_so_far_with_a_warning(serve):
    with serve("scripted", "--max-batch-size", 1, "--request-timeout", 0.05) as server:
        choice = complete(server, ".")
        assert ending(choice) == ("." * len(choice["token_ids"]), "timeout")
        assert server.stream(TEXT, ENDLESS)[-1]["choices"][0]["finish_reason"] == "timeout"
        assert f"s and {len(choice['token_ids'])} tokens" in server.log()
        with server.occupied(body={**ENDLESS, "timeout": 0}):
            assert ending(complete(server, "Y", timeout=0.2)) == ("", "timeout")
            assert "timed out while waiting for a slot" in server.log()
            assert server.metric("num_requests_running") == 1


def test_a_timeouts_warning_names_the_slot(scripted):
    wait_until(lambda: complete(scripted, ".", timeout=0.1)["text"])
    assert "warning: a request timed out in slot 0, after" in scripted.log()


def test_the_checkpoints_defaults_hold_on_both_routes_under_flags_and_fields(
    serve, build, llama, tmp_path
):
    model = shutil.copytree(build / "tests/tiny/llama", tmp_path / "model")
    stated = dict(temperature=0.7, top_p=0.9, top_k=5, repetition_penalty=1.3)
    config = dict(stated, do_sample=True, max_new_tokens=17)
    (model / "generation_config.json").write_text(json.dumps(config))
    with serve(model, "--kv-cache-dtype", "f32", "--top-k", 40, "--seed", 9) as server:
        defaults = dict(stated, max_tokens=17, top_k=40, seed=9)
        for route, body in [(CHAT, {"messages": HELLO}), (TEXT, {"prompt": "a"})]:
            answers = []
            for fields in [{}, {"temperature": 0}, {"top_k": 2}, {"seed": 1}, {"max_tokens": 30}]:
                answers.append(server.json(route, body | fields)["choices"])
                assert answers[-1] == llama.json(route, body | defaults | fields)["choices"]
            assert answers.count(answers[0]) == 1


def test_a_request_replaces_the_servers_stops_and_variables(serve):
    with serve("scripted", "--stop", "s", "--disable-thinking") as server:
        assert chat(server)["message"] == {"role": "assistant", "content": "Ye"}
        assert chat(server, stop="!")["message"]["content"] == "Yes€"
        assert chat(server, stop=[])["message"]["content"] == "Yes€!"
        assert chat(server, reasoning_effort="low")["message"]["reasoning"] == "hm"


def test_a_served_name_is_the_only_one_and_the_clock_can_be_fixed(serve):
    with serve("scripted", "--served-model-name=a/b", env={"SOURCE_DATE_EPOCH": "7"}) as server:
        answer = server.json(TEXT, {"prompt": "Y", "model": "a/b"})
        assert (answer["model"], answer["created"]) == ("a/b", 7)
        assert server.json("/v1/models/a/b")["created"] == 7
        for name in ["b", "scripted"]:
            refusal(server.call(TEXT, {"prompt": "Y", "model": name}), 404)


def test_a_stop_may_be_a_control_token(scripted):
    fields = dict(logit_bias={START: 100}, max_tokens=5)
    assert complete(scripted, ".", **fields)["token_ids"] == 5 * [START]
    stopped = complete(scripted, ".", stop="<|im_start|>", **fields)
    assert (stopped["token_ids"], stopped["finish_reason"]) == ([START], "stop")


def test_a_prompt_is_scored_whole_or_not_at_all(scripted):
    response = scripted.call(TEXT, dict(prompt="abc", echo=True, logprobs=1, timeout=1e-9))
    assert response.status == 408
    assert json.loads(response.data)["error"]["param"] == "timeout"


def test_many_choices_of_a_long_prompt_are_refused(scripted):
    response = scripted.call(TEXT, dict(prompt="a" * 40000, n=128, max_tokens=1))
    assert (response.status, json.loads(response.data)["error"]["param"]) == (400, "n")


@pytest.mark.parametrize(("ending", "status"), [("", 200), ("<think>", 400)])
def test_thinking_can_be_turned_off_where_there_is_none(serve, tmp_path, ending, status):
    (tmp_path / "template").write_text("{{ messages[0].content }}" + ending)
    body = dict(messages=HELLO, max_tokens=1, chat_template_kwargs={"enable_thinking": False})
    with serve("scripted", "--chat-template", tmp_path / "template") as server:
        assert server.call(CHAT, body).status == status
