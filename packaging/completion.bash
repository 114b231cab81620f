# shellcheck shell=bash
# Bash completion for mixprof. Commands and flags come from its help, so they cannot fall behind.

_mixprof_offer() {
	mapfile -t COMPREPLY < <(compgen -P "${2-}" -W "$1" -- "${word#"${2-}"}")
}

# Completes the last item of a list with commas.
_mixprof_offer_item() {
	_mixprof_offer "$1" "${word%"${word##*,}"}"
}

_mixprof() {
	local program=${COMP_WORDS[0]} command=${COMP_WORDS[1]} i
	local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}

	COMPREPLY=()
	if ((COMP_CWORD == 1)) || [[ $command == help ]]; then
		_mixprof_offer "help $("$program" --help | sed -n 's/^  \([a-z]*\) .*/\1/p')"
		return
	fi
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		((i + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$word")
		return
	done
	case $command:$previous in
	env:--format) _mixprof_offer "plain shell systemd" ;;
	diff:--format) _mixprof_offer "text json markdown folded html svg" ;;
	heap:--format) _mixprof_offer "text json folded pprof speedscope html svg" ;;
	*:--format) _mixprof_offer "text json folded script pprof otlp speedscope html svg mlpd aotprofile mibc" ;;
	*:--unwind) _mixprof_offer "auto bpf copy fp" ;;
	*:--push-format) _mixprof_offer "pyroscope otlp" ;;
	*:--weight) _mixprof_offer "period samples" ;;
	*:--inject) _mixprof_offer_item "mono dotnet java node python" ;;
	*:--color) _mixprof_offer "auto always never" ;;
	*:--user) mapfile -t COMPREPLY < <(compgen -u -- "$word") ;;
	*:-s | *:--sort)
		_mixprof_offer_item "comm pid tid cpu cgroup container dso sym srcfile srcline runtime time"
		;;
	*:-p | *:--pid) _mixprof_offer_item "$(cd /proc && echo [0-9]*)" ;;
	*:-e | *:--event)
		_mixprof_offer_item "$("$program" list --open hw sw program cache 2>/dev/null |
			sed -n 's/^  \([a-zA-Z][^ ]*\).*/\1/p')"
		;;
	*)
		[[ $word != -* ]] || _mixprof_offer "--help $("$program" help "$command" |
			grep -oE -- '--[a-z][a-z-]*' | sort -u)"
		;;
	esac
}

complete -o default -F _mixprof mixprof
