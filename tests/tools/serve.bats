#!/usr/bin/env bats
# met-serve's command line. tests/python has the tests of a running server.
# shellcheck disable=SC2154 # bats sets stderr
load helpers

# refused STATUS PATTERN ARGUMENT...
refused() {
    refuses "$1" "$2" met-serve -q --dry-run "${@:3}"
}

setting() {
    met-serve --dry-run "${@:2}" | jq -c ".settings | $1"
}

@test "a dry run gives the defaults, and opens no socket" {
    prints '["127.0.0.1",8888,300]' setting '[.bind, .port, .request_timeout] | map(.value)'
    prints '{"value":"unix:socket","source":"flag"}' setting .bind --host unix:socket
    [[ ! -e socket ]]
}

@test "a dry run prints no token" {
    echo hush-file >tokens
    met-serve --dry-run -v --auth-token hush-flag >flag 2>&1
    MET_API_KEY=hush-environment met-serve --dry-run -v >environment 2>&1
    met-serve --dry-run -v --auth-tokens-file tokens >file 2>&1
    prints 3 wc -l < <(grep -l '"memory"' flag environment file)
    run -1 grep hush flag environment file
}

@test "authentication needs exactly one source of tokens" {
    refused 2 'needs a token' --require-auth
    refused 2 'exclude each other' --auth-token a --auth-tokens-file tokens
    refused 2 'one word' --auth-token 'a b'
    refused 2 'auth-token' --auth-token ''
    refused 1 "'tokens'" --auth-tokens-file tokens
}

@test "a bad token file is refused by its line, and is not quoted" {
    printf '# none yet\n\n' >tokens
    refused 2 'holds no token' --auth-tokens-file tokens
    for line in 'hush hush' 'hushé'; do
        printf 'good\n%s\n' "$line" >tokens
        refused 2 'tokens: line 2' --auth-tokens-file tokens
        [[ $stderr != *hush* ]]
    done
}

@test "a token file that everyone can read gets a warning" {
    echo token >tokens
    chmod 644 tokens
    met-serve --dry-run --auth-tokens-file tokens 2>&1 | grep 'warning: .*world-readable'
    chmod 600 tokens
    run -0 met-serve --dry-run --auth-tokens-file tokens
    [[ $output != *warning* ]]
}

@test "wrong addresses, origins and names are refused" {
    refused 2 '--port has no effect' --bind unix:socket --port 1
    refused 2 'path must have' --bind "unix:$(printf %0200d 0)"
    refused 2 '--bind' --bind ''
    refused 2 '--port' --port 65536
    refused 2 'is no origin' --cors-origin example.com
    refused 2 'is no origin' --cors-origin https://example.com/
    refused 2 'is empty' --served-model-name ''
    refused 2 'more than one model' a b
    MET_MODEL='' refused 2 'no model'
}

@test "a socket does not replace a file" {
    echo precious >file
    refuses 1 "cannot listen on 'file'" met-serve -q --bind unix:file
    prints precious cat file
}

@test "a model that cannot load ends the server, and its socket goes" {
    refuses 1 ./nothing met-serve -q ./nothing --bind unix:socket
    [[ ! -e socket ]]
}

@test "defaults that no request could use are refused at the start" {
    refused 2 "no variable 'unread'" --default-chat-template-kwargs '{"unread": 1}'
    refused 2 '--stop' --stop ''
}

@test "a bad warm-up file is refused" {
    refused 1 "'text'" --warmup-prompt text
    : >text
    refused 1 'text: the file is empty' --warmup-prompt text
    seq 100 >text
    refused 1 'text: the prompt has 293 tokens' --warmup-prompt text --max-seq-len 64
    refused 2 '--no-prefix-caching' --warmup-prompt text --no-prefix-caching
    echo '{"prompt": "a", "n": 0}' >body.json
    refused 1 "body.json: 'n'" --warmup-prompt body.json
}

@test "a token file whose lines end in CR alone is refused for that" {
    printf '# tokens\rsecret\r' >tokens
    refuses 1 'end in CR alone' met-serve --auth-tokens-file tokens --dry-run
}
