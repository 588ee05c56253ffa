#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
# shellcheck disable=SC2016 # The scripts expand inside the simulator.
#
# Simulated GPUs from the outside: options, topology lines, sysfs, and the driver's rules.

# shellcheck source=sim/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"

rules=$build_dir/sim/test/driver-rules
host='keel-sim-topology 1\nhost one\n'

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

# refuses PATTERN TEXT
refuses() {
	printf '%b' "$2" >test.topo
	gives 125 "test.topo:$1" "$keel_sim" --topology test.topo -- true
}

@test "the stand-in keeps the driver's rules, and counts IPC handles" {
	gives 0 '^gpu_ipc_opens 3$' "$keel_sim" --gpus 1 -- sh -c '"$1" && "$2" ctl counters' sh \
		"$rules" "$keel_sim"
}

@test "a refused IPC handle does not open" {
	gives 1 '^line [0-9]+: 205, not 0$' "$keel_sim" --gpus 1 --fault 'gpu-refuse ipc-open' -- "$rules"
}

@test "CUDA_VISIBLE_DEVICES chooses the GPUs" {
	CUDA_VISIBLE_DEVICES=2,0 gives 0 '^node0/gpu2/gpu_ipc_opens 3$' "$keel_sim" --gpus 3 -- \
		sh -c '"$1" && "$2" ctl counters' sh "$rules" "$keel_sim"
	CUDA_VISIBLE_DEVICES='' gives 1 '^line [0-9]+: 100, not 0$' "$keel_sim" --gpus 1 -- "$rules"
}

@test "without GPUs the search for libraries is left alone" {
	LD_LIBRARY_PATH=/opt/driver gives 0 '^/opt/driver$' "$keel_sim" -- printenv LD_LIBRARY_PATH
	LD_LIBRARY_PATH=/opt/driver gives 0 '^/.*:/opt/driver$' "$keel_sim" --gpus 1 -- \
		printenv LD_LIBRARY_PATH
}

@test "GPUs take turns to sit beside the adapters" {
	printf '%b' "${host}numa 0\nnuma 1\nadapter mlx5_0\nadapter mlx5_1 numa=1 pci=80:01.0/81:00.0" >test.topo
	gives 0 '^0x10de -1 1 $' "$keel_sim" --topology test.topo --gpus 2 -- sh -c \
		'cd /; for f in e0:10.0/vendor e0:10.0/numa_node 81:11.0/numa_node; do
			cat /sys/bus/pci/devices/0000:$f; done | tr "\n" " "'
}

@test "a gpu line gives the place, and --gpus leaves its host alone" {
	printf '%b' "${host}GPU 0 pci=15:01.0/16:00.0/1A:00.0\nadapter mlx5_0" >test.topo
	gives 0 'pci0000:15/0000:15:01.0/0000:16:00.0/0000:1a:00.0$' "$keel_sim" --topology test.topo -- \
		readlink /sys/bus/pci/devices/0000:1a:00.0
	gives 0 '^1$' "$keel_sim" --topology test.topo --gpus 4 -- \
		sh -c '"$1" ctl counters | grep -c /gpu_inits' sh "$keel_sim"
}

@test "refuses wrong gpu lines" {
	refuses '2: a GPU needs a host' 'keel-sim-topology 1\ngpu\n'
	refuses "3: this is GPU 0, not '1'" "${host}gpu 1\n"
	refuses '4: GPU 0 has the same PCI address' "${host}gpu pci=17:00.0\ngpu pci=16:00.0/17:00.0\n"
	refuses "3: there is no line 'numa 1'" "${host}gpu numa=1\n"
	refuses '11: more than 8 GPUs' "${host}$(printf 'gpu\\n%.0s' {1..9})"
}

@test "refuses wrong options and controls" {
	gives 125 'from 0 to 8' "$keel_sim" --gpus 9 -- true
	gives 125 'add --gpus' "$keel_sim" --peer-memory -- true
	gives 125 'there is no GPU' "$keel_sim" --fault 'gpu-refuse dma-buf' -- true
	gives 125 "'ipc' is not one of" "$keel_sim" --gpus 1 --fault 'gpu-refuse ipc' -- true
}
