# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# What Open MPI's launcher needs to run a job on this machine, whatever carries the job.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"

# Open MPI 5's daemons refuse the loopback interface. So their network has a bridge without ports,
# and what they send to its address still goes by loopback.
bridged_network=(unshare --net)
((EUID == 0)) || bridged_network+=(--map-root-user)
bridged_network+=(sh -c 'ip link set lo up && ip link add name nodes up type bridge &&
	ip address add 192.0.2.1/24 dev nodes && exec "$@"' sh)

# can_have_two_nodes VERSION
can_have_two_nodes() {
	(($1 < 5)) || "${bridged_network[@]}" true 2>/dev/null
}

# open_mpi_launcher MPIRUN VERSION [FIRST_RANKS SECOND_RANKS]: sets launcher. With numbers of ranks,
# keel-sim's two hosts are two nodes: mpirun runs on the first, and logs in to the second. On one
# node, Open MPI would serve the windows of MPI_Win_allocate from its own shared memory.
open_mpi_launcher() {
	# The ranks may outnumber the cores, and they share them with the simulator.
	launcher=("$1" --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1)
	(($2 >= 5)) || launcher+=(--mca oob_tcp_if_include lo)
	(($# > 2)) || return 0
	if (($2 >= 5)); then
		launcher=("${bridged_network[@]}" "${launcher[@]}" --prtemca plm_ssh_agent sim-remote)
		launcher+=(--prtemca prte_do_not_resolve 1 --pmixmca pmix_if_do_not_resolve 1)
	else
		launcher+=(--mca plm_rsh_agent sim-remote --mca if_base_do_not_resolve 1)
	fi
	# sim-remote is found by PATH, since Open MPI would split a path at its spaces. A daemon that
	# stays attached ends with the job's process group.
	launcher=(env KEEL_SIM_HOST=node0 "PATH=$source_dir/fabtests/bench:$PATH" "${launcher[@]}")
	launcher+=(--leave-session-attached --host "node0:$3,node1:$4")
}
