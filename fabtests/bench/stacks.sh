# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# Chooses the libraries that the benchmarks compare, and where their results go.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"

bench_dir=$source_dir/fabtests/bench
programs=$build_dir/fabtests/bench
results_dir=$(realpath -m "${KEEL_BENCH_RESULTS:-$build_dir/bench}")
# The python3 that comes first in PATH may not see the distribution's matplotlib.
python=(/usr/bin/python3 -X utf8)

# conda_or_system SET: sets prefix to that of conda-forge's packages, or to nothing.
conda_or_system() {
	local status=0

	prefix=''
	case ${KEEL_BENCH_PEERS-} in
	[Ss]ystem | SYSTEM) return ;;
	'') ;;
	*) die "KEEL_BENCH_PEERS is '$KEEL_BENCH_PEERS'; it can only be 'system', or unset" ;;
	esac
	prefix=$("$source_dir/scripts/conda-prefix" "$1") || status=$?
	((status == 0 || status == skip_status)) || die "cannot install conda-forge's $1"
}

# build_setting NAME: from the Makefile of the build.
build_setting() {
	sed -n "s/^$1 = //p" "$build_dir/Makefile"
}

compiler_version() {
	local compiler

	read -ra compiler <<<"$(build_setting CC)"
	"${compiler[@]}" --version | sed -n 1p
}

keel_version() {
	local commit

	commit=$(git -C "$source_dir" describe --always --dirty 2>/dev/null) || true
	echo "keel $(build_setting PACKAGE_VERSION)${commit:+ ($commit)}"
}

# Sets libraries, a command prefix that loads them, and fabric_version and ucx_version. The
# programs are built against the system's libraries, which later releases stay compatible with.
# The search path is what makes the programs take those releases; keel itself needs none.
choose_libraries() {
	local prefix origin="the system's"

	libraries=(env)
	conda_or_system peers
	[[ ! $prefix ]] || libraries+=("LD_LIBRARY_PATH=$prefix/lib") origin="conda-forge's"
	fabric_version=$("${libraries[@]}" "$programs/timing-fabric" --version)
	ucx_version=$("${libraries[@]}" "$programs/timing-ucx" --version)
	mkdir -p "$results_dir"
	echo "$(keel_version), built by $(compiler_version) for $(uname -m)."
	echo "Libraries: $origin $fabric_version and $ucx_version."
}

# Sets isolation, a command prefix. An MPI's launcher listens on every interface, so it gets a
# network of its own where the kernel allows.
choose_isolation() {
	isolation=(unshare --net --map-root-user sh -c 'ip link set lo up && exec "$@"' sh)
	"${isolation[@]}" true 2>/dev/null || isolation=()
}

# check_pattern PATTERN
check_pattern() {
	local status=0

	# shellcheck disable=SC2319 # A malformed expression makes the test return 2.
	[[ '' =~ $1 ]] || status=$?
	((status < 2)) || usage_error "'$1' is not a regular expression"
}

# expect_paths LOG PROCESSES PATHS: keel's counters must show that a run measured what it says.
expect_paths() {
	awk -v processes="$2" -v paths="$3" -f "$source_dir/fabtests/counters.awk" "$1" >/dev/null
}

# report PROGRAM ARGUMENT...: runs one of those in report/.
report() {
	"${python[@]}" "$bench_dir/report/$1.py" "${@:2}"
}

# summarise SECTION [ARGUMENT...]: prints the tables of SECTION.csv, and its verdicts.
summarise() {
	local targets=$results_dir/$1-targets.csv

	report "${1/#hosts/timing}_summary" "$results_dir/$1.csv" "$targets" "${@:2}"
	report targets "$targets"
}
