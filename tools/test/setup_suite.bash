# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# bats runs this once, before any of the files beside it.

setup_suite() {
	# shellcheck source=scripts/lib/common.sh
	source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"
	have jq || die "jq is missing"
	make -s -C "$build_dir" tools/test/libquick-start.la tools/test/stuck

	unset "${!FI_@}" OMPI_COMM_WORLD_SIZE SLURM_STEP_NODELIST PMI_SIZE
	unset OMPI_COMM_WORLD_RANK PMI_RANK PMIX_RANK SLURM_PROCID
	# So that a pattern finds each finding whole.
	export COLUMNS=2000
	select_keel
	unset FI_PROVIDER

	# A machine that blocks userfaultfd, say, is found wanting on every simulated host.
	KEEL_MACHINE_FAULTS=$(
		{ PATH=/nonexistent "$keel_sim" -- "$build_dir/tools/keel-doctor" --json || true; } |
			jq -r '[.findings[] | select(.verdict == "warning" or .verdict == "failure") | .check |
				select(IN("locked-memory", "fork", "userfaultfd", "cross-memory-attach"))] | join(", ")'
	)
	export KEEL_MACHINE_FAULTS
}
