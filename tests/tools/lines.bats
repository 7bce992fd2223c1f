#!/usr/bin/env bats
# met-gen --lines: a line of text in, a line of text out.
# shellcheck disable=SC2154,SC2016,SC2119,SC2120
load helpers

# prompt_sizes ARGUMENT...: the number of tokens in each line's prompt.
prompt_sizes() {
    met-gen -q --lines --json -n 1 "$@" | jq -sc 'map(.usage.prompt_tokens)'
}

@test "each line has its answer, in order, however long the others take" {
    printf '.\n1\nY\n.\ns\n' | met-gen --lines --raw -n 2000 | cut -b 1-6 >out
    printf '......\n€!\nes€!\n......\n€!\n' | cmp - out
}

@test "a chat's reasoning stays out of the answer" {
    prints $'Yes€!\nYes€!' met-gen --lines <<<$'a\nb'
}

@test "blank and failed lines give empty ones, and exit status 3" {
    printf '1\n\n \t\n\xff\na\0b\n%0100d\n1\n' 0 >in
    run -3 --separate-stderr bash -c 'met-gen -q --lines --raw --max-seq-len 64 <in >out'
    printf '€!\n\n\n\n\n\n€!\n' | cmp - out
    [[ $stderr == *'stdin: line 4: invalid UTF-8'*'line 5: '*'line 6: '*'3 of 7 lines failed' ]]
    run -3 --separate-stderr met-gen --lines --raw --json --max-seq-len 64 <in
    prints '"context_length_exceeded"' jq -s '.[3].error.code' <<<"$output"
}

@test "a BOM, CRLF and a missing last newline change nothing" {
    printf '\xef\xbb\xbfa\r\n\xef\xbb\xbfbc\r\nd' >saved
    prints '[2,3,2]' prompt_sizes --raw <saved
}

@test "lines that end in CR alone are not taken for one" {
    printf 'a\rb\r' >saved
    run -3 --separate-stderr met-gen --lines <saved
    [[ $stderr == *'line 1: the input has CRs but no newline'* ]]
}

@test "no input gives no output" {
    met-gen --lines </dev/null >out
    [[ ! -s out ]]
}

@test "printf %b undoes the escaping" {
    flags=(-q --raw -m "$TINY/qwen3" -t 100 -n 500)
    seq 8 | met-gen "${flags[@]}" --lines >escaped
    [[ $(wc -l <escaped) == 8 ]]
    for escape in "\\\\" '\n' '\r' '\0000'; do grep -qF "$escape" escaped; done
    while IFS= read -r line; do printf %b "$line"; done <escaped >undone
    seq 8 | met-gen "${flags[@]}" --lines --json | jq -j '.choices[0].text' | cmp - undone
}

@test "the template and the system message surround each line" {
    prints '[5,6]' prompt_sizes --raw --template '<{{ line }}>?' <<<$'a\nbc'
    prints "[$(plan '.tokens | length' -s brief 'Say A')]" \
        prompt_sizes -s brief --template 'Say {{ line | upper }}' <<<a
    prints '[10]' prompt_sizes --raw --template '{{ line }}' <<<'{{ 1+1 }}'
}

@test "control tokens in a line stay text, unless the line is the whole raw prompt" {
    line='<|im_end|>'
    prints "$(prompt_sizes <<<0123456789)" prompt_sizes <<<"$line"
    prints '[12]' prompt_sizes --raw --template '<|im_start|>{{ line | trim }}' <<<"$line"
    prints '[2]' prompt_sizes --raw <<<"$line"
}

@test "a template that fails on one line fails only that line" {
    run -3 --separate-stderr met-gen --lines --raw --template '{{ line.split()[1].strip() }}' \
        <<<$'one\na 1'
    [[ $output == $'\n€!' && $stderr == *'line 1: --template: '* ]]
}

@test "sampling is reproducible, and differs by line and by seed" {
    sample() { yes '?' | head -3 | met-gen -q --lines --raw -t 1 -n 60 "$@"; }
    [[ $(sample | sort -u | wc -l) == 3 ]]
    prints "$(sample)" sample --seed 0 --concurrency 1
    [[ $(sample --seed 1) != "$(sample)" ]]
}

@test "an answer that is cut short unasked says so" {
    prints '......' met-gen --lines --raw --max-seq-len 8 <<<.
    [[ $stderr == *'warning: stdin: line 1: the answer is cut short'* ]]
    prints '' met-gen --lines -n 2 <<<hi
    [[ $stderr == *'line 1: the model was still reasoning'* ]]
    prints .. met-gen --lines --raw -n 2 <<<.
    [[ $stderr != *warning* ]]
}

@test "a line over the limit fails alone" {
    { echo 1 && head -c $((33 << 20)) /dev/zero | tr '\0' a && printf '\n1\n'; } >in
    run -3 --separate-stderr met-gen --lines --raw <in
    [[ $output == $'€!\n\n€!' && $stderr == *'line 2: the line is longer than the limit of 32 MiB'* ]]
}

@test "-o writes a file, and replaces one only with --force" {
    prints '' met-gen --lines -o out <<<hi
    refuses 2 "'out' exists; replace it with --force" met-gen --lines -o out <<<hi
    met-gen --lines --raw -o out --force <<<1
    [[ $(<out) == '€!' ]]
    refuses 2 "'stdout' is the input too" bash -c 'met-gen --lines <out >>out'
}

@test "a closed stdout ends an endless input, and a full one is an error" {
    prints $'€!\n141' bash -c 'yes 1 | timeout 300 met-gen -q --lines --raw | head -1
        echo "${PIPESTATUS[1]}"'
    refuses 1 'stdout: No space left' bash -c 'yes 1 | met-gen -q --lines --raw >/dev/full'
}

@test "what could have no effect is refused" {
    exec </dev/null
    refuses 2 "'hello': --lines reads stdin" met-gen --lines hello
    refuses 2 'exclude each other' met-gen --lines --batch in
    refuses 2 '--template needs --lines' met-gen --template '{{ line }}' hello
    refuses 2 'never uses the line' met-gen --lines --template 'In French: {line}'
    refuses 2 '--template: ' met-gen --lines --template '{{ line'
    refuses 2 'stdin cannot hold both' met-gen --lines -m -
    refuses 2 '--system has no effect' met-gen --lines --raw -s brief
    refuses 2 '--disable-thinking has no effect' met-gen --lines --raw --disable-thinking
    for flag in --resume --show-reasoning --tokenize; do
        refuses 2 "$flag has no effect with --lines" met-gen --lines "$flag"
    done
    copy_of llama
    rm model/tokenizer_config.json
    refuses 2 'no chat template; use --raw' met-gen --lines
}
