#compdef proxmox-ccm
# The commands and flags come from its own --help.

local flag=$words[CURRENT-1] help command typed
local -a known
local -aU choices
[[ $words[CURRENT] == --*=* ]] && flag=${words[CURRENT]%%=*} && compset -P 1 '*='

case $flag in
--cloud-config | --kubeconfig | --admin-kubeconfig)
    _files
    return
    ;;
--output | -o) choices=(text json) ;;
--instance) choices=(/etc/proxmox-ccm/*/config.yaml(N:h:t)) ;;
*)
    help=$($words[1] --help 2>/dev/null)
    known=(${(f)"$(sed -n '/^Commands:/,/^$/s/^  \([a-z-]\+\( [a-z]\+\)\?\) .*/\1 /p' <<<$help)"})
    for typed in $words[2,CURRENT-1]; do
        [[ -n ${(M)known:#$command$typed *} ]] && command+="$typed "
    done
    if [[ $words[CURRENT] == -* ]]; then
        help+=$($words[1] ${=command} --help 2>/dev/null)
        choices=($(sed -n 's/^  \(-., \)\?\(--[a-z-]\+\).*/\2/p' <<<$help))
    else
        choices=($(print -l $known | sed -n "s/^$command\([a-z-]\+\) .*/\1/p"))
    fi
    ;;
esac
compadd -- $choices
