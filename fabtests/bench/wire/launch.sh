# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2154 # The caller sets work_dir.
#
# Builds the wire benchmark's program for an MPI, and makes the command line of a job.

# shellcheck source=fabtests/bench/stacks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../stacks.sh"
# shellcheck source=fabtests/mpi/open-mpi.sh
source "$source_dir/fabtests/mpi/open-mpi.sh"

declare -A prefixes=()

# prepare_mpi MPI
prepare_mpi() {
	local prefix

	[[ ! ${prefixes[$1]-} ]] || return 0
	prefix=$("$source_dir/scripts/conda-prefix" "$1")
	cc -std=gnu11 -D_GNU_SOURCE -O2 -I "$prefix/include" -o "$work_dir/wire-$1" \
		"$bench_dir"/wire/*.c "$bench_dir/support.c" \
		-L "$prefix/lib" "-Wl,-rpath,$prefix/lib" -lmpi -ldl -lm
	prefixes[$1]=$prefix
	echo "$1: $(cd "$prefix/conda-meta" && printf '%s\n' "${1%5}"-[0-9]* ucx-* libfabric-[0-9]* |
		sed 's/-[^-]*$//; s/-/ /' | paste -sd , | sed 's/,/, /g')."
}

# The ranks outnumber the cores, so each MPI is told to nap when a poll finds nothing.
# launcher_for MPI STACK MEASURE FIRST_RANKS SECOND_RANKS: sets job and adds to settings.
launcher_for() {
	local netmod=ofi launcher

	if [[ $1 == mpich ]]; then
		[[ $2 != UCX ]] || netmod=ucx
		# MPICH crashes if the provider names a PCI device that hwloc does not know.
		job=(env "HWLOC_XMLFILE=$bench_dir/wire/node.xml")
		job+=("${prefixes[$1]}/bin/mpiexec" -launcher fork -localhost 127.0.0.1)
		job+=(-hosts "127.0.0.1:$4,127.0.0.2:$5")
		settings+=("MPIR_CVAR_CH4_NETMOD=$netmod" MPIR_CVAR_CH4_PROGRESS_THROTTLE=1)
		settings+=(MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=16 MPIR_CVAR_ENABLE_HEAVY_YIELD=1)
		return
	fi
	can_have_two_nodes 5 || die "Open MPI's jobs need a network namespace"
	open_mpi_launcher "${prefixes[$1]}/bin/mpirun" 5 "$4" "$5"
	job=("${launcher[@]}" --mca threads_pthreads_yield_strategy nanosleep)
	if [[ $2 == UCX ]]; then
		job+=(--mca pml ucx --mca osc ucx --mca btl self)
		job+=(--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any)
	elif [[ $3 == @(rma|behind-bulk|away*) ]]; then
		job+=(--mca pml cm --mca mtl ofi --mca osc rdma --mca btl 'self,ofi')
	else
		job+=(--mca pml cm --mca mtl ofi --mca btl self)
	fi
}

# make_job MPI STACK FIRST_RANKS SECOND_RANKS MEASURE ARGUMENT...: sets job. The ranks are on the
# first two hosts.
make_job() {
	local settings

	case $2 in
	keel) settings=("FI_PROVIDER_PATH=$provider_dir" FI_PROVIDER=keel FI_KEEL_STATS=1) ;;
	rxm) settings=('FI_PROVIDER=verbs;ofi_rxm') ;;
	# UCX would ask the real kernel for a route to a simulated RoCE address.
	UCX) settings=(UCX_IB_ROCE_REACHABILITY_MODE=local_subnet UCX_IB_ROCE_SUBNET_PREFIX_LEN=16) ;;
	esac
	# Both MPIs load UCX, whose unused memory hooks take 0.4 s of CPU to install.
	[[ $2 == UCX ]] || settings+=(UCX_MEM_EVENTS=no)
	launcher_for "$1" "$2" "$5" "$3" "$4"
	if [[ $1 == mpich ]]; then
		job+=(-n "$3" env KEEL_SIM_HOST=0 "${settings[@]}" "$work_dir/wire-$1" "${@:5}" :)
		job+=(-n "$4" env KEEL_SIM_HOST=1)
	else
		job+=(-n $(($3 + $4)) env)
	fi
	job+=("${settings[@]}" "$work_dir/wire-$1" "${@:5}")
}
