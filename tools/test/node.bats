#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
# shellcheck disable=SC2016 # The scripts expand inside the simulator.
#
# keel-doctor on one simulated node.

# shellcheck source=tools/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"

# check_node STATUS [SCRIPT]: the script runs first.
check_node() {
	require_sound_machine
	judge "$1" simulate "${2-:}; KEEL_SIM_HOST=0 doctor --json"
}

# refuses PATTERN ARGUMENT...
refuses() {
	judge 3 "$doctor" "${@:2}" 2>errors
	prints "$1" errors
	[[ ! -s out && ! -e meeting ]] || die "it went on after: ${*:2}"
}

@test "arguments" {
	judge 0 "$doctor" --help
	prints '^Usage: keel-doctor'
	judge 0 "$doctor" --version
	prints '^keel-doctor [0-9]+\.[0-9]+'
	printf 'node1\r\nno/de\r\n' >hosts
	refuses 'unrecognized option' --frobnicate
	refuses 'unexpected argument "node1"' node1
	refuses 'need --cluster' --count 2
	refuses 'needs --hosts, --hostfile or --count' --cluster meeting
	refuses '--count: "0" is not a whole number from 1' --cluster meeting --count 0
	refuses '--timeout: "5 years" is not a time' --cluster meeting --count 2 --timeout '5 years'
	refuses 'bad range' --cluster meeting --hosts 'node[4-1]'
	refuses 'more than 2048 hosts' --cluster meeting --hosts 'node[1-999999999]'
	refuses 'hosts, line 2: "no/de" is not a host name' --cluster meeting --hostfile hosts
	refuses 'line 1 is not text' --cluster meeting --hostfile /dev/zero
	refuses 'cannot write in "hosts/meeting"' --cluster hosts/meeting --count 2
}

@test "healthy-node" {
	require_sound_machine
	topology 'host node0' 'adapter mlx4_0' 'port 1' 'port 2 state=down' \
		'adapter mlx5_0 firmware=16.27.1016' 'port 1 lid=7 pkeys=0x7fff,0x8001'
	judge 0 simulate 'KEEL_SIM_HOST=0 doctor'
	prints '^ok +adapter +mlx5_0: .* firmware 16.27.1016'
	prints '^ok +port +mlx5_0:1 is active: InfiniBand, 100 Gb/s, MTU 4096; GID 0 .* key 0x8001'
	prints '^note +port +mlx4_0:2 is down'
	prints '^ok +choice +1\. mlx5_0:1 \(LID 7, InfiniBand partition 0x8001, .*: the fastest'
	prints '^ok +choice +2\. mlx4_0:1 .*: slower'
	prints '^ok +driver +mlx5_0 gets the direct mlx5 driver'
	prints '^ok +driver +mlx4_0 gets the direct mlx4 driver'
	prints '^ok +loopback +mlx5_0:1: .* through the adapter'
	prints '^ok +loopback +mlx4_0:1: .* through the adapter'
	prints '^ok +loopback .* through shared memory'
	prints '^Nothing is wrong'
}

# Each half of the processors has two equal adapters beside it.
@test "spread" {
	local cpu cpus=() half

	require_sound_machine
	for ((cpu = 0; cpu < $(nproc --all); cpu++)); do
		! taskset -c $cpu true 2>/dev/null || cpus+=("$cpu")
	done
	half=$((${#cpus[@]} / 2))
	((${#cpus[@]} == 2 * half)) || skip "the number of processors is odd"
	topology 'host node0' "numa 0 cpus=${cpus[0]}-${cpus[half - 1]}" \
		"numa 1 cpus=${cpus[half]}-${cpus[-1]}" 'adapter mlx5_'{0,1}' numa=0' 'adapter mlx5_'{2,3}' numa=1'
	judge 0 simulate 'KEEL_SIM_HOST=0 doctor --json --ranks 8'
	holds '[.ports[].local_ranks] == [[0, 3], [1, 2], [5, 6], [4, 7]]'
	finds ok spread node0 'mlx5_1:1 is the first port of ranks 1-2 of 8'
}

@test "no-adapter" {
	topology 'host node0'
	check_node 1
	finds warning adapter node0 'no RDMA adapter'
	finds ok loopback node0 'through shared memory'
}

@test "unusable-ports" {
	topology 'host node0' 'adapter mlx5_0' 'port 1 state=down' 'port 2 state=init'
	check_node 2
	finds failure port node0 'mlx5_0:1 is down'
	finds failure port node0 'mlx5_0:2 .* no subnet manager'
}

@test "poor-port" {
	topology 'host node0' 'adapter mlx5_0' 'port 1 width=1 pkeys=0x7fff' 'port 2'
	check_node 1 'cd "$(sysfs mlx5_0)"; mkdir ports/{1,2}/counters
		echo 5000 >ports/1/counters/symbol_error; echo 1 >ports/2/counters/link_downed
		echo 4 >device/current_link_width; echo 16 >device/max_link_width'
	finds warning error-counters node0 'mlx5_0:1 has counted symbol_error 5000'
	finds ok error-counters node0 'mlx5_0:2 has counted link_downed 1'
	finds warning link-rate node0 'mlx5_0:1 .* single lane'
	finds warning partition node0 'mlx5_0:1 is a limited member'
	finds warning adapter node0 '4 of its 16 PCIe lanes'
}

@test "settings" {
	topology 'host node0' 'adapter mlx5_0' 'adapter mlx5_1' 'port 1 link_layer=roce'
	FI_KEEL_DEVICE=' MLX5_1 ' FI_KEEL_DRIVER=verbs check_node 0
	finds ok choice node0 '1. mlx5_1:1 .*RoCE v2 over IPv4.* that FI_KEEL_DEVICE allows'
	finds ok choice node0 'mlx5_0:1 is left out by FI_KEEL_DEVICE'
	finds ok driver node0 'FI_KEEL_DRIVER asks for it'
	finds ok loopback node0 'mlx5_1:1: .* through the adapter'
	FI_KEEL_DEVISE=mlx5_1 FI_KEEL_DEVICE=mlx5_7 check_node 2
	finds failure choice node0 'FI_KEEL_DEVICE="mlx5_7" names no active port'
	finds warning settings node0 'FI_KEEL_DEVISE is not a parameter.* FI_KEEL_DEVICE'
}

@test "json" {
	topology 'host node0' 'adapter mlx5_0'
	FI_KEEL_MTU=$'a"b\\c\e[2J\xff\n}' check_node 2
	holds '.format_version == 1 and .kind == "node" and .verdict == "failure"'
	holds '.settings.FI_KEEL_MTU == "a\"b\\c?[2J??}"'
	holds '.ports[0] | .name == "mlx5_0:1" and .rank == 1 and .rate_gbps == 100 and .mtu == 4096'
	holds '.adapters[0].driver == "mlx5"'
	finds failure settings node0 'FI_KEEL_MTU=.* is not valid'
	finds ok loopback node0 'through the adapter'
}

@test "libfabric" {
	topology 'host node0' 'adapter mlx5_0'
	FI_PROVIDER=verbs check_node 2
	finds failure libfabric node0 'FI_PROVIDER=verbs rules keel out'
	mkdir broken
	echo 'This is not a library.' >broken/libkeel-fi.so
	FI_PROVIDER_PATH=$PWD/broken check_node 2
	finds failure libfabric node0 'cannot load keel: .*broken/libkeel-fi.so'
}

# A pipe that nobody writes to blocks its reader, as the files of hung firmware do.
@test "hung-adapter" {
	topology 'host node0' 'adapter mlx5_0'
	patience=$((100 * scale))ms check_node 2 'cd "$(sysfs mlx5_0)"; rm hca_type; mkfifo hca_type'
	finds failure adapter node0 "not done after $scale s"
}

@test "refused-calls" {
	local calls=userfaultfd,process_vm_readv

	strace -o /dev/null true 2>/dev/null || skip "strace is missing, or cannot trace"
	topology 'host node0' 'adapter mlx5_0'
	judge 1 simulate "KEEL_SIM_HOST=0 strace -f --seccomp-bpf -o /dev/null -e trace=$calls \
		-e inject=$calls:error=EPERM bash -c 'doctor --json'"
	finds warning userfaultfd node0 'refused'
	finds warning cross-memory-attach node0 'refused .Operation not permitted'
}

@test "mpi-settings" {
	local hydra=$'HYDRA build details:\n  Version: 4.3.0' odd="$PWD/it's \$(here)"

	stand_in "$odd/bin" mpirun 'mpirun (Open MPI) 5.0.3'
	mkdir "$odd/lib"
	cp "$provider_dir/libkeel-fi.so" "$odd/lib"
	touch "$odd/lib/libibverbs.so.1"
	FI_PROVIDER_PATH=$odd/lib doctor_path=$odd/bin judge 0 doctor --mpi
	prints 'mpirun --mca pml cm --mca mtl ofi --mca btl self,ofi --mca osc rdma -x FI_PROVIDER_PATH -x FI_PROVIDER \./'
	[[ $(eval "$(grep '^  export' out)" && echo "$FI_PROVIDER_PATH") == "$odd/lib" ]] ||
		die "the path does not survive a shell"

	stand_in mpich mpiexec "$hydra"
	stand_in mpich mpichversion 'MPICH Device: ch4:ucx ofi'
	doctor_path=$PWD/mpich judge 0 doctor --mpi --json
	holds '.mpi | .name == "MPICH" and .environment.MPIR_CVAR_CH4_NETMOD == "ofi"'
	holds '.mpi.environment | keys == ["FI_PROVIDER", "FI_PROVIDER_PATH", "MPIR_CVAR_CH4_NETMOD"]'
	holds '.mpi.window_hints == {accumulate_ops: "same_op", disable_shm_accumulate: "true"}'
	doctor_path=$PWD/mpich judge 0 doctor --mpi
	prints 'MPI_Info_set.info, "accumulate_ops", "same_op"'

	stand_in mpich mpichversion $'MVAPICH Version: 4.0\nMVAPICH Device: ch4:ucx'
	doctor_path=$PWD/mpich judge 1 doctor --mpi --json
	finds warning mpi '' 'MVAPICH 4.0 .* built without libfabric'

	stand_in intel mpirun 'Intel(R) MPI Library for Linux* OS, Version 2021.17 Build 1'
	doctor_path=$PWD/intel judge 0 doctor --mpi --json
	holds '.mpi | .version == "2021.17" and .environment.I_MPI_FABRICS == "ofi"'
}

# The printed lines, pasted into a shell, must put a job on keel.
@test "mpi-job" {
	local program=$build_dir/fabtests/mpi/keel-mpi-check

	require_open_mpi
	[[ -x $program ]] || skip "keel-mpi-check is not built"
	doctor_path=$PATH judge 0 doctor --mpi
	sed -n "s|\./program|-n 2 '$program' any-tag|; /^  \(export\|mpirun\) /p" out >job
	env -u FI_PROVIDER_PATH FI_KEEL_STATS=1 timeout "$BATS_TEST_TIMEOUT" bash -e job 2>errors ||
		die "$(<errors)"
	[[ $(grep -cE '^keel: stats .* shm_packets=[1-9]' errors) == 2 ]] || die "keel was bypassed"
}

@test "gpus" {
	require_sound_machine
	topology 'host node0' 'numa 0' 'numa 1' 'numa 2' \
		'adapter mlx5_0 numa=0 pci=10:01.0/11:00.0/12:00.0/13:00.0' \
		'adapter mlx5_1 numa=0 pci=10:02.0/21:00.0/22:00.0/23:00.0' 'adapter mlx4_0 numa=1' \
		'gpu numa=0 pci=10:02.0/21:00.0/22:01.0/2a:00.0' 'gpu numa=1 pci=90:00.0' \
		'gpu numa=2 pci=b0:00.0'
	judge 0 simulate 'KEEL_SIM_HOST=0 doctor'
	prints '^ok +gpu +GPU 0 \(keel-sim GPU, 0000:2a:00.0\) is nearest to mlx5_1; .* by dma-buf'
	check_node 0
	holds '.gpus[0] == {number: 0, name: "keel-sim GPU", pci: "0000:2a:00.0",
		nearest: [{adapter: "mlx5_1", place: "same-host-bridge", way: "dma-buf"}]}'
	holds '.gpus[1].nearest | map([.adapter, .place, .way]) == [["mlx4_0", "same-numa-node", "staged"]]'
	finds note gpu node0 '^GPU 1 .* copied through host memory: only mlx5'
	finds note gpu node0 '^GPU 2 .* mlx5_0, on another NUMA node'
}

@test "gpu-ways" {
	topology 'host node0 peer_memory=1' "$plain" gpu
	check_node 0 "'$keel_sim' ctl gpu-refuse dma-buf"
	holds '.gpus[0].nearest[0].way == "peer-memory"'
	FI_HMEM_DISABLE_P2P=1 check_node 0
	holds '.gpus[0].nearest[0].reason == "FI_HMEM_DISABLE_P2P is set"'
	CUDA_VISIBLE_DEVICES='' check_node 0
	holds '.gpus == []'
	finds note gpu node0 'no FI_HMEM: CUDA_ERROR_NO_DEVICE'
	topology 'host node0' "$plain" gpu
	check_node 0 "'$keel_sim' ctl gpu-refuse dma-buf"
	finds note gpu node0 'copied through host memory: .* no dma-buf, and no peer-memory module'
}
