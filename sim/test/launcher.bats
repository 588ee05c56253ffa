#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
# shellcheck disable=SC2016 # Single quotes keep expansions for the shell inside keel-sim.
# shellcheck disable=SC2030,SC2031 # Each test reads only its own output.
#
# The keel-sim command: exit statuses, hosts, clean-up, and the company that it has to keep.

# shellcheck source=sim/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"

on_pair=(--topology pair.topo --)
mixed=("$keel_sim" --topology "$topologies/mixed.topo" --)
case_passed='Tested: 1 \| Passing: 1 '

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	printf '%s\n' 'keel-sim-topology 1' 'host host' 'adapter '{a,b}' model=mlx5' >pair.topo
}

@test "help" {
	gives 0 '^Usage: keel-sim' "$keel_sim" --help
}

@test "version" {
	gives 0 '^keel-sim [0-9]' "$keel_sim" --version
}

@test "the command's status" {
	gives 7 '' "$keel_sim" -- sh -c 'exit 7'
}

@test "the command's signal" {
	gives 137 '' "$keel_sim" -- sh -c 'kill -KILL $$'
}

@test "a missing command" {
	gives 127 'cannot run' "$keel_sim" -- ./absent
}

@test "no command" {
	gives 125 'no command' "$keel_sim" --device mlx4
}

@test "an unknown device" {
	gives 125 'mlx5 or mlx4' "$keel_sim" --device mlx6 true
}

@test "too many hosts" {
	gives 125 'from 1 to 1024' "$keel_sim" --hosts 1025 true
}

@test "two descriptions" {
	gives 125 'leave out' "$keel_sim" --hosts 2 "${on_pair[@]}" true
}

@test "a bad fault" {
	gives 125 "no host 'node9'" "$keel_sim" --fault 'port-down node9' true
}

@test "a fault at the start" {
	gives 0 '^1: DOWN' "$keel_sim" --fault 'port-down node0' \
		cat /sys/class/infiniband/mlx5_0/ports/1/state
}

@test "ctl outside" {
	gives 125 'only inside' env -u LD_PRELOAD "$keel_sim" ctl counters
}

@test "ctl help" {
	gives 0 '^lose-acks ' "$keel_sim" ctl help
}

@test "ctl counters" {
	gives 0 '^node47/mlx5_0/wqes 0$' "$keel_sim" --hosts 48 "$keel_sim" ctl counters
}

@test "ctl wait-idle" {
	gives 0 '' "$keel_sim" "$keel_sim" ctl wait-idle
}

@test "ctl usage" {
	gives 125 'usage: set-lid PLACE LID' "$keel_sim" "$keel_sim" ctl set-lid 0
}

@test "a wrong factor" {
	gives 125 "slowdown is '0.5'; it must be a whole number" "$keel_sim" --slowdown 0.5 true
	gives 125 "factor is 'fast'" "$keel_sim" "$keel_sim" ctl slowdown fast
}

@test "ctl percentage" {
	gives 125 'from 0 to 100' "$keel_sim" "$keel_sim" ctl drop-ud 101
}

@test "the first host by default" {
	gives 0 '^mlx5_0$' "${mixed[@]}" ls /sys/class/infiniband
}

@test "a host by index" {
	gives 0 '^mlx4_0$' "${mixed[@]}" env KEEL_SIM_HOST=1 ls /sys/class/infiniband
}

@test "a host by name" {
	gives 0 '^node1$' "${mixed[@]}" env KEEL_SIM_HOST=Node1 uname -n
}

@test "the real name by default" {
	gives 0 "^$(uname -n)\$" "${mixed[@]}" uname -n
}

@test "an unknown host" {
	gives 125 "KEEL_SIM_HOST is '2'" "${mixed[@]}" env KEEL_SIM_HOST=2 true
}

@test "a boot id for each host" {
	gives 0 '^2$' "${mixed[@]}" sh -c 'for host in 0 1 node1; do
		KEEL_SIM_HOST=$host cat /proc/sys/kernel/random/boot_id; done | sort -u | wc -l'
}

@test "mpirun across hosts" {
	needs mpirun
	gives 0 '^node0 node0 node1 node1$' "${mixed[@]}" sh -c '
		mpirun --allow-run-as-root --oversubscribe -np 2 -x KEEL_SIM_HOST=0 uname -n : \
			-np 2 -x KEEL_SIM_HOST=1 uname -n | sort | xargs'
}

# leaves_nothing STATUS SCRIPT: the script, which is given an orphan, ends the run somehow.
leaves_nothing() {
	mkdir tmp
	gives "$1" '' env --default-signal TMPDIR="$PWD/tmp" "$keel_sim" -- sh -c \
		'ls "$TMPDIR" | grep -q keel-sim || exit 1
		(setsid sleep 1000 >/dev/null 2>&1 & echo $! >orphan); '"$2"
	[[ ! -e /proc/$(<orphan) ]]
	rmdir tmp
}

@test "nothing is left after exit" {
	leaves_nothing 0 'exit 0'
}

@test "nothing is left after SIGTERM" {
	leaves_nothing 143 'kill -TERM $PPID; sleep 1000'
}

@test "nothing is left after SIGINT" {
	leaves_nothing 130 'kill -INT $PPID; exec sleep 1000'
}

@test "nothing is left of a command that ignores signals" {
	leaves_nothing 143 'trap "" TERM; kill -TERM $PPID; sleep 1000'
}

# The trap lets Criterion finish, and remove its socket, before the shell ends.
@test "a violation ends a command that would go on" {
	needs "$cases"
	gives 99 'the run failed' "$keel_sim" "${on_pair[@]}" \
		sh -c 'trap exit TERM; "$0" --filter mlx5/wrong_qp; sleep 1000 & wait' "$cases"
}

# record_schedule SEED FILE
record_schedule() {
	gives 0 '' "$keel_sim" --hosts 4 --seed "$1" --verbose --fault 'schedule 1ms 1ms' -- sh -c \
		'until "$0" ctl counters | grep -Eq "^scheduled_faults [0-9]{2}"; do sleep 0.05; done' \
		"$keel_sim"
	head -n 10 <<<"$output" | sed 's/ (does not apply)//' >"$2"
}

@test "a seed fixes the schedule" {
	record_schedule 5 first
	record_schedule 5 again
	record_schedule 6 other
	grep -q schedule: first
	diff first again
	[[ $(<first) != "$(<other)" ]]
}

teardown() {
	[[ -z ${public_dir-} ]] || rm -rf "$public_dir"
}

# The place has an awkward name. It is outside bats's directory, which other users cannot enter.
@test "installed, and without root" {
	local prefix drop=()

	needs setpriv
	needs "$cases"
	public_dir=$(mktemp -d)
	prefix="$public_dir/a prefix"
	install -D -t "$prefix/bin" "$keel_sim" "$cases"
	install -D -t "$prefix/lib/keel" "$build_dir/sim/.libs/libkeel-sim.so"
	cp pair.topo "$public_dir"
	chmod -R a+rX "$public_dir"
	((EUID)) || drop=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	gives 0 "$case_passed" env -C "$public_dir" -u TMPDIR "${drop[@]}" \
		"$prefix/bin/keel-sim" "${on_pair[@]}" "$prefix/bin/cases" --filter mlx5/sizes
}

# Criterion runs the case in a second process, whose profile must show the case's own functions.
@test "under callgrind" {
	needs valgrind
	needs "$cases"
	gives 0 "$case_passed" "$keel_sim" "${on_pair[@]}" \
		valgrind --tool=callgrind --trace-children=yes "$cases" --filter mlx5/own_wqes
	grep -q 'fn=.* own_wqes' callgrind.out.*
}

# Only the test program is instrumented; the point is that the runtime and the shim get along.
# It has a main() of its own, as Criterion's runner cannot start under ThreadSanitizer.
runs_with_sanitizer() {
	local compiler criterion

	needs "$cases"
	read -ra compiler <<<"${CC:-cc} -fsanitize=$1"
	read -ra criterion < <(pkg-config --cflags --libs criterion)
	if ! "${compiler[@]}" -x c -o probe - <<<'int main(void) { return 0; }' || ! ./probe; then
		skip 'it does not work on this machine'
	fi
	printf '%s\n' '#include "test/rig.h"' 'int main(void) { post_from_threads(); }' >main.c
	gives 0 '' "${compiler[@]}" -D_GNU_SOURCE -pthread -I"$source_dir/sim" -o sanitized \
		main.c "$BATS_TEST_DIRNAME"/{bed,rig,processes}.c "${criterion[@]}" -libverbs -ldl
	gives 0 '' env ASAN_OPTIONS=detect_leaks=0 "$keel_sim" "${on_pair[@]}" ./sanitized
}

@test "with the address sanitizer" {
	runs_with_sanitizer address
}

@test "with the thread sanitizer" {
	runs_with_sanitizer thread
}
