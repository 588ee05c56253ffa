# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2154 # The caller sets work_dir.
#
# Finds or builds keel-mpi-check.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"

# program_for MPI: sets program. Intel MPI comes without headers, but it has MPICH's binary
# interface.
program_for() {
	local prefix header_prefix

	program=$build_dir/fabtests/mpi/keel-mpi-check
	[[ $1 != openmpi ]] || return 0
	prefix=$("$source_dir/scripts/conda-prefix" "$1")
	header_prefix=$("$source_dir/scripts/conda-prefix" "${1/intelmpi/mpich}")
	program=$work_dir/keel-mpi-check
	cc -std=c11 -O2 -g -pthread -I "$header_prefix/include" -o "$program" \
		"$source_dir"/fabtests/mpi/*.c -L "$prefix/lib" "-Wl,-rpath,$prefix/lib" -lmpi -ldl
}
