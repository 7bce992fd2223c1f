"""What quantizing costs SmolLM2-135M-Instruct, from saved checkpoints."""

import json
import subprocess
from pathlib import Path

from support.gen import jsonl, parse

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def conversations(build):
    """The recorded questions, with transformers' answers, which cover many subjects."""
    for record in parse(Path(__file__).with_name("greedy.jsonl").read_bytes()):
        ids = json.dumps(record["prompt_ids"] + record["answer"])
        command = [build / "bin/met-gen", "-m", MODEL, "--detokenize", ids]
        yield {"text": subprocess.check_output(command, text=True)}


def divergence(build, out, method, data):
    flags = ["--scheme", "w4a16", "--method", method, "-o", out]
    subprocess.run([build / "bin/met-quantize", MODEL, *flags], check=True)
    flags = ["--reference", MODEL, "--data", "-", "--tokens", "1536", "--json"]
    record = subprocess.check_output([build / "bin/met-bench", "quality", out, *flags], input=data)
    return json.loads(record)["results"][0]["kl_mean"]


def test_searching_for_scales_beats_plain_rounding(build, tmp_path):
    data = jsonl(conversations(build))
    searched, rounded = (divergence(build, tmp_path / m, m, data) for m in ["search", "rtn"])
    print(f"KL divergence: {searched} with search, {rounded} with rtn")
    assert 0 < searched < 0.9 * rounded
