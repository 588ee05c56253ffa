# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2154 # The caller sets work_dir and ranks.
#
# Builds the wire benchmark's program for an MPI, and makes the command line of a job.

# shellcheck source=fabtests/bench/stacks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../stacks.sh"
# shellcheck source=fabtests/mpi/open-mpi.sh
source "$source_dir/fabtests/mpi/open-mpi.sh"

declare -A prefixes=()

all_ranks() {
	local IFS=+

	echo $((${ranks[*]}))
}

# prepare_mpi MPI
prepare_mpi() {
	local prefix

	[[ ! ${prefixes[$1]-} ]] || return 0
	prefix=$("$source_dir/scripts/conda-prefix" "$1")
	cc -std=gnu11 -D_GNU_SOURCE -O2 -rdynamic -I "$prefix/include" -o "$work_dir/wire-$1" \
		"$bench_dir"/wire/*.c "$bench_dir/support.c" \
		-L "$prefix/lib" "-Wl,-rpath,$prefix/lib" -lmpi -ldl -lm
	prefixes[$1]=$prefix
	echo "$1: $(cd "$prefix/conda-meta" && printf '%s\n' "${1%5}"-[0-9]* ucx-* libfabric-[0-9]* |
		sed 's/-[^-]*$//; s/-/ /' | paste -sd , | sed 's/,/, /g')."
}

# The ranks outnumber the cores, so each MPI is told to nap when a poll finds nothing. The
# all-to-all takes longer naps of its own.
# launcher_for MPI STACK MEASURE: sets job and adds to settings.
launcher_for() {
	local netmod=ofi launcher host addresses='' names=''

	for host in "${!ranks[@]}"; do
		addresses+=,127.0.0.$((host + 1)):${ranks[host]} names+=,node$host:${ranks[host]}
	done
	if [[ $1 == mpich ]]; then
		[[ $2 != UCX ]] || netmod=ucx
		# MPICH crashes if the provider names a PCI device that hwloc does not know.
		job=(env "HWLOC_XMLFILE=$bench_dir/wire/node.xml")
		job+=("${prefixes[$1]}/bin/mpiexec" -launcher fork -localhost 127.0.0.1)
		job+=(-hosts "${addresses#,}")
		settings+=("MPIR_CVAR_CH4_NETMOD=$netmod")
		[[ $3 != all-to-all ]] || return 0
		settings+=(MPIR_CVAR_CH4_PROGRESS_THROTTLE=1)
		settings+=(MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=16 MPIR_CVAR_ENABLE_HEAVY_YIELD=1)
		return
	fi
	can_have_two_nodes 5 || die "Open MPI's jobs need a network namespace"
	open_mpi_launcher "${prefixes[$1]}/bin/mpirun" 5 "${ranks[@]:0:2}"
	launcher[-1]=${names#,}
	job=("${launcher[@]}")
	[[ $3 == all-to-all ]] || job+=(--mca threads_pthreads_yield_strategy nanosleep)
	if [[ $2 == UCX ]]; then
		job+=(--mca pml ucx --mca osc ucx --mca btl self)
		job+=(--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any)
	elif [[ $3 == @(rma|behind-bulk|away*) ]]; then
		job+=(--mca pml cm --mca mtl ofi --mca osc rdma --mca btl 'self,ofi')
	else
		job+=(--mca pml cm --mca mtl ofi --mca btl self)
	fi
}

# make_job MPI STACK MEASURE ARGUMENT...: sets job. The array ranks has a number for each host.
make_job() {
	local settings host program=("$work_dir/wire-$1" "${@:3}")

	case $2 in
	keel) settings=("FI_PROVIDER_PATH=$provider_dir" FI_PROVIDER=keel FI_KEEL_STATS=1) ;;
	rxm) settings=('FI_PROVIDER=verbs;ofi_rxm') ;;
	# UCX would ask the real kernel for a route to a simulated RoCE address.
	UCX) settings=(UCX_IB_ROCE_REACHABILITY_MODE=local_subnet UCX_IB_ROCE_SUBNET_PREFIX_LEN=16) ;;
	esac
	# Both MPIs load UCX, whose unused memory hooks take 0.4 s of CPU to install.
	[[ $2 == UCX && $3 != all-to-all ]] || settings+=(UCX_MEM_EVENTS=no)
	[[ $3 != device-* ]] || settings+=(OMPI_MCA_opal_cuda_support=true)
	[[ $3 != device-staged ]] || settings+=(FI_HMEM_DISABLE_P2P=1)
	launcher_for "$1" "$2" "$3"
	if [[ $1 == mpich ]]; then
		for host in "${!ranks[@]}"; do
			((host == 0)) || job+=(:)
			job+=(-n "${ranks[host]}" env "KEEL_SIM_HOST=$host" "${settings[@]}" "${program[@]}")
		done
	else
		job+=(-n "$(all_ranks)" env "${settings[@]}" "${program[@]}")
	fi
}
