#include "lib/cli/tools.h"

#define RUNS_MODELS (GROUP_MODEL | GROUP_ENGINE | GROUP_ROPE | GROUP_GENERAL)

const struct tool tool_gen = {
    .name = "met-gen",
    .summary = "answer a prompt with a language model",
    .groups = GROUP_GEN | GROUP_SAMPLING | GROUP_CHAT | RUNS_MODELS,
    .usage = "  met-gen [options] [PROMPT...]    no PROMPT: stdin; \"-\" puts stdin there\n"
             "  met-gen --tokenize [TEXT...]\n"
             "  met-gen --detokenize [IDS...]\n",
    .examples = "  echo 'Why is the sky blue?' | met-gen -m HuggingFaceTB/SmolLM2-135M-Instruct\n"
                "  git diff | met-gen -m ./model 'Write a commit message for this:' -\n"
                "  met-gen -m ./model --raw -n 50 -t 0.8 --seed 1 'Once upon a time'\n"
                "  met-gen -m ./model --tokenize < notes.txt | jq length\n",
};

const struct tool tool_bench = {
    .name = "met-bench",
    .summary = "measure how fast a model or a server runs",
    .groups = GROUP_BENCH | GROUP_LOAD | GROUP_RESULTS | GROUP_CLIENT | RUNS_MODELS,
    .usage = "  met-bench speed [options] MODEL\n"
             "  met-bench speed [options] --shape NAME\n"
             "  met-bench serve [options] URL    -m: the model's name on the server\n",
    .commands = "speed serve",
    .examples = "  met-bench speed HuggingFaceTB/SmolLM2-135M-Instruct\n"
                "  met-bench speed --shape qwen3-0.6b --depth 0,4096 --json\n"
                "  met-bench speed ./model -p 0 --batch 1,4,16 --profile\n"
                "  met-bench speed ./model --baseline before.json --plot speed.svg\n"
                "  met-bench serve localhost:8888 --concurrency 1,4,16\n"
                "  met-bench serve localhost:8888 --rate 2 --require 'p99_ttft_ms<=500'\n",
};

const struct tool *const tool_list[] = {&tool_gen, &tool_bench, NULL};
