#!/usr/bin/env python3
"""Print met's speed as a ratio to the faster of one or more llama-bench programs.

The contenders take turns, round after round, so that a noisy machine treats them alike.

    scripts/compare-speed.py --gguf qwen3-0.6b-bf16.gguf --depth 0,4096 \\
        --peer 'llama.cpp/build/bin/llama-bench -fa 1' \\
        --peer 'ik_llama.cpp/build/bin/llama-bench -fa 1 -rtr 1' -- --shape qwen3-0.6b

Each peer runs each GGUF, and the table has a column for each pair.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

Rates = dict[str, float]  # tokens/s by phase


def run(command: list[str], folder: str | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, cwd=folder)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{shlex.join(command)} failed:\n{error.stderr[-2000:]}")


def time_met(args: argparse.Namespace, depth: str) -> Rates:
    sizes = ["-p", args.p, "-n", args.n, "--depth", depth, "--threads", args.threads]
    sizes += ["--batch", args.batch]
    command = [args.met_bench, "speed", *sizes, "--repeat", args.repeat, "--json", *args.model]
    result = json.loads(run(command).stdout)["results"][0]
    return {phase: result[f"{phase}_tokens_per_s"] for phase in ("prefill", "decode")}


def run_sibling(bench: str, name: str, flags: list[str]) -> list[str]:
    """The output lines of another program in the folder of a peer's llama-bench."""
    program = Path(shutil.which(bench) or bench).resolve().with_name(name)
    with tempfile.TemporaryDirectory() as folder:  # it may leave a log file where it runs
        done = run([str(program), *flags], folder)
    return (done.stdout + done.stderr).splitlines()


def time_sweep(args: argparse.Namespace, bench: str, gguf: str, depth: str) -> Rates:
    """ik_llama.cpp's llama-bench has no depth. Its llama-sweep-bench times every depth in turn."""
    context = str(int(depth) + int(args.p))
    flags = ["-m", gguf, "-t", args.threads, "-rtr", "-c", context, "-n", args.n]
    flags += ["-b", args.p, "-ub", args.p, "--output-format", "jsonl"]
    lines = run_sibling(bench, "llama-sweep-bench", flags)
    for row in (json.loads(line) for line in lines if line.startswith("{")):
        if row["n_kv"] == int(depth):
            return {"prefill": row["speed_pp"], "decode": row["speed_tg"]}
    sys.exit(f"llama-sweep-bench gave no figure at depth {depth}, which must be a multiple of -p")


def time_streams(args: argparse.Namespace, command: list[str], gguf: str, depth: str) -> Rates:
    """Decode of several sequences, each after a prompt of its own that is `depth` tokens long."""
    context = str(int(args.batch) * max(int(depth) + int(args.n), 256))
    flags = ["-m", gguf, "-t", args.threads, "-c", context, "-fa", "on"]
    flags += ["-rtr"] if "-rtr" in command else []
    flags += ["-npp", depth, "-ntg", args.n, "-npl", args.batch]
    lines = run_sibling(command[0], "llama-batched-bench", flags)
    names, *_, figures = (line.split("|") for line in lines if line.startswith("|"))
    return {"decode": float(figures[[name.strip() for name in names].index("S_TG t/s")])}


def time_peer(args: argparse.Namespace, peer: str, gguf: str, depth: str) -> Rates:
    command = shlex.split(peer)
    if args.batch != "1":
        return time_streams(args, command, gguf, depth)
    if depth != "0" and "--n-depth" not in run([command[0], "--help"]).stdout:
        return time_sweep(args, command[0], gguf, depth)
    command += ["-m", gguf, "-t", args.threads, "-r", args.repeat]
    command += ["-p", args.p, "-n", args.n, "-o", "json"]
    rows = json.loads(run(command if depth == "0" else [*command, "-d", depth]).stdout)
    return {"decode" if row["n_gen"] else "prefill": row["avg_ts"] for row in rows}


def compare(args: argparse.Namespace, depth: str) -> None:
    rounds: dict[str, list[list[float]]] = defaultdict(list)  # phase -> round -> contender
    for number in range(1, args.rounds + 1):
        rates = [time_met(args, depth)]
        rates += [time_peer(args, peer, gguf, depth) for peer, gguf in args.pairs]
        for phase in rates[-1]:
            rounds[phase].append([rate[phase] for rate in rates])
            print(f"depth {depth}, round {number}, {phase}: {rounds[phase][-1]}", file=sys.stderr)
    for phase, rows in rounds.items():
        ours, *theirs = (statistics.median(column) for column in zip(*rows, strict=True))
        ratios = [row[0] / max(row[1:]) for row in rows]
        figures = " ".join(f"{rate:9.2f}" for rate in [ours, *theirs])
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{phase:8}{depth:>6} {figures} {ours / max(theirs):6.2f}x  {spread}", flush=True)


def parse_arguments() -> argparse.Namespace:
    built = Path(__file__).resolve().parent.parent / "build/bin/met-bench"
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peer", action="append", required=True, help="llama-bench, with flags")
    parser.add_argument(
        "--gguf", action="append", required=True, help="the same model, for the peers"
    )
    parser.add_argument("-p", default="512", help="prompt tokens")
    parser.add_argument("-n", default="128", help="new tokens")
    parser.add_argument("--depth", default="0", help="tokens already in context; a comma list")
    parser.add_argument("--batch", default="1", help="sequences; above 1, only decode is compared")
    parser.add_argument("--threads", default=str(len(os.sched_getaffinity(0))))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--repeat", default="1", help="timed runs within a round")
    parser.add_argument("--met-bench", default=shutil.which("met-bench") or str(built))
    parser.add_argument("model", nargs="+", help="after --: met-bench's MODEL or --shape NAME")
    args = parser.parse_args()
    args.pairs = [(peer, os.path.abspath(gguf)) for peer in args.peer for gguf in args.gguf]
    if args.batch != "1":
        args.p = "0"
    return args


def main() -> None:
    args = parse_arguments()
    for number, (peer, gguf) in enumerate(args.pairs, 1):
        print(f"peer {number}: {peer}, {Path(gguf).name}")
    names = " ".join(f"{f'peer {i + 1}':>9}" for i in range(len(args.pairs)))
    print(f"{'phase':8}{'depth':>6} {'met':>9} {names} {'ratio':>7}  by round", flush=True)
    for depth in args.depth.split(","):
        compare(args, depth)


if __name__ == "__main__":
    main()
