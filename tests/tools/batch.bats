#!/usr/bin/env bats
# met-gen --batch: the forms of requests and results. tests/python has resuming and servers.
# shellcheck disable=SC2154,SC2016
load helpers

CHAT='"messages": [{"role": "user", "content": "hi"}]'

# results FILTER ARGUMENT...: a jq filter's values on the results for stdin, as one array.
results() {
    met-gen -q --batch - "${@:2}" | jq -sc "map($1)"
}

@test "OpenAI's lines and bare bodies give OpenAI's results" {
    cat >in <<END
{"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {"model": "scripted", $CHAT}}

{"custom_id": "a", "url": "/completions", "body": {"prompt": "1"}}
{"custom_id": 12345678901234567890, "body": {$CHAT}}
{"prompt": [89]}
END
    met-gen --batch in >out
    prints '[["custom_id","error","id","response"]]' jq -sc 'map(keys) | unique' out
    prints '["Yes€!","€!","Yes€!","es€!"]' \
        jq -sc 'map(.response.body.choices[0] | .text // .message.content)' out
    prints '[[200,null]]' jq -sc 'map([.response.status_code, .error]) | unique' out
    prints '["a","a","request-4"]' jq -sc 'map(.custom_id | strings)' out
    grep -F '"custom_id":12345678901234567890,' out
    prints 4 jq -s 'map(.id) | unique | length' out
}

@test "results keep the input's order" {
    jq -nc 'range(300) | {custom_id: ., prompt: ".", max_tokens: (if . % 50 == 0 then 400 else 1 end)}' >in
    prints "$(jq -nc '[range(300)]')" results .custom_id --concurrency 3 <in
}

@test "bad lines are reported by number, and the rest go on" {
    cat >in <<END
{"prompt": "1"
[1]

{"text": "1"}
{"url": "/v1/embeddings", "body": {}}
{"method": "GET", "body": {"prompt": "1"}}
{"body": {"prompt": "1"}, "max_tokens": 1}
{"custom_id": [], "prompt": "1"}
{"prompt": "1", "stream": true}
{"prompt": "$(printf '\xff')"}
{"prompt": "1", "temprature": 1}
{"prompt": "1", "model": "other"}
{"prompt": "1"}
END
    run -3 --separate-stderr met-gen -q --batch in -o out
    [[ $stderr == *'line 2: expected a JSON object; write one JSON object on each line'* ]]
    prints '1 2 4 5 6 7 8 9 10 11 12' xargs < <(grep -oP 'error: in: line \K\d+' <<<"$stderr")
    prints '[1,2,4,5,6,7,8,9,10]' jq -sc 'map(select(.response == null) | .error.line)' out
    prints '["url","method","max_tokens","custom_id","stream"]' jq -sc '.[3:8] | map(.error.param)' out
    prints '[[400,"temprature"],[404,"model"],[200,null]]' \
        jq -sc '.[9:] | map(.response | [.status_code, .body.error.param])' out
}

@test "a BOM, CRLF, blank lines and a missing last newline change nothing" {
    export SOURCE_DATE_EPOCH=7
    printf '{"prompt": "1"}\n{"prompt": "Y"}\n' >plain
    printf '\xef\xbb\xbf\r\n{"prompt": "1"}\r\n \r\n{"prompt": "Y"}' >saved
    prints "$(met-gen --batch plain)" met-gen --batch saved
    prints '[7,7]' results .response.body.created <plain
}

@test "options are defaults, which a line overrides" {
    prints '["..","...",".."]' results '.response.body.choices[0].text' -n 2 <<END
{"prompt": "."}
{"prompt": ".", "max_tokens": 3}
{"prompt": ".", "max_tokens": null}
END
    prints '[null,"hm","hm"]' results '.response.body.choices[0].message.reasoning' --disable-thinking <<END
{$CHAT}
{$CHAT, "chat_template_kwargs": {"enable_thinking": true}}
{$CHAT, "reasoning_effort": "high"}
END
}

@test "a seed follows from the id and --seed, unless the line has its own" {
    jq -nc '{custom_id: ("a", "b"), prompt: "1"}, {prompt: "1", seed: 5}' >in
    seeds=$(results .response.body.seed <in)
    prints '[true,5]' jq -c '[.[0] != .[1], .[2]]' <<<"$seeds"
    prints "$seeds" jq -c reverse < <(tac in | results .response.body.seed)
    prints '[5]' jq -c ". - (. - $seeds)" < <(results .response.body.seed --seed 1 <in)
}

@test "--dry-run checks every line, and writes nothing" {
    printf '{"prompt": "."}\n\n{"prompt": "%0100d"}\nnonsense\n' 0 >in
    run -3 --separate-stderr met-gen --batch in -o out --dry-run --max-seq-len 64
    [[ $stderr == *'line 3: '*'line 4: '* && $stderr != *weights* && ! -e out ]]
    prints '[3,2]' jq -c '[.lines, .failed]' <<<"$output"
    prints '[2,0]' plan '[.lines, .failed]' --lines <<<$'a\nb'
}

@test "files that cannot be used are named" {
    echo '{"prompt": "1"}' >in
    refuses 1 "cannot open 'missing'" met-gen --batch missing
    refuses 1 "'.' is a directory" met-gen --batch .
    refuses 1 "cannot write 'no/out'" met-gen -q --batch in -o no/out
    refuses 2 "'.' is not a regular file" met-gen --batch in -o .
    refuses 2 "'/dev/null' is not a regular file" met-gen --batch in -o /dev/null --resume
    prints '' met-gen --batch in -o /dev/null
}

@test "what could have no effect is refused" {
    touch in
    refuses 2 '--resume needs a file' met-gen --batch in --resume
    refuses 2 '--force needs a file' met-gen --batch in -o - --force
    refuses 2 '--retry-failed needs --resume' met-gen --batch in -o out --retry-failed
    refuses 2 'leave one out' met-gen --batch in -o out --resume --force
    refuses 2 '--output needs --lines or --batch' met-gen -o out hello
    refuses 2 "'more': " met-gen --batch in more
    for flag in --raw --system=brief '--template={{line}}'; do
        refuses 2 "${flag%=*} has no effect with --batch" met-gen --batch in "$flag"
    done
    [[ ! -e out ]]
}

# Users keep such files, so the ids in them must keep their meaning.
@test "stored output is recognised and left as it is" {
    cp "$ROOT/tests/fixtures/batch-output.jsonl" out
    run -3 --separate-stderr met-gen --served-model-name m --kv-cache-dtype f32 -n 20 \
        --batch "$ROOT/tests/fixtures/batch-input.jsonl" -o out --resume
    [[ $stderr == *'4 lines done, 4 of them by an earlier run'* ]]
    cmp out "$ROOT/tests/fixtures/batch-output.jsonl"
}
