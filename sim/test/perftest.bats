#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
#
# Under the clock, perftest measures the configured rate and latency within 5%. It needs two cores
# that have little else to do, so make check leaves it out.

# shellcheck source=sim/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"

# measure FIRST_PORT SECOND_PORT FACTOR PROGRAM [ARGUMENT]...: sets row to the client's figures.
measure() {
	local topology=$BATS_TEST_TMPDIR/pair.topo

	needs "$4"
	factor=$3
	printf '%s\n' 'keel-sim-topology 1' 'fabric main latency=1.5us' \
		'host server' 'adapter mlx5_0' "port $1" 'host client' 'adapter mlx5_0' "port $2" >"$topology"
	gives 0 '^ [0-9]+ +[0-9]+ ' "$keel_sim" --topology "$topology" --slowdown "$factor" -- \
		"$BATS_TEST_DIRNAME/pair" -p -p "${@:4}" -F
	read -ra row <<<"$(grep -E '^ [0-9]+ +[0-9]+ ' <<<"$output" | tail -n 1)"
}

# is_near EXPECTED EXPRESSION
is_near() {
	awk "BEGIN { x = $2; print \"# \" x \" for $1\"; exit !(x >= 0.95 * $1 && x <= 1.05 * $1) }" >&3
}

# The average comes in MiB/s.
rate_is() {
	is_near "$1" "${row[3]} * 2^23 / 1e9 * $factor"
}

# The median comes in microseconds.
latency_is() {
	is_near "$1" "${row[4]} / $factor"
}

@test "writes, sends and reads fill the port" {
	for program in ib_write_bw ib_send_bw ib_read_bw; do
		measure rate=100 rate=100 200 "$program" -n 1000
		rate_is 100
	done
}

@test "both directions have the rate" {
	measure rate=100 rate=100 400 ib_write_bw -n 500 --bidirectional
	rate_is 200
}

@test "the receiving port limits too" {
	measure rate=25 rate=100 50 ib_write_bw -n 1000
	rate_is 25
}

@test "on NDR it takes two QPs to read at the port's rate" {
	measure rate=400 rate=400 800 ib_read_bw -n 1000
	rate_is 304
	measure rate=400 rate=400 800 ib_read_bw -n 500 --qp 2
	rate_is 400
}

@test "it takes two QPs to fill a bond" {
	local bond='link_layer=roce mtu=4096 bond=2'

	measure "$bond" "$bond" 200 ib_write_bw -x 3 -n 1000
	rate_is 100
	measure "$bond" "$bond" 400 ib_write_bw -x 3 -n 500 --qp 2
	rate_is 200
}

@test "a write or a send takes the latency, and a read twice that" {
	measure '' '' 40000 ib_write_lat -n 15
	latency_is 1.5
	measure '' '' 40000 ib_send_lat -n 15
	latency_is 1.5
	measure '' '' 40000 ib_send_lat -n 15 --connection UD
	latency_is 1.5
	measure '' '' 40000 ib_read_lat -n 15
	latency_is 3
}
