# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034 # The variables are for the tests that source this file.
#
# What the simulator's TAP scripts share. They start in the top of the build tree.

test_dir=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
topologies=$test_dir/../topologies
keel_sim=$PWD/sim/keel-sim
cases=$PWD/sim/test/cases
time_limit=$((60 * ${KEEL_TIME_SCALE:-1}))
work_dir=$(mktemp -d)
output=$work_dir/output
test_count=0
trap 'rm -rf "$work_dir"' EXIT
unset KEEL_SIM_HOST FI_PROVIDER FI_PROVIDER_PATH

# check NAME COMMAND...: one test, which passes if the command does. A failure shows $output.
check() {
	: >"$output"
	if "${@:2}"; then
		echo "ok $((++test_count)) - $1"
	else
		echo "not ok $((++test_count)) - $1"
		sed 's/^/# /' "$output"
	fi
}

skip() {
	echo "ok $((++test_count)) - $1 # SKIP $2"
}

# check_with PROGRAM NAME COMMAND...: skips the test if the program is not installed.
check_with() {
	if command -v "$1" >/dev/null; then
		check "${@:2}"
	else
		skip "$2" "$1 is not installed"
	fi
}

finish() {
	echo "1..$test_count"
}

# gives STATUS PATTERN COMMAND...: in time, with that exit status and a matching line of output.
gives() {
	local status=0

	timeout --kill-after 10 "$time_limit" "${@:3}" </dev/null >"$output" 2>&1 || status=$?
	if [[ $status != "$1" ]] || { [[ $2 ]] && ! grep -Eq -- "$2" "$output"; }; then
		echo "exit status $status; wanted $1 and '$2'" >>"$output"
		return 1
	fi
}
