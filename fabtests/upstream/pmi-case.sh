# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# Cases whose programs speak simple PMI, so that MPICH's launcher can start them.

# shellcheck source=fabtests/upstream/verdicts.sh
source "$(dirname "${BASH_SOURCE[0]}")/verdicts.sh"

# These two are the last columns of the table of counters that fabtests/on-bed prints.
rma_columns='rma_by_adapter=0 rma_by_packets=0'

describe_rma() {
	sed "0,/^keel's counters:$/d" "$1" | awk '
		NR > 1 { adapter += $(NF - 1); packets += $NF }
		END { print "RMA: " adapter + 0 " by the adapter, " packets + 0 " by packets" }'
}

# run_pmi_case CASE BED OUTPUT COMMAND...: one process on each of two hosts. They must succeed, and
# print a line that matches the regular expression OUTPUT. The files of a crash go to work_dir.
run_pmi_case() {
	local log=$work_dir/log status=0

	KEEL_LEAST_COUNTS="${KEEL_LEAST_COUNTS-} $rma_columns" \
		run_limited $((180 * ${KEEL_TIME_SCALE:-1})) \
		"$source_dir/fabtests/mpi/launch" mpich "$2" 2 env -C "$work_dir" "${@:4}" \
		>"$log" 2>&1 || status=$?
	if ((status)); then
		fail_case "$1" "$(describe_status "$status")" "$log"
	elif ! grep -qE -- "$3" "$log"; then
		fail_case "$1" "wrong output" "$log"
	else
		pass_case "$1" "$(describe_rma "$log")"
	fi
}
