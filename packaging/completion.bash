# shellcheck shell=bash
# Completion for millrace, millraced and millrace-bench. Commands and flags come from the program's
# own --help. Where nothing is offered, bash completes file names.

_millrace_commands() {
    "$1" --help 2>/dev/null | awk '/^Examples:/ { exit } /^  [a-z]/ { print $1 }'
}

_millrace_flags() {
    "$@" --help 2>/dev/null | sed -nE 's/^ +(-[a-zA-Z], )?(--[a-z-]+).*/\2/p'
    echo --help
}

_millrace() {
    local program=${1/#\~\//$HOME/} current=$2 previous=$3 commands word command='' words=''
    [[ $program == *millraced ]] || commands=$(_millrace_commands "$program")
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $'\n'${commands-}$'\n' == *$'\n'"$word"$'\n'* ]]; then
            command=$word
            break
        fi
    done

    if [[ $current == -* ]]; then
        words=$(_millrace_flags "$program" ${command:+"$command"})
    elif [[ $previous == --state ]]; then
        words='ready delayed inFlight'
    elif [[ -z $command ]]; then
        words=${commands-}
    elif [[ $previous == stat ]]; then
        words='destinations consumers connections branches bridges retained sessions pools broker'
    elif [[ $previous == settings ]]; then
        words='from-activemq'
    elif [[ $previous == store ]]; then
        words='check copy salvage'
    elif [[ ${COMP_WORDS[COMP_CWORD - 2]} == dispatch ]]; then
        words='inline pooled auto'
    elif [[ $command == pool && $previous != @(pool|=|-*) ]]; then
        words='corePoolSize= maximumPoolSize= queueSize= keepAliveTime= dedicated='
    elif [[ $previous == @(send|receive|browse|explain|dispatch|retry|purge|unretain|delete) ||
        $previous == "$command" && $command == @(request|list|show|remove|export|import|pause|resume) ||
        $command == @(move|copy) && $previous != -* ]]; then
        words='/queue/ /topic/'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
    [[ ${COMPREPLY[0]-} != *[=/] ]] || compopt -o nospace 2>/dev/null
    return 0
}

complete -o default -F _millrace millrace millraced millrace-bench
