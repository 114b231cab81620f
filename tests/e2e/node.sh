# shellcheck shell=bash
# For the script of a node, which containers.py describes. Results go to the current folder.
set -eu
state=/run/node
services=()

# Gives up when the process in $1 has gone.
wait_for_line() { # PID FILE PATTERN
	until grep -qs "$3" "$2"; do
		[[ -d /proc/$1 ]] || { cat "$2" >&2 && false; }
		sleep 0.05
	done
}

add_container() { # NAME ID
	mkdir -p "$state/roots/$1" "$state/var/log/containers"
	ln -st "$state/roots/$1" usr/{bin,lib,lib64}
	ln -s "/var/log/pods/shop_$1-0/$1/0.log" "$state/var/log/containers/$1-0_shop_$1-$2.log"
}

run_container() { runc run --bundle "$1" --pid-file "$state/$1.pid" "$1" </dev/null &>"$1.log"; }

start_container() { # NAME PATTERN
	run_container "$1" &
	wait_for_line $! "$1.log" "$2"
	cp "$state/$1.pid" .
}

# They stay stopped while nothing is measured.
start_services() {
	for name; do
		start_container "$name" ready
		services+=("$(<"$name.pid")")
		kill -STOP "${services[-1]}"
	done
}

cpu_ticks() {
	local fields
	read -ra fields <"/proc/$1/stat"
	echo $((fields[13] + fields[14]))
}

# Lets each service use that many hundredths of a second of CPU time.
run_services() {
	local pid ends=()
	for pid in "${services[@]}"; do ends[pid]=$(($(cpu_ticks "$pid") + $1)); done
	kill -CONT "${services[@]}"
	for pid in "${services[@]}"; do
		while (($(cpu_ticks "$pid") < ends[pid])); do sleep 0.1; done
	done
}

# Asks for the metrics as the kubelet's probe would, from the network namespace of that process.
probe() { # PID ADDRESS
	printf 'GET /metrics HTTP/1.0\r\n\r\n' | nsenter --net --target "$1" socat -t 60 - "TCP:$2"
}

count() { echo $#; }

# Leaves the services' start, and the agent's attaching to them, in a recording of their own.
measure() { # PID FOLDER TICKS
	local before
	# An agent that starts on a busy machine shortens its first stack copies, and so learns the
	# outer frames only the second time.
	for _ in 1 2; do
		run_services $(($3 / 2))
		before=$(count "$2"/*.data)
		kill -USR2 "$1"
		while (($(count "$2"/*.data) == before)); do sleep 0.05; done
	done
	run_services "$3"
}

keep_recordings() { # NAME FOLDER
	kill -STOP "${services[@]}"
	cp -r "$2" "$1.data"
	rm -r "${2:?}/"*
}

# Leaves NAME.log, NAME.status, the metrics in NAME.ipv4 and NAME.ipv6, and the folder NAME.data.
run_pod() { # NAME TICKS [COMMAND_ONCE_STARTED...]
	local runtime status=0
	start_container "$1" 'recording to'
	runtime=$!
	"${@:3}"
	measure "$(<"$1.pid")" "$state/var/lib/mixprof" "$2"
	probe "$(<"$1.pid")" 127.0.0.1:9464 >"$1.ipv4"
	probe "$(<"$1.pid")" '[::1]:9464' >"$1.ipv6" || true
	runc kill "$1" TERM
	wait $runtime || status=$?
	echo $status >"$1.status"
	keep_recordings "$1" "$state/var/lib/mixprof"
}

# Does what the kubelet does when the ConfigMap has changed.
change_config_map() { # POD TEXT
	local volume=$1-config
	mkdir "$volume/..2"
	echo "$2" >"$volume/..2/agent.conf"
	ln -s ..2 "$volume/..data_tmp"
	mv -T "$volume/..data_tmp" "$volume/..data"
	rm -r "$volume/..1"
	wait_for_line "$(<"$1.pid")" "$1.log" settings
}

unit() { systemctl show --value --property "$1" mixprof-agent; }

unit_log() { journalctl --sync && journalctl --output cat "_SYSTEMD_INVOCATION_ID=$1"; }

# Gives up when the agent has gone.
wait_for_unit() { # TEXT
	until [[ $(unit_log "$invocation") == *"$1"* || $(unit MainPID) == 0 ]]; do sleep 0.5; done
}

# Leaves the log so far in NAME.log.
start_unit() { # NAME
	systemctl restart mixprof-agent
	invocation=$(unit InvocationID)
	wait_for_unit 'recording to'
	unit_log "$invocation" >"$1.log"
}

reload_unit() { # CONFIGURATION ANSWER
	echo "$1" >/etc/mixprof-agent.conf
	systemctl reload mixprof-agent
	wait_for_unit "$2"
}

stop_unit() { # NAME
	probe 1 127.0.0.1:9464 >"$1.ipv4"
	systemctl stop mixprof-agent
	unit ExecMainStatus >"$1.status"
	unit_log "$invocation" >"$1.log"
	keep_recordings "$1" /var/lib/mixprof
}

# Replaces what the last call added to the unit.
edit_unit() { # SETTING
	mkdir -p /etc/systemd/system/mixprof-agent.service.d
	printf '[Service]\n%s\n' "$1" >/etc/systemd/system/mixprof-agent.service.d/override.conf
	systemctl daemon-reload
}
