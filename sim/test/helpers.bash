# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034,SC2154 # The tests use these variables; bats sets the others.
#
# What the simulator's bats files share.

bats_require_minimum_version 1.5.0
# shellcheck source=scripts/lib/common.sh
source "$BATS_TEST_DIRNAME/../../scripts/lib/common.sh"

topologies=$source_dir/sim/topologies
cases=$build_dir/sim/test/cases
time_limit=$((60 * ${KEEL_TIME_SCALE:-1}))
unset KEEL_SIM_HOST FI_PROVIDER FI_PROVIDER_PATH "${!CRITERION_@}"

needs() {
	have "$1" || skip "${1##*/} is missing"
}

# gives STATUS PATTERN COMMAND...: in time, with that exit status and a matching line of output.
# bats would wait for any process that kept its descriptor 3.
gives() {
	run "-$1" timeout --kill-after 10 "$time_limit" "${@:3}" </dev/null 3>&- || die "$output"
	echo "$output"
	grep -Eq -- "$2" <<<"$output" || die "no line matches: $2"
}
