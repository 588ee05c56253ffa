#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
# shellcheck disable=SC2016 # The scripts expand inside the simulator.
#
# keel-doctor --pid, on ranks that tools/test/stuck.c gets stuck.

# shellcheck source=tools/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"

export stuck=$build_dir/tools/test/stuck

# rank NAME PEER STEP...: starts it, and keeps its pid in NAME.pid.
rank() {
	LD_PRELOAD="${LD_PRELOAD-} $quick_start" "$stuck" "$@" >"$1.out" 2>&1 3>&- &
	echo $! >"$1.pid"
	disown
}

# await NAME [COUNT]: until it has been ready that often.
await() {
	until (($(grep -c ^ready "$1.out") >= ${2:-1})); do
		kill -0 "$(<"$1.pid")" || return
		sleep 0.02
	done 2>/dev/null
}

# ask NAME [OPTION...]: these ranks answer, so patience costs nothing.
ask() {
	doctor --patience 60 --pid "$(<"$1.pid")" "${@:2}"
}

# ask_until NAME PATTERN: until the report has it, since a message may still be on its way.
ask_until() {
	local deadline=$((SECONDS + 60))

	until ask "$1" --json >"$1.json" && grep -q "$2" "$1.json"; do
		((SECONDS < deadline)) || return
	done
}
export -f rank await ask ask_until

teardown() {
	local file

	for file in *.pid; do
		[[ ! -e $file ]] || kill -KILL "$(<"$file")" 2>/dev/null || true
	done
}

# refuses PATTERN PID
refuses() {
	judge 3 doctor --pid "$2" 2>errors
	prints "$1" errors
}

# One rank sends with tag 0x2a, and the other waits for 0x2b.
@test "mismatched-tags" {
	topology 'host node0' "$plain" 'host node1' "$plain"
	FI_KEEL_SHM=0 simulate '
		KEEL_SIM_HOST=0 PMI_RANK=0 rank a b send:0x2a:300000
		KEEL_SIM_HOST=1 PMI_RANK=1 rank b a receive:0x2b:300000 any:7:16
		await a; await b
		ask_until b unexpected
		ask a --json >a.json & KEEL_SIM_HOST=1 COLUMNS=80 ask b >out; wait $!
		kill -KILL "$(<a.pid)" "$(<b.pid)"'
	cat out
	report=b.json
	holds '.kind == "process" and .rank == 1 and .endpoints[0].counters.unexpected_messages == 1'
	holds '.endpoints[0].receives.oldest[0] | .tag == "0x7" and .size == 16'
	holds ".endpoints[0].peers[0] | .state == \"connected\" and .host == \"node0\" and .pid == $(<a.pid)"
	holds '.endpoints[0].peers[0] | .local_port == "mlx5_0:1" and .remote_port == "mlx5_0:1"'
	holds '.findings[0] | .check == "matching" and
		(.summary | test("waits with tag 0x2b, but .* peer 0 .node0.* has tag 0x2a; .* bits 0x1$"))'
	report=a.json
	holds '.rank == 0 and (.findings[0].summary | test("send with tag 0x2a waits for peer 0 .node1"))'
	holds '.endpoints[0].peers[0].operations.oldest[0] | .state == "awaits receive" and .size == 300000'
	prints ', rank 1$'
	prints '^    receive +tag 0x2b, 300000 bytes, posted for at least [0-9.]+ s$'
	prints '^    message +tag 0x2a, 300000 bytes, unexpected for'
	! grep '.\{81\}' out || die "a line is too long"
	for format in x8 u8 d8; do
		! grep -F -e "$(od -An -j 44 -N 8 -t $format a | tr -d ' -' | sed 's/^0*//')" \
			-e "$(od -An -j 44 -N 8 -t $format b | tr -d ' -' | sed 's/^0*//')" out ./?.json ||
			die "an endpoint's id is shown"
	done
	rm ./?.pid
}

# The link is down, so a send of the fast path stays unacknowledged, and a write unanswered.
@test "unacknowledged-send" {
	topology 'host node0' "$plain" 'host node1' "$plain"
	FI_KEEL_SHM=0 simulate '
		KEEL_SIM_HOST=0 rank a b send:1:8 finish ready send:0x51:24 write:3:4000
		KEEL_SIM_HOST=1 rank b a
		await a
		"'"$keel_sim"'" ctl path-down node0 node1
		kill -USR1 "$(<a.pid)"; await a 2
		ask a --json >a.json
		kill -KILL "$(<a.pid)" "$(<b.pid)"'
	report=a.json
	holds '.endpoints[0].peers[0].operations | .count == 2 and (.oldest[0] |
		.kind == "send" and .tag == "0x51" and .size == 24 and .state == "awaits acknowledgement")'
	holds '.endpoints[0].peers[0].operations.oldest[1] | .kind == "write" and .size == 4000'
	rm ./?.pid
}

# The second receive with tag 5 gets the first one's request, and must not get its age.
@test "ages" {
	local start=${EPOCHREALTIME/./} steps=(any:9:8 any:9:8)

	FI_KEEL_PEER_TIMEOUT=1 rank a a "${steps[@]}" any:5:8 ready send:5:8 finish finish any:5:8 any:5:8 \
		compute
	await a
	sleep 1.5
	ask a --json >before.json
	kill -USR1 "$(<a.pid)"
	local resumed=${EPOCHREALTIME/./}
	await a 2
	judge 0 ask a --json
	holds '.endpoints[0] | .activity == "away" and [.receives.oldest[].tag] == ["0x9", "0x9", "0x5", "0x5"]'
	holds "all(.endpoints[0].receives.oldest[]; .least_age_ms <=
		if .tag == \"0x9\" then $(((${EPOCHREALTIME/./} - start) / 1000))
		else $(((${EPOCHREALTIME/./} - resumed) / 1000)) end)"
	# Asking alone would account for 0.3 s, so the sweep has dated them.
	report=before.json
	holds 'all(.endpoints[0].receives.oldest[]; .least_age_ms >= 500)'
}

@test "engines-and-children" {
	local steps=() tag

	for tag in {1..20}; do
		steps+=("send:$tag:8" finish)
	done
	rank a a "${steps[@]}" more fork
	await a
	ask_until a '"count": 20'
	report=a.json
	holds '.rank == null and (.endpoints | length) == 4 and .silent_engines == 0'
	holds '.endpoints[0].peers[0] | .path == "shm" and
		[.messages.oldest[].tag] == [range(1; 9) | "0x\(.)"]'
	until sed -n 's/^child //p' a.out | grep . >child.pid; do
		sleep 0.02
	done
	refuses "not using keel.* Your processes that do: .*$(<a.pid)" "$(<child.pid)"
	[[ $(grep -c "@keel-status-$(<a.pid)-" /proc/net/unix) == 4 ]] || die "not one socket for each engine"
	kill -KILL "$(<a.pid)"
	while [[ -e /proc/$(<a.pid) ]]; do
		sleep 0.02
	done
	! grep "@keel-status-$(<a.pid)-" /proc/net/unix || die "the child keeps its parent's sockets"
	refuses 'there is no process' "$(<a.pid)"
	rm a.pid
}

@test "no-answer" {
	refuses 'is not using keel' $$
	refuses '--pid: "12x" is not a whole number' 12x
	rank a a starve
	await a
	patience=200ms refuses 'gave no answer in 0.2 s: .* no file descriptor' "$(<a.pid)"
	kill -STOP "$(<a.pid)"
	until grep -q '^State:.T' "/proc/$(<a.pid)/status"; do
		sleep 0.02
	done
	refuses 'is stopped.* kill -CONT' "$(<a.pid)"
}

# keel-doctor does connect, so it is the provider that turns it away.
@test "other-user" {
	((EUID == 0)) || skip "only root can be two users"
	rank a a
	await a
	judge 3 setpriv --reuid 65534 --regid 65534 --clear-groups \
		/proc/self/fd/4 --pid "$(<a.pid)" --patience 60 4<"$doctor" 2>errors
	prints 'belongs to user 0, and keel answers only that user' errors
}
