"""Records transformers' greedy answers for test_greedy.py, in FP32."""

import json
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 64
TIE = 1e-3
PROMPTS = [
    "Why is the sky blue?",
    "Write a long poem about the sea.",
    "Explain how a hash table works.",
    "Write a Python function that reverses a linked list.",
    "What is 1234 * 5678? Show every step.",
    "Tell me a story about a fox and a lighthouse.",
    "List ten rivers in Europe and say where each one ends.",
    "How do I bake sourdough bread?",
    "Write a long story about Zoë, who runs a café in São Paulo.",
    "请详细介绍一下长城的历史。",
    "Describe the causes of the First World War.",
    "Write a formal letter asking for a day off.",
    "What are the differences between TCP and UDP?",
    "Give me a JSON object that describes a book, with eight fields.",
    "I love 🍕 and 🍣! Plan three dinners for me.",
    "Write a shell script that counts the lines of every file in a folder.",
    "Why do cats purr?\n\n\tAnswer at length,   please.",
    "Compare the planets Mars and Venus.",
    "Teach me the rules of chess.",
    "Continue this diary: " + " ".join(f"On day {i} it rained {i * 7 % 23} mm." for i in range(40)),
]


@torch.no_grad()
def answer(model, ids):
    result = model.generate(
        torch.tensor([ids]),
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    ties = {}
    for step, logits in enumerate(result.logits):
        close = torch.nonzero(logits[0] > logits[0].max() - TIE).flatten().tolist()
        if len(close) > 1:
            ties[step] = close
    return dict(answer=result.sequences[0, len(ids) :].tolist(), ties=ties)


def main():
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    templates = AutoTokenizer.from_pretrained(MODEL)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    with open(Path(__file__).with_name("greedy.jsonl"), "w") as out:
        for prompt in PROMPTS:
            text = templates.apply_chat_template(
                [dict(role="user", content=prompt)], tokenize=False, add_generation_prompt=True
            )
            ids = tokenizer.encode(text, add_special_tokens=False).ids
            record = dict(prompt=prompt, prompt_ids=ids, **answer(model, ids))
            print(json.dumps(record, separators=(",", ":")), file=out)


if __name__ == "__main__":
    main()
