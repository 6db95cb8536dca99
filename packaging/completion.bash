# bash completion for proxmox-ccm. The commands and flags come from its own --help.
# shellcheck shell=bash

_proxmox_ccm() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}
    local help commands command='' typed choices
    # bash makes three words of --flag=value.
    if [[ $word == = ]]; then
        word=
    elif [[ $before == = ]]; then
        before=${COMP_WORDS[COMP_CWORD - 2]}
    fi

    case $before in
    --cloud-config | --kubeconfig | --admin-kubeconfig)
        compopt -o default 2>/dev/null
        COMPREPLY=()
        return
        ;;
    --output | -o) choices='text json' ;;
    --instance) choices=$(compgen -G '/etc/proxmox-ccm/*/config.yaml' | cut -d/ -f4) ;;
    *)
        help=$("$1" --help 2>/dev/null)
        commands=$(sed -n '/^Commands:/,/^$/s/^  \([a-z-]\+\( [a-z]\+\)\?\) .*/\1 /p' <<<"$help")
        for typed in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
            [[ $'\n'$commands == *$'\n'"$command$typed "* ]] && command+="$typed "
        done
        if [[ $word == -* ]]; then
            # shellcheck disable=SC2086 # the command may be two words
            help+=$("$1" $command --help 2>/dev/null)
            choices=$(sed -n 's/^  \(-., \)\?\(--[a-z-]\+\).*/\2/p' <<<"$help" | sort -u)
        else
            choices=$(sed -n "s/^$command\([a-z-]\+\) .*/\1/p" <<<"$commands" | sort -u)
        fi
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -F _proxmox_ccm proxmox-ccm
