#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
# shellcheck disable=SC2030,SC2031 # Each test reads only its own output.
#
# The core and the protocols under seeded faults. KEEL_MODEL is the path of keel-model.

bats_require_minimum_version 1.5.0

@test "120,000 faults lose nothing" {
	run -0 "$KEEL_MODEL" --faults 120000
	[[ $output =~ ^([0-9]+)\ faults ]]
	((BASH_REMATCH[1] >= 120000))
	[[ $output =~ ([0-9]+)\ transfers\ were\ striped,\ and\ ([0-9]+)\ moved ]]
	((BASH_REMATCH[1] >= 1000 && BASH_REMATCH[2] >= 100))
	[[ $output =~ ([0-9]+)\ came\ late.\ ([0-9]+)\ moves\ to\ RC,\ ([0-9]+)\ to\ DC,\ ([0-9]+)\ peers ]]
	for count in "${BASH_REMATCH[@]:1}"; do
		((count >= 100))
	done
}

@test "a seed repeats each step, and another seed does not" {
	local first

	run -0 "$KEEL_MODEL" --seed 5000 --faults 2000
	first=$output
	run -0 "$KEEL_MODEL" --seed 5000 --faults 2000
	[[ $output == "$first" ]]
	run -0 "$KEEL_MODEL" --seed 6000 --faults 2000
	[[ ${lines[0]##* } != "$(head -n 1 <<<"$first" | sed 's/.* //')" ]]
}

@test "a write that is repeated after a recovery is caught" {
	run -1 "$KEEL_MODEL" --plant repeats-writes
	[[ $output == *'has landed twice'* ]]
}

@test "a close that gives up on a live peer is caught" {
	run -1 "$KEEL_MODEL" --plant closes-early
	[[ $output == *'waits for ever for a message'* ]]
}

@test "giving up a silent peer that nothing waits for is caught" {
	run -1 "$KEEL_MODEL" --plant gives-up-idle-peers
	[[ $output == *'which lives'* ]]
}

@test "taking a DC completion for delivery is caught" {
	run -1 "$KEEL_MODEL" --plant trusts-dc
	[[ $output == *'waits for ever for a message'* ]]
}
