"""lm-evaluation-harness scores a model through met-serve as it does through transformers."""

import datasets
import lm_eval
import pytest
from support.server import TEXT

# A question, its choices, and the right one's index.
QUESTIONS = [
    ("What is the capital of France?", ["Lyon", "Paris", "Rome"], 1),
    ("How many legs does a spider have?", ["four", "six", "eight"], 2),
    ("Which gas do plants take in?", ["carbon dioxide", "helium", "neon"], 0),
    ("What is 17 + 26?", ["33", "43", "44"], 1),
    ("Which planet is closest to the Sun?", ["Mars", "Venus", "Mercury"], 2),
    ("In which country is São Paulo?", ["Brazil", "Portugal", "México"], 0),
    ("What does 水 mean?", ["fire 🔥", "water 💧", "tree 🌳"], 1),
    ("Which metal is liquid in a warm room?", ["iron", "mercury", "tin"], 1),
    ("Who wrote Hamlet?", ["William Shakespeare", "Jane Austen", "Homer"], 0),
    ("What is the opposite of cold?", ["wet", "dark", "hot"], 2),
    ("Which command lists files?", ["ls", "cd", "rm -r"], 0),
    ("How many days has a leap year?", ["365", "366", "364"], 1),
]
TEXTS = [
    "The ferry left at dawn.  Nobody on board had slept,\n\tand the café was shut.",
    "def add(a, b):\n    return a + b\n",
    " ".join(f"On day {i} it rained {i * 7 % 23} mm." for i in range(30)),  # several windows
]
WINDOW = 128


def task(name, rows, metrics, **keys):
    return dict(
        task=name,
        custom_dataset=lambda **_: datasets.DatasetDict(test=datasets.Dataset.from_list(rows)),
        test_split="test",
        metric_list=[{"metric": metric} for metric in metrics],
        **keys,
    )


def tasks():
    rows = [dict(question=q, choices=c, label=i, answer=" " + c[i]) for q, c, i in QUESTIONS]
    asking = "Question: Which colour is grass?\nAnswer: green\n\nQuestion: {{question}}\nAnswer:"
    return [
        task(
            "choose",
            rows,
            ["acc", "acc_norm"],
            output_type="multiple_choice",
            doc_to_text=asking,
            doc_to_choice="choices",
            doc_to_target="label",
        ),
        task(
            "predict",
            [{"text": text} for text in TEXTS],
            ["word_perplexity", "bits_per_byte"],
            output_type="loglikelihood_rolling",
            doc_to_text="",
            doc_to_target="text",
        ),
        task(
            "write",
            rows,
            ["exact_match"],
            output_type="generate_until",
            doc_to_text=asking,
            doc_to_target="answer",
            generation_kwargs=dict(until=["\n", "."], max_gen_toks=16, do_sample=False),
        ),
    ]


def evaluate(back_end, batch_size, device=None, **arguments):
    """Returns the scores, and the model's raw responses by task."""
    run = lm_eval.simple_evaluate(
        back_end, arguments, tasks(), batch_size=batch_size, device=device, bootstrap_iters=0
    )
    scores = {
        key.removesuffix(",none"): value
        for result in run["results"].values()
        for key, value in result.items()
        if key.endswith(",none") and "stderr" not in key
    }
    print(back_end, arguments.get("tokenizer_backend", ""), scores)
    samples = run["samples"].items()
    return scores, {name: [r for s in each for r in s["filtered_resps"]] for name, each in samples}


@pytest.fixture(scope="module")
def reference(model):
    return evaluate("hf", 1, "cpu", pretrained=model, dtype="float32", max_length=WINDOW)


@pytest.mark.parametrize("tokenizer", ["huggingface", "remote"])
def test_the_scores_are_those_of_transformers(server, model, reference, tokenizer):
    # This back end keeps one token of its max_length for the answer, and one for context.
    arguments = dict(model=model, base_url=server.url + TEXT, max_length=WINDOW + 2)
    scores, ours = evaluate("local-completions", 4, tokenizer_backend=tokenizer, **arguments)
    expected_scores, theirs = reference
    assert ours["write"] == theirs["write"] and any(ours["write"])
    assert [greedy for _, greedy in ours["choose"]] == [greedy for _, greedy in theirs["choose"]]
    sums = [[total for total, _ in responses["choose"]] for responses in (ours, theirs)]
    assert sums[0] == pytest.approx(sums[1], abs=1e-3)
    assert ours["predict"] == pytest.approx(theirs["predict"], rel=1e-4)
    assert len(scores) == 5 and scores == pytest.approx(expected_scores, rel=1e-4)
