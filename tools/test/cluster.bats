#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
# shellcheck disable=SC2016 # The scripts expand inside the simulator.
#
# keel-doctor on simulated clusters.

# shellcheck source=tools/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"

two_rails='adapter mlx5_0;adapter mlx5_1;port 1 fabric=storage rate=40'

@test "healthy-cluster" {
	four_hosts "$plain" ";$plain"
	check_four 0
	blames ''
	prints '^Nothing is wrong'
	prints 'mlx5_0:1 of node\[0-3\]'
	prints '^node1/mlx5_0:1 +node3/mlx5_0:1 +[0-9.]+ us'
	holds '.format_version == 1 and .kind == "cluster" and (.nodes | length) == 4'
	holds '(.paths | length) == 6 and all(.paths[]; .result == "works" and .latency_us > 0)'
	prints '^  bandwidth: most [0-9.e+]+ Gb/s'
	holds '.fabrics[0] | .bandwidth_gbps.least > 0 and (.streams | map(.to) | unique | length) == 4'
	[[ $(cd meeting && echo */*) == 'run-1/report.json run-1/run.state' ]] || die "files are left"
}

# Ports on different fabrics rightly stay silent, and the slower fabric is no slow link.
@test "healthy-two-fabrics" {
	four_hosts "$two_rails" ";$two_rails"
	check_four 0
	blames ''
	holds '[.fabrics[] | .working_pairs] == [6, 6] and (.paths | length) == 24'
	holds 'all(.paths[]; (.result == "works") == (.from[-8:] == .to[-8:]))'
}

@test "down-port" {
	four_hosts "$plain" ";$plain;port 1 state=down"
	check_four 2
	finds failure port node2 'mlx5_0:1 is down'
	leads_to port 'no working port'
	faults 1
	blames node2
	prints '^FAILURE +port +node2: mlx5_0:1 is down'
}

@test "down-second-port" {
	four_hosts "$plain;port 1;port 2" ";$plain;port 1;port 2 state=down"
	check_four 1
	finds warning port node2 'fewer active ports: .*mlx5_0:2 is down'
	holds '[.findings[] | select(.check == "port")] | length == 1'
	blames node2
}

# Its LID and subnet prefix also exist on the right fabric.
@test "wrong-fabric" {
	four_hosts "$plain" ";$plain;port 1 fabric=storage"
	check_four 2
	finds failure reach node2 'on another fabric: nothing from mlx5_0:1 .* reaches node\[0-1,3\]'
	blames node2
}

@test "wrong-partition" {
	four_hosts "$plain" ";$plain;port 1 pkeys=0x8001"
	check_four 2
	finds failure reach node2 "not on the others' InfiniBand partition 0xffff: .*0x8001"
	blames node2
}

# It is listed first, and has the name of the others' only adapter.
@test "extra-adapter" {
	four_hosts "$plain" ";$plain;port 1 fabric=storage;adapter mlx5_1"
	check_four 1
	finds warning adapter node2 'extra adapter: it has 2 adapters .*, where 3 hosts have 1'
	leads_to adapter 'mlx5_0:1 is on another fabric'
	faults 1
	holds '.fabrics[0].ports["mlx5_1:1"] == ["node2"]'
	blames node2
}

@test "mismatched-mtu" {
	four_hosts "$plain;port 1 link_layer=roce mtu=4096" ";$plain;port 1 link_layer=roce mtu=1024"
	check_four 1
	finds warning mtu node2 'mlx5_0:1 has MTU 1024, where 3 hosts have MTU 4096'
	blames node2
}

@test "firmware-and-rate" {
	four_hosts "$plain firmware=16.35.2000" ";$plain firmware=16.9.1000;port 1 rate=40"
	check_four 1
	finds warning firmware node2 'older firmware: mlx5_0 has 16.9.1000, where 3 hosts have 16.35'
	finds warning link-rate node2 'slow link: mlx5_0:1 has 40 Gb/s, where 3 hosts have 100'
	blames node2
}

@test "tiny-locked-memory" {
	four_hosts "$plain" " locked_memory=64KiB;$plain"
	COLUMNS='' check_four 2
	! grep -v '^  export' out | grep '.\{81\}' || die "a line is too long"
	finds failure locked-memory node2 'limited to 64 KiB'
	leads_to locked-memory 'lower locked-memory limit'
	faults 1
	blames node2
}

@test "narrow-switch" {
	require_sound_machine
	topology 'host node'{0..4}$'\n'"$plain"
	sed -i 's/^fabric main/& mtu=1024/' cluster.topo
	simulate 'members "0 1 2 3 4" --count 5'
	concluded 2
	finds failure path 'node0 node1 node2 node3 node4' 'in 10 pairs .* full MTU'
	faults 1
	prints 'Cure: .* FI_KEEL_MTU'
}

# With these timers, keel has found the switch's MTU before the check gives up.
@test "narrow-switch-that-keel-gets-past" {
	require_sound_machine
	topology 'host node'{0..1}$'\n'"$plain"
	sed -i 's/^fabric main/& mtu=1024/' cluster.topo
	FI_KEEL_ACK_TIMEOUT=10 simulate 'members "0 1" --count 2'
	concluded 2
	finds failure path node0 'loses those of full MTU to mlx5_0:1 of node1'
}

@test "broken-paths" {
	four_hosts "$plain;port 1;port 2" ";$plain;port 1;port 2"
	check_four 2 "'$keel_sim' ctl path-down node0 node3
		'$keel_sim' ctl path-down node2/mlx5_0:2 node1"
	finds failure reach node0 'but not node3'
	finds warning path node2 'mlx5_0:2 .* gets no answer from, mlx5_0:1 of node1'
	blames 'node0 node2'
}

# The host file is as people write them.
@test "missing-host" {
	require_sound_machine
	four_hosts "$plain" ";$plain"
	printf '%s\r\n' '# rack 1' 'NODE0.example.invalid slots = 4' '' ' node1:2 # new' node1 \
		'node2, gpu[08-10]' >hosts
	simulate "members '0 1' --hostfile hosts --timeout $((3500 * scale))ms" 2>progress
	concluded 2
	finds failure attendance 'node2 gpu08 gpu09 gpu10' 'never reported'
	holds '.fabrics[0].working_pairs == 1'
	prints '^FAILURE +attendance +gpu\[08-10\],node2: never reported'
	prints '2 of 6 hosts have reported; waiting .* for gpu\[08-10\],node2' progress
}

# The first run is killed while it waits, with addresses in its files. The next must not use them.
@test "stale-files" {
	require_sound_machine
	four_hosts "$plain" ";$plain"
	mkdir -m 777 meeting
	umask 0
	simulate 'members "0 3" --count 3 & wait_for_files 2 member'
	grep -q '"address":"[0-9a-f]\{128\}"' meeting/run-1/*.member || die "no address was left"
	[[ -z $(find meeting -mindepth 1 -perm /077) ]] || die "others can read the addresses"
	rm -f out statuses
	patience=$((700 * scale))ms simulate 'members "0 1" --count 2'
	concluded 0
	holds '[.nodes[].host] == ["node0", "node1"] and .fabrics[0].working_pairs == 1'
	! grep -qE '[0-9a-f]{128}' "$report" out || die "the report has an address"
}

@test "interrupt" {
	four_hosts "$plain" ";$plain"
	simulate '"$doctor" --cluster meeting --count 3 & leader=$!
		wait_for_files 1 claim
		member 1 --count 3 2>errors &
		wait_for_files 2 claim
		kill -TERM $leader
		wait'
	prints 'node1 gives up: the process that leads .* has stopped' errors
	prints '^3$' statuses
	[[ $(cd meeting && echo */*) == run-1/run.state ]] || die "files are left"
}

# Two processes on each host, and no list: the launcher says how many there are.
@test "mpirun" {
	require_sound_machine
	require_open_mpi
	four_hosts "$plain" ";$plain;port 1 rate=40"
	judge 1 simulate 'mpirun -n 4 bash -c \
		"KEEL_SIM_HOST=\$((OMPI_COMM_WORLD_RANK / 2 + 1)) doctor --cluster meeting --json"'
	holds '[.nodes[].host] == ["node1", "node2"]'
	finds warning link-rate node2 'slow link'
}
