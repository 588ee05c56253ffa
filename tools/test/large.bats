#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
# shellcheck disable=SC2016 # The scripts expand inside the simulator.
#
# keel-doctor's slow cases, which the default stages leave out.

# shellcheck source=tools/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"

# Every fourth host has an extra adapter, listed first, on another fabric. KEEL_TEST_HOSTS=N
# changes the size.
@test "many-hosts" {
	local count=${KEEL_TEST_HOSTS:-48} lines=() odd=() host

	require_sound_machine
	for ((host = 0; host < count; host++)); do
		lines+=("host node$host")
		if ((host % 4 == 3)); then
			lines+=('adapter mlx5_0' 'port 1 fabric=storage' 'adapter mlx5_1')
			odd+=("node$host")
		else
			lines+=('adapter mlx5_0')
		fi
	done
	topology "${lines[@]}"
	patience=$((8 * scale))s simulate \
		"members '$(seq -s ' ' 0 $((count - 1)))' --count $count --timeout $((100 * scale))"
	concluded 1
	finds warning adapter "${odd[*]}" 'extra adapter'
	holds ".fabrics[0].working_pairs == $((count * (count - 1) / 2))"
	holds 'all(.findings[]; .check != "path" and .check != "attendance")'
}

# One host dies after it has reported, and another starts too late.
@test "dead-and-late-hosts" {
	require_sound_machine
	four_hosts "$plain" ";$plain"
	simulate "options=(--count 3 --timeout $((4 * scale)))"'
		member 0 "${options[@]}" &
		wait_for_files 1 member
		KEEL_SIM_HOST=2 "$doctor" --cluster meeting "${options[@]}" &
		wait_for_files 2 member
		kill -KILL $!
		member 1 "${options[@]}" &
		wait_for_files 1 roster
		! KEEL_SIM_HOST=3 doctor --cluster meeting "${options[@]}" 2>late
		wait'
	concluded 2
	finds failure attendance node2 'never finished'
	blames node2
	prints 'node3 came too late' late
}

# Small partitions keep the connections few enough for one machine.
@test "hundreds-of-hosts" {
	local count=256 lines=() host

	require_sound_machine
	for ((host = 0; host < count; host++)); do
		lines+=("host node$host" 'adapter mlx5_0' "port 1 pkeys=$((0x8001 + host / 4))")
	done
	topology "${lines[@]}"
	patience=$((15 * scale))s simulate \
		"members '$(seq -s ' ' 0 $((count - 1)))' --hosts 'node[0-255]' --timeout $((200 * scale))"
	concluded 2
	holds '(.nodes | length) == 256 and [.fabrics[].working_pairs] == [range(64) | 6]'
	finds failure reach 'node252 node253 node254 node255' 'partition 0x8040'
}
