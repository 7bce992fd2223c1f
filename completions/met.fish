# fish completion for met: the tool's name, then that tool's own completion
function __met_complete
    set -l words (commandline -opc)
    if test (count $words) -eq 1
        complete -C met- | string replace -r '^met-(\S*).*' '$1'
    else
        complete -C "met-$(string join ' ' -- (string escape -- $words[2..])) $(commandline -ct)"
    end
end
complete -c met -f -a '(__met_complete)'
