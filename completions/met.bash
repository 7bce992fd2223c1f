# bash completion for met: the tool's name, then that tool's own completion
_met() {
    if ((COMP_CWORD == 1)); then
        mapfile -t COMPREPLY < <(compgen -W "$(compgen -c met- | sed 's/^met-//')" -- "$2")
        return
    fi
    local tool=${COMP_WORDS[1]}
    [[ $tool =~ ^[a-z-]+$ ]] || return
    # shellcheck disable=SC1090
    declare -F "_met_$tool" >/dev/null || source "${BASH_SOURCE[0]%/*}/met-$tool" 2>/dev/null || return
    "_met_$tool" "$@"
}
complete -o default -F _met met
