#!/usr/bin/env python3
"""Quantize a model with met-quantize, llm-compressor and llama.cpp, and score each saved result.

    scripts/compare-quality.py ./SmolLM2-135M-Instruct work --gguf smollm2-bf16.gguf 'met-*' 'q*'

The work folder keeps the texts, checkpoints and finished rows, so a later run makes only what is
missing. The table shows every finished row. --python needs llmcompressor and gguf installed.
"""

import argparse
import json
import math
import os
import resource
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Record = dict[str, Any]


@dataclass(frozen=True)
class Row:
    maker: str  # met, llm-compressor, llama.cpp, or "flags" for a row that makes no checkpoint
    words: str  # for the maker; with "flags", for met-bench
    calibrated: bool = False
    base: str = ""  # the row whose checkpoint the flags apply to; by default, the model itself


ROWS = {
    "lc-int4-rtn": Row("llm-compressor", "int4"),
    "met-w4a16-positive": Row("met", "--scheme w4a16 --positive-scales"),
    "met-w4a16": Row("met", "--scheme w4a16"),
    "lc-int4-gptq": Row("llm-compressor", "int4", calibrated=True),
    "met-w4a16-gptq": Row("met", "--scheme w4a16 --method gptq", calibrated=True),
    "lc-nvfp4a16-rtn": Row("llm-compressor", "nvfp4"),
    "met-nvfp4a16": Row("met", "--scheme nvfp4a16"),
    "lc-nvfp4a16-gptq": Row("llm-compressor", "nvfp4", calibrated=True),
    "met-nvfp4a16-gptq": Row("met", "--scheme nvfp4a16 --method gptq", calibrated=True),
    "met-fp8": Row("met", "--scheme fp8"),
    "met-w8a8": Row("met", "--scheme w8a8"),
    "q4_0": Row("llama.cpp", "Q4_0"),
    "q4_k_m": Row("llama.cpp", "Q4_K_M"),
    "q8_0": Row("llama.cpp", "Q8_0"),
    "cache-f16": Row("flags", "--kv-cache-dtype f16"),
    "cache-fp8": Row("flags", "--kv-cache-dtype fp8"),
    "head-int8": Row("flags", "--lm-head-dtype int8"),
    "dense-int8": Row("flags", "--dense-quantization int8"),
    "dense-fp8": Row("flags", "--dense-quantization fp8"),
    "dense-w4a16": Row("flags", "--dense-quantization w4a16"),
    "dense-int8-head": Row("flags", "--dense-quantization int8 --lm-head-dtype int8"),
    "w4a16-int8": Row("flags", "--activation-quantization int8", base="met-w4a16"),
    "w4a16-int8-head": Row(
        "flags", "--activation-quantization int8 --lm-head-dtype int8", base="met-w4a16"
    ),
}


def run(args: argparse.Namespace, *command: object) -> tuple[str, Record]:
    """The command's stdout, and its wall and CPU seconds."""
    words = [str(word) for word in command]
    environment = os.environ | {"OMP_NUM_THREADS": args.threads}
    wall, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    try:
        done = subprocess.run(words, capture_output=True, errors="replace", env=environment)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if done.returncode:
        sys.exit(f"{shlex.join(words)} failed:\n{done.stderr[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return done.stdout, {"wall": time.perf_counter() - wall, "cpu": cpu}


def step(args: argparse.Namespace, name: str, *operands: object) -> str:
    return run(args, args.python, HERE / "compare-quality-steps.py", name, args.model, *operands)[0]


def projections(folder: Path) -> list[Record]:
    """The safetensors entries of every projection's codes and scales."""
    entries = []
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entries += [entry for name, entry in header.items() if "_proj." in name]
    return entries


def sizes(folder: Path) -> Record:
    spans = [entry["data_offsets"] for entry in projections(folder)]
    return {
        "bytes": sum(path.stat().st_size for path in folder.glob("*.safetensors")),
        "projection_bytes": sum(end - start for start, end in spans),
    }


def make(args: argparse.Namespace, row: Row, out: Path) -> Record:
    """Writes the row's checkpoint, and gives its times and sizes."""
    shutil.rmtree(out, ignore_errors=True)
    data = [args.work / "calibration.jsonl"] if row.calibrated else []
    if row.maker == "llm-compressor":
        took: Record = json.loads(step(args, "compress", out, row.words, *data))
        return took | sizes(out)
    if row.maker == "met":
        flags = [*row.words.split(), *(["--data", *data] if data else []), "-o", out]
        command = [args.met / "met-quantize", args.model, "--threads", args.threads]
        return run(args, *command, *flags)[1] | sizes(out)
    if not args.gguf:
        sys.exit("llama.cpp's rows need --gguf")
    packed = out.with_suffix(".gguf")
    took = run(args, args.llama_quantize, args.gguf, packed, row.words, args.threads)[1]
    projection_bytes = int(step(args, "expand", out, packed))
    return took | {"bytes": packed.stat().st_size, "projection_bytes": projection_bytes}


def score(args: argparse.Namespace, model: Path, flags: list[str]) -> Record:
    """With an f32 cache unless the flags say otherwise, so that a row shows one thing's cost."""
    command = [args.met / "met-bench", "quality", model, "--reference", args.model, "--json"]
    command += ["--data", args.work / "held.jsonl", "--threads", args.threads]
    results = json.loads(run(args, *command, "--kv-cache-dtype", "f32", *flags)[0])["results"]
    return dict(results[0])


def read_record(args: argparse.Namespace, name: str) -> Record:
    path = args.work / f"{name}.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def write_record(args: argparse.Namespace, name: str, record: Record) -> None:
    partial = args.work / f"{name}.partial"
    partial.write_text(json.dumps(record, indent=1) + "\n")
    partial.replace(args.work / f"{name}.json")


def checkpoint_of(args: argparse.Namespace, name: str) -> Path:
    out: Path = args.work / name
    if "made" not in read_record(args, name) or not out.exists():
        print(f"making {name}", file=sys.stderr)
        write_record(args, name, {"made": make(args, ROWS[name], out)})
    return out


def finish(args: argparse.Namespace, name: str) -> None:
    row = ROWS[name]
    if "score" in read_record(args, name):
        return
    if row.maker == "flags":
        model, flags = checkpoint_of(args, row.base) if row.base else args.model, row.words.split()
    else:
        model, flags = checkpoint_of(args, name), []
    print(f"scoring {name}", file=sys.stderr)
    write_record(args, name, read_record(args, name) | {"score": score(args, model, flags)})


def print_table(args: argparse.Namespace) -> None:
    weights = sum(math.prod(entry["shape"]) for entry in projections(args.model))
    print("| Row | KL | KL p99 | Top-1 % | Perplexity | Bits | MB | Wall s | CPU s |")
    print("|---" * 9 + "|")
    for name in ROWS:
        record = read_record(args, name)
        if not (found := record.get("score")):
            continue
        cells = [name, f"{found['kl_mean']:.3g}", f"{found['kl_p99']:.3g}"]
        cells += [f"{100 * found['top1_agreement']:.1f}", f"{found['perplexity']:.2f}"]
        if made := record.get("made"):
            cells += [f"{8 * made['projection_bytes'] / weights:.2f}", f"{made['bytes'] / 1e6:.0f}"]
            cells += [f"{made['wall']:.1f}", f"{made['cpu']:.1f}"]
        print("| " + " | ".join(cells + [""] * (9 - len(cells))) + " |")


def parse_arguments() -> argparse.Namespace:
    installed = shutil.which("met-bench")
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="rows:\n"
        + "\n".join(f"  {n:20}{row.maker}: {row.words}" for n, row in ROWS.items()),
    )
    parser.add_argument("model", type=Path, help="a checkpoint folder")
    parser.add_argument("work", type=Path, help="the work folder, one for each model")
    parser.add_argument("rows", nargs="*", help="names or patterns; none only prints the table")
    parser.add_argument("--again", action="store_true", help="redo these rows if they are finished")
    parser.add_argument("--python", default=sys.executable, help="for texts and the peers' rows")
    parser.add_argument("--gguf", help="the same model in BF16, for llama.cpp's rows")
    parser.add_argument("--llama-quantize", default="llama-quantize")
    parser.add_argument("--root", default="/", help="where the texts' Debian packages are unpacked")
    parser.add_argument("--threads", default=str(len(os.sched_getaffinity(0))))
    folder = Path(installed).parent if installed else HERE.parent / "build/bin"
    parser.add_argument("--met", type=Path, default=folder, help="the folder of met's tools")
    args = parser.parse_intermixed_args()
    if not projections(args.model):
        parser.error(f"'{args.model}' is no folder with a checkpoint")
    for pattern in args.rows:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"no row matches '{pattern}'; --help lists them")
    return args


def main() -> None:
    args = parse_arguments()
    chosen = [name for name in ROWS if any(fnmatch(name, pattern) for pattern in args.rows)]
    args.work.mkdir(parents=True, exist_ok=True)
    if chosen and not all(
        (args.work / f"{name}.jsonl").exists() for name in ["held", "calibration"]
    ):
        step(args, "texts", args.root, args.work)
    for name, row in ROWS.items():
        if args.again and (name in chosen or row.base in chosen):
            write_record(args, name, {})
    for name in chosen:
        finish(args, name)
    print_table(args)


if __name__ == "__main__":
    main()
