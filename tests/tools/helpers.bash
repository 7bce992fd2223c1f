# Shared by the bats files. Each test runs in an empty folder, with no model or hub of the user's.
# shellcheck disable=SC2034,SC2154 # the tests use these variables, and bats sets the others
bats_require_minimum_version 1.5.0

setup() {
    ROOT=$(cd "$BATS_TEST_DIRNAME/../.." && pwd)
    BUILD=${MET_TEST_BUILD:-$ROOT/build}
    PYTHON=${MET_TEST_PYTHON:-$ROOT/.venv/bin/python}
    TINY=$BUILD/tests/tiny
    unset "${!METRALE_@}" "${!HF_@}" SOURCE_DATE_EPOCH
    # The scripted model thinks "hm" and answers "Yes€!". tests/tiny/make.py has its other habits.
    export PATH=$BUILD/bin:$PATH MET_MODEL=$TINY/scripted HF_HOME=$BATS_TEST_TMPDIR/hf HF_HUB_OFFLINE=1
    cd "$BATS_TEST_TMPDIR" || return
}

# prints TEXT COMMAND...: the command succeeds, and TEXT is its stdout.
prints() {
    run -0 --separate-stderr "${@:2}"
    [[ $output == "$1" ]] || { echo "expected '$1', got '$output'" && return 1; }
}

# refuses STATUS PATTERN COMMAND...: stdout is empty, and stderr is one error line that matches.
refuses() {
    run "-$1" --separate-stderr "${@:3}"
    echo "stderr: $stderr"
    [[ -z $output && $stderr == met*": error: "*$2* && $stderr != *$'\n'* ]]
}

# plan FILTER ARGUMENT...: a jq filter's value on met-gen's dry run.
plan() {
    met-gen --dry-run "${@:2}" | jq -c "$1"
}

# copy_of NAME [FILTER]: a tiny model as ./model, with a jq filter applied to its config.json.
copy_of() {
    rm -rf model
    cp -r "$TINY/$1" model
    jq "${2:-.}" "$TINY/$1/config.json" >model/config.json
    export MET_MODEL=model
}
