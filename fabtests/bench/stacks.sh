# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# Chooses the libraries that the benchmarks compare.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"

programs=$build_dir/fabtests/bench
results_dir=$build_dir/bench

# Sets libraries, a command prefix that loads them, and fabric_version and ucx_version. The
# programs are built against the system's headers, which later releases stay compatible with.
choose_libraries() {
	local prefix status=0 origin="the system's"

	libraries=(env)
	if [[ ${KEEL_BENCH_PEERS-} != system ]]; then
		prefix=$("$source_dir/scripts/conda-prefix" peers) || status=$?
		((status == 0 || status == skip_status)) || die "cannot install the peers"
		((status)) || libraries+=("LD_LIBRARY_PATH=$prefix/lib") origin="conda-forge's"
	fi
	fabric_version=$("${libraries[@]}" "$programs/timing-fabric" --version)
	ucx_version=$("${libraries[@]}" "$programs/timing-ucx" --version)
	echo "Libraries: $origin $fabric_version and $ucx_version."
	mkdir -p "$results_dir"
}
