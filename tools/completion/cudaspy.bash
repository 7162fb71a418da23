# shellcheck shell=bash
_cudaspy() {
    local words=("${COMP_WORDS[@]:1:COMP_CWORD}")
    [[ ${words[-1]} != = ]] || words+=('')
    mapfile -t COMPREPLY < <(cudaspy complete -- "${words[@]}" 2>/dev/null)
    case ${COMPREPLY[0]-} in
    :files) COMPREPLY=() && compopt -o default ;;
    :directories) COMPREPLY=() && compopt -o dirnames ;;
    :program*)
        # From bash-completion, which may not be loaded.
        _command_offset "${COMPREPLY[0]#* }" 2>/dev/null || { COMPREPLY=() && compopt -o default; }
        ;;
    esac
}

complete -F _cudaspy cudaspy
