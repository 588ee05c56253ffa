# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034 # The variables are for the tests.
#
# What keel-doctor's bats files share. KEEL_TIME_SCALE=N multiplies all waits.

# shellcheck source=scripts/lib/common.sh
source "$BATS_TEST_DIRNAME/../../scripts/lib/common.sh"

scale=${KEEL_TIME_SCALE:-1}
BATS_TEST_TIMEOUT=$((240 * scale))
# Cases with a silent port wait this long, so it is shorter than the default.
patience=$((1500 * scale))ms
export doctor=$build_dir/tools/keel-doctor quick_start=$build_dir/tools/test/.libs/libquick-start.so
export patience
plain='adapter mlx5_0'

setup() {
	set -uo pipefail
	cd "$BATS_TEST_TMPDIR" || return
}

# With no MPI on PATH, unless doctor_path has one.
doctor() {
	env PATH="${doctor_path:-/nonexistent}" LD_PRELOAD="${LD_PRELOAD-} $quick_start" \
		"$doctor" --patience "$patience" "$@"
}

# member HOST [OPTION...]: adds what it prints to the file "out", and its status to "statuses".
member() {
	local status=0

	KEEL_SIM_HOST=$1 doctor --cluster meeting "${@:2}" >>out || status=$?
	echo "$status" >>statuses
}

# members 'HOST...' [OPTION...]
members() {
	local host

	for host in $1; do
		member "$host" "${@:2}" &
	done
	wait
}

# wait_for_files COUNT KIND
wait_for_files() {
	until (($(find meeting -name "*.$2" 2>/dev/null | wc -l) >= $1)); do
		sleep 0.02
	done
}

# The first host's files, for what no control can change.
sysfs() {
	echo "$KEEL_SIM_ROOT/hosts/0/sys/class/infiniband/$1"
}
export -f doctor member members wait_for_files sysfs

# topology LINE...
topology() {
	printf '%s\n' 'keel-sim-topology 1' 'fabric main' 'fabric storage' "$@" >cluster.topo
}

# four_hosts USUAL ODD: node2 is the odd one. Semicolons end lines.
four_hosts() {
	topology "host node0;$1;host node1;$1;host node2$2;host node3;$1"
	sed -i 's/;/\n/g' cluster.topo
}

# simulate SCRIPT: runs it under the simulator, with this file's functions.
simulate() {
	"$keel_sim" --topology cluster.topo -- bash -euc "$1"
}

# judge STATUS COMMAND...: the command prints a report, which is kept as "out".
judge() {
	local status=0

	"${@:2}" >out || status=$?
	cat out
	report=out
	((status == $1)) || die "the exit status is $status, not $1"
}

# concluded STATUS: after a cluster's run, exactly one process has reported, with that status.
concluded() {
	cat out
	report=$(find meeting -name report.json | sort -V | tail -n 1)
	[[ $(grep -c '^keel-doctor .* on ' out) == 1 ]] || die "there is not exactly one report"
	[[ $(grep -vx 0 statuses || echo 0) == "$1" ]] ||
		die "the exit statuses are $(xargs <statuses), not one $1"
}

# check_four STATUS [SCRIPT]: the script runs first.
check_four() {
	require_sound_machine
	simulate "${2-:}; members '0 1 2 3' --hosts 'node[0-3]' --verbose"
	concluded "$1"
}

# holds FILTER [JQ_OPTION...]
holds() {
	jq --exit-status "${@:2}" "$1" "$report" >/dev/null || die "the report fails: $1 ${*:2}"
}

# finds VERDICT CHECK 'HOST...' PATTERN: of exactly these hosts, and with a cure if it is bad.
finds() {
	# shellcheck disable=SC2016 # The variables are jq's.
	holds 'any(.findings[]; .verdict == $verdict and .check == $check and
		(.hosts | join(" ")) == $hosts and (.summary | test($pattern)) and
		(.verdict == "ok" or (.cure | length) > 0))' \
		--arg verdict "$1" --arg check "$2" --arg hosts "$3" --arg pattern "$4"
}

# blames 'HOST...': and nobody else.
blames() {
	# shellcheck disable=SC2016
	holds '[.findings[] | select(.verdict == "warning" or .verdict == "failure") | .hosts[]] |
		unique | join(" ") == $hosts' --arg hosts "$1"
}

# prints PATTERN [FILE]
prints() {
	grep -qE -- "$1" "${2:-out}" || die "${2:-out} lacks: $1"
}

# stand_in DIRECTORY PROGRAM TEXT: a program of an MPI that prints the text.
stand_in() {
	mkdir -p "$1"
	printf '#!/bin/sh\necho "%s"\n' "$3" >"$1/$2"
	chmod +x "$1/$2"
}

# faults COUNT: so many warnings and failures.
faults() {
	holds "[.findings[] | select(.verdict == \"warning\" or .verdict == \"failure\")] | length == $1"
}

# leads_to CHECK PATTERN: a finding has this effect.
leads_to() {
	# shellcheck disable=SC2016
	holds 'any(.findings[]; .check == $check and any(.effects[]; test($pattern)))' \
		--arg check "$1" --arg pattern "$2"
}

require_sound_machine() {
	[[ -z ${KEEL_MACHINE_FAULTS-} ]] || skip "this machine itself has a fault: $KEEL_MACHINE_FAULTS"
}

require_open_mpi() {
	[[ $(mpirun --version 2>/dev/null) == *'Open MPI'* ]] || skip "mpirun is not Open MPI's"
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
	export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl=self
}
