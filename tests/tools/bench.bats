#!/usr/bin/env bats
# met-bench's output and refusals. No test here judges a speed.
load helpers

@test "speed reports every combination, beside the ceilings" {
    met-bench speed "$TINY/qwen3" -p 40 -n 0,4 --depth 33 --batch 3 --repeat 2 --json >out
    prints '[1,2,[[33,0],[33,4]]]' \
        jq -c '[.version, .settings.repeat.value, [.results[] | [.depth, .new_tokens]]]' out
    jq -e '.results | all(.prefill_tokens_per_s > 0 and .ceiling_gb_per_s > 0 and
        .ceiling_gfma_per_s > 0 and (.decode_tokens_per_s > 0) == (.new_tokens > 0))' out
}

@test "a shape needs only a config" {
    met-bench speed --shape "$TINY/gemma3_text/config.json" -p 8 -n 2 --repeat 1 >out
    grep 'GB/s of ceiling' out
    grep -E '^prefill +8 +0 +1 .*%' out
    grep -E '^decode +2 +0 +1 .*%' out
}

@test "the shapes have their models' published sizes" {
    for shape in qwen3-0.6b:596 qwen3-8b:8191 llama-3.1-8b:8030; do
        run --separate-stderr met-bench speed --shape "${shape%:*}" --dry-run
        # shellcheck disable=SC2154
        [[ $stderr != *'MiB are available'* ]] || skip "${shape%:*} does not fit this machine"
        prints "${shape#*:}" jq '.memory.weight_bytes / 2e6 | floor' <<<"$output"
    done
}

@test "wrong usage is refused" {
    refuses 2 "must be 'speed'" met-bench
    refuses 2 "unknown --shape 'gpt9'*qwen3-0.6b" met-bench speed --shape gpt9
    refuses 2 'more than one model' met-bench speed a b
    refuses 2 'more than one model' met-bench speed a --shape qwen3-0.6b
    refuses 2 '--prompt-tokens' met-bench speed -p 1,,2
    refuses 2 'nothing to measure' met-bench speed -p 0 -n 0
    refuses 2 'needs 1012 tokens of context' met-bench speed "$TINY/llama" --depth 500
    refuses 2 '--max-batch-size' met-bench speed --batch 100
}

@test "compare-speed prints the ratio to the faster peer" {
    for rate in 1 1000000000; do
        printf '#!/bin/sh\necho %s\n' \
            "'[{\"n_gen\": 0, \"avg_ts\": $rate}, {\"n_gen\": 2, \"avg_ts\": $rate}]'" >"peer$rate"
        chmod +x "peer$rate"
    done
    "$PYTHON" "$ROOT/scripts/compare-speed.py" --gguf none -p 4 -n 2 --rounds 1 \
        --peer ./peer1 --peer ./peer1000000000 -- "$TINY/llama" >out
    grep -E '^prefill .* 1\.00 +1000000000\.00 +0\.00x' out
    grep -E '^decode .* 0\.00x' out
}
