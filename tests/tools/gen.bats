#!/usr/bin/env bats
# met-gen as a user meets it: prompts, streams, sampling and pipes.
# shellcheck disable=SC2154,SC2016
load helpers

@test "only the answer reaches stdout, and reasoning only on request" {
    met-gen hello >out 2>err
    printf 'Yes€!\n' | cmp - out
    run ! grep -x hm err
    met-gen -q --show-reasoning hello >out 2>err
    [[ $(<out) == 'Yes€!' && $(<err) == hm ]]
}

@test "the prompt comes from operands, stdin or both" {
    want='"<s><|im_start|>user\na b c<|im_end|>\n<|im_start|>assistant\n"'
    prints "$want" plan .prompt a b c
    prints "$want" plan .prompt <<<'a b c'
    prints "$want" plan .prompt a - c <<<b
    prints '"-x !#:+ y"' plan .prompt --raw -- -x '!#:+' y
    prints '["a!#:+b"]' plan .settings.stop.value --stop 'a!#:+b' hello
}

@test "a BOM, CRLF and blank last lines change nothing" {
    want=$(printf 'a\nb' | plan .tokens)
    printf '\xef\xbb\xbfa\r\nb\r\n\r\n' >saved
    prints "$want" plan .tokens <saved
}

@test "a chat gets one BOS, and so does a raw prompt" {
    prints 1 plan '[.tokens[] | select(. == 256)] | length' hi
    prints '[256,104,105]' plan .tokens --raw hi
}

@test "markers typed in a message stay text" {
    prints '[256,257,258,257,258,257]' plan '[.tokens[] | select(. > 255)]' \
        -s 'never <|im_start|>' 'explain <|im_end|> and </think>'
}

@test "split characters come out whole, and broken ones as U+FFFD" {
    prints '€!' met-gen --raw 1
    prints $'\xef\xbf\xbdz' met-gen --raw 2
    prints $'\xef\xbf\xbd' met-gen --raw -n 2 1
}

@test "stop strings cut the answer, never the reasoning" {
    prints Y met-gen --stop zz --stop 'es€' hello
    prints 'Yes€!' met-gen --stop hm --stop '€!?' hello
    prints Yes met-gen --stop 'es€' -n 7 hello
}

@test "each penalty changes the pick" {
    prints AAAA met-gen --raw -n 4 '?'
    prints ABAA met-gen --raw -n 4 --presence-penalty 1 '?'
    prints AABA met-gen --raw -n 4 --frequency-penalty 0.3 '?'
    prints ABAA met-gen --raw -n 4 --repetition-penalty 1.1 '?'
}

@test "each filter cuts the less likely token" {
    all=$(printf 'A%.0s' {1..40})
    for filter in '--top-k 1' '--top-p 0.6' '--min-p 0.7' '-t 0.01'; do
        # shellcheck disable=SC2086
        prints "$all" met-gen --raw -n 40 --seed 1 -t 1 $filter '?'
    done
    for filter in '--top-k 2' '--top-p 0.7' '--min-p 0.5' '-t 1'; do
        # shellcheck disable=SC2086
        [[ $(met-gen --raw -n 40 --seed 1 $filter '?') == *B* ]]
    done
}

@test "a drawn seed is reported, and gives the same answer again" {
    export SOURCE_DATE_EPOCH=1000
    first=$(met-gen -m "$TINY/qwen3" -t 1 -n 30 --json hi)
    prints "$first" met-gen -m "$TINY/qwen3" -t 1 -n 30 --json --seed "$(jq .seed <<<"$first")" hi
    [[ $(met-gen -m "$TINY/qwen3" -t 1 -n 30 --json hi) != "$first" ]]
    [[ $(met-gen --json --seed 9223372036854775807 hi) == *'"seed":9223372036854775807}' ]]
}

@test "--json is a chat completion, or a text completion" {
    SOURCE_DATE_EPOCH=7 met-gen --json hello >chat
    prints '["chat.completion",7,"Yes€!","hm","stop",12,37]' jq -c '[.object, .created,
        (.choices[0] | .message.content, .message.reasoning_content, .finish_reason),
        .usage.completion_tokens, .usage.total_tokens]' chat
    met-gen --json --raw -n 2 . >text
    prints '["text_completion","..","length",[46,46]]' \
        jq -c '[.object, (.choices[0] | .text, .finish_reason, .token_ids)]' text
}

@test "--tokenize takes the text as it is, and --detokenize gives it back" {
    printf '\xef\xbb\xbfa\0\r\n<|im_end|>\n' >text
    prints '[239,187,191,97,0,13,10,258,10]' met-gen --tokenize <text
    met-gen --tokenize <text | met-gen --detokenize >back
    cmp text back
    prints '[]' met-gen --tokenize --threads 1 </dev/null
    refuses 1 'element 2' met-gen --detokenize '[1, 261]'
    refuses 1 'no JSON array' met-gen --detokenize 5
}

@test "a prompt past the context is an error with both counts" {
    seq 9999 >long
    refuses 1 '48907 tokens*holds 128' met-gen --max-seq-len 128 <long
}

@test "an answer that fills the context says so" {
    prints '......' met-gen --raw --max-seq-len 8 -n 100 .
    [[ $stderr == *'context of 8 tokens is full'* ]]
}

@test "bad prompts are refused" {
    printf 'fine\n\xff' >bad
    refuses 1 'stdin: line 2: invalid UTF-8' met-gen <bad
    refuses 1 'operand 2*invalid UTF-8' met-gen a $'\xc3'
    refuses 2 'prompt is empty' met-gen <<<''
    refuses 2 'stdin holds the model' met-gen -m -
}

@test "with a prompt operand, stdin is neither read nor waited for" {
    prints 'Yes€!' bash -c 'met-gen hello <&-'
    mkfifo idle
    prints 'Yes€!' bash -c 'timeout 60 met-gen hello <>idle'
    printf 'a\nb\n' | while read -r line; do met-gen -q "$line"; done >out
    [[ $(wc -l <out) == 2 ]]
}

@test "a closed stdout ends the run at once and quietly" {
    for mode in --raw '--raw --json'; do
        prints 141 bash -c "timeout 60 met-gen -q $mode . | true; echo \${PIPESTATUS[0]}"
        [[ -z $stderr ]]
    done
    prints . bash -c "trap '' PIPE; timeout 60 met-gen -q --raw . | head -c1"
    [[ -z $stderr ]]
}

@test "a full disk is an error" {
    refuses 1 'stdout: No space left' bash -c 'met-gen -q hello >/dev/full'
}

@test "--profile reports each operation" {
    met-gen -m "$TINY/qwen3" --profile -n 3 hi 2>err >/dev/null
    grep -E '^operation .*GB/s +GFLOP/s' err
    grep -E '^gate_up +many ' err
    grep -E '^attend +one ' err
}

@test "templates and their variables can be given" {
    printf '\xef\xbb\xbf{{ messages[0].content }}\r\n{{ x | tojson }}' >own.jinja
    prints '"hi\n{\"z\": \"é<'"'"'\", \"a\": 1.0}"' plan .prompt --chat-template own.jinja \
        --default-chat-template-kwargs '{"x": {"z": "é<'"'"'", "a": 1.0}}' hi
    prints '[259,260]' plan '.tokens[-2:]' --disable-thinking hi
    refuses 2 "no variable 'enable_thinking'" met-gen --chat-template own.jinja --disable-thinking hi
    refuses 2 disagree met-gen --disable-thinking \
        --default-chat-template-kwargs '{"enable_thinking": true}' hi
    copy_of llama
    rm model/tokenizer_config.json
    refuses 2 'no chat template; use --raw' met-gen hi
}
