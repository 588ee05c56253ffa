#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
#
# Topology files as people type them are read like clean ones, or refused with line and cause.

# shellcheck source=sim/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"

header='keel-sim-topology 1\n'
adapter="${header}host one\nadapter mlx5_0\n"
clean="${header}host one\nadapter card model=mlx4 max_msg_sz=65536\nport 1 lid=10 mtu=2048\n"

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

# describes PATTERN TEXT: ibv_devinfo's view of the first host, on one line, matches.
describes() {
	needs ibv_devinfo
	printf '%b' "$2" >test.topo
	gives 0 "$1" "$keel_sim" --topology test.topo -- sh -c 'ibv_devinfo -v | tr -s " \t\n" " "'
}

# accepts TEXT: as the same topology as $clean.
accepts() {
	describes \
		'hca_id: card .*part_id: 4099 .*active_mtu: 2048 .*port_lid: 10 .*max_msg_sz: 0x10000 ' "$1"
}

# refuses PATTERN TEXT
refuses() {
	printf '%b' "$2" >test.topo
	gives 125 "test.topo:$1" "$keel_sim" --topology test.topo -- true
}

@test "accepts a clean file" {
	accepts "$clean"
}

@test "accepts CRLF and a byte order mark" {
	accepts "\xef\xbb\xbf${clean//\\n/\\r\\n}"
}

@test "accepts CR alone" {
	accepts "${clean//\\n/\\r}"
}

@test "accepts no last newline" {
	accepts "${clean%\\n}"
}

@test "accepts comments and blank lines" {
	accepts "# caf\xe9\n\n${clean//\\n/ # note\\n \\t\\n}"
}

@test "accepts spaces around =" {
	accepts "${clean//=/ = }"
}

@test "accepts no-break spaces" {
	accepts "${clean// /\\xc2\\xa0}"
}

@test "accepts capitals and dashes" {
	accepts \
		'KEEL-SIM-TOPOLOGY 1\nHost one\nAdapter card Model=MLX4 Max-Msg-Sz=64K\nPORT LID=0x0A MTU=2k\n'
}

@test "accepts units after a space" {
	accepts "${clean/65536/64 KiB}"
}

@test "accepts padding zeroes and quotes" {
	accepts "${clean/=10/=\"010\"}"
}

@test "adapters are listed in order" {
	describes \
		'hca_id: z .*hca_id: mlx5_0 .*hca_id: a .*port: 1 state: PORT_DOWN.*port: 2 state: PORT_ACTIVE' \
		"${header}host one\nadapter z model=mlx5\nadapter mlx5_0\nadapter a model=mlx4\nport state=down\nport\n"
}

@test "rate and firmware" {
	describes 'fw_ver: 20.1.2000 .*active_width: 1X .*active_speed: 25' \
		"${header}host one\nadapter mlx5_0 firmware=20.1.2000\nport rate=25 Gb/s\n"
}

@test "refuses an empty file" {
	refuses '1: .*starts with the line' ''
}

@test "refuses a file without the header" {
	refuses '1: .*starts with the line' 'host one\n'
}

@test "refuses another version" {
	refuses "1: .*version 1 .*not '2'" 'keel-sim-topology 2\n'
}

@test "refuses UTF-16" {
	refuses '1: .*save the file as UTF-8' '\xff\xfek\0e\0'
}

@test "refuses a file without hosts" {
	refuses ' there is no host' "$header"
}

@test "refuses an unknown keyword" {
	refuses "2: .*not 'hots'" "${header}hots one\n"
}

@test "refuses an adapter before any host" {
	refuses '2: .*needs a host line' "${header}adapter mlx5_0\n"
}

@test "refuses a host name that is a number" {
	refuses "2: the name '7' must start with a letter" "${header}host 7\n"
}

@test "refuses a host name twice" {
	refuses "3: .*already a host 'ONE'" "${header}host one\nhost ONE\n"
}

@test "refuses an adapter of no model" {
	refuses '3: .*needs model=' "${header}host one\nadapter card\n"
}

@test "refuses an unknown setting" {
	refuses "3: .*no setting 'max_cq'; .*max_cqe" "${header}host one\nadapter mlx5_0 max_cq=5\n"
}

@test "refuses a comma in a number" {
	refuses "3: max_cqe is '1,000'" "${header}host one\nadapter mlx5_0 max_cqe=1,000\n"
}

@test "refuses a point in a number" {
	refuses "3: max_cqe is '1.000'" "${header}host one\nadapter mlx5_0 max_cqe=1.000\n"
}

@test "refuses an impossible MTU" {
	refuses "4: mtu is '1500'.*1024, 2048" "${adapter}port mtu=1500\n"
}

@test "refuses a setting twice" {
	refuses '4: mtu is set twice' "${adapter}port mtu=256 mtu=512\n"
}

@test "refuses a setting without a value" {
	refuses "4: 'lid=' has no value" "${adapter}port lid= mtu=512\n"
}

@test "refuses a setting without =" {
	refuses "4: unexpected 'lid'" "${adapter}port 1 lid 5\n"
}

@test "refuses an unknown fabric" {
	refuses "4: there is no line 'fabric x'" "${adapter}port fabric=x\n"
}

@test "refuses a port out of order" {
	refuses '4: this is port 1' "${adapter}port 2\n"
}

@test "refuses a LID on RoCE" {
	refuses '4: a RoCE port has no LID' "${adapter}port link_layer=roce lid=1\n"
}

@test "refuses a LID twice" {
	refuses '5: the port on line 4 has the same LID' "${adapter}port lid=3\nport lid=3\n"
}

@test "refuses a bad address" {
	refuses "5: '192.0.2' is not an IPv4" "${adapter}port link_layer=roce\ngid 192.0.2\n"
}

@test "refuses a third port" {
	refuses '6: more than 2 ports' "${adapter}port\nport\nport\n"
}

@test "refuses a long line" {
	refuses '2: the line is longer than 1024' "${header}host $(printf '%01100d' 0)\n"
}

@test "refuses too many hosts" {
	refuses '1026: more than 1024 hosts' "$header$(seq -f 'host n%g' 1025)"
}

@test "refuses a missing file" {
	gives 125 'cannot open' "$keel_sim" --topology absent true
}

@test "refuses a directory" {
	gives 125 'cannot read' "$keel_sim" --topology . true
}

# shellcheck disable=SC2016 # The inner shell expands them.
@test "shows NUMA nodes in sysfs" {
	printf '%b' "${header}host one\nnuma 0 cpus=\"0-3, 8\"\nNUMA distances=32,10\nadapter mlx5_0 numa=1\n" >test.topo
	gives 0 '^0-1 0-3,8 10 20 32 10 1$' "$keel_sim" --topology test.topo -- sh -c \
		'n=/sys/devices/system/node; cat $n/online $n/node0/cpulist $n/node0/distance \
			$n/node1/distance /sys/class/infiniband/mlx5_0/device/numa_node | xargs'
}

@test "refuses wrong NUMA nodes" {
	refuses "3: there is no line 'numa 1' above" "${header}host one\nadapter mlx5_0 numa=1\n"
	refuses '3: this is NUMA node 0' "${header}host one\nnuma 1\n"
	refuses '3: cpus must be a list' "${header}host one\nnuma cpus=3-1\n"
	refuses '3: distances must be' "${header}host one\nnuma distances=10,far\n"
}

@test "shows PCI paths in sysfs, and gives a card's functions one system image GUID" {
	printf '%b' "${header}host one\nadapter mlx5_0 pci=15:01.0/0000:1A:00.0\nadapter mlx5_1 pci=15:01.0/1a:00.1\nadapter mlx5_2\n" >test.topo
	gives 0 '/sys/devices/pci0000:15/0000:15:01.0/0000:1a:00.1$' "$keel_sim" --topology test.topo -- \
		sh -c "realpath \$KEEL_SIM_ROOT/hosts/0/sys/class/infiniband/mlx5_1/device"
	gives 0 '^2 1$' "$keel_sim" --topology test.topo -- \
		sh -c "ibv_devinfo | grep sys_image_guid | uniq -c | awk '{print \$1}' | xargs"
}

@test "refuses wrong PCI paths" {
	refuses "3: '17:00' is not a PCI address" "${header}host one\nadapter mlx5_0 pci=15:01.0/17:00\n"
	refuses "3: '17:00.8' is not a PCI address" "${header}host one\nadapter mlx5_0 pci=17:00.8\n"
	refuses '4: mlx5_0 has the same PCI path' "${header}host one\nadapter mlx5_0\nadapter mlx5_1 pci=e0:00.0\n"
}

@test "takes a long partition table" {
	describes 'pkey_tbl_len: 128 ' "${adapter}port pkey_table=128\n"
	refuses '4: more than 1 partition keys' "${adapter}port pkey_table=1 pkeys=0xffff,0x8001\n"
}

@test "refuses wrong times and bonds" {
	refuses "2: latency is '1'; it must be a time" "${header}fabric main latency=1\n"
	refuses '4: a bond needs an mlx5 adapter and link_layer=roce' "${adapter}port bond=2\n"
	refuses '5: a bond is the only port' "${adapter}port link_layer=roce bond=2\nport\n"
	refuses '5: a bond is the only port' "${adapter}port\nport link_layer=roce bond=2\n"
}

@test "ships a bond and a ConnectX-3 cluster" {
	gives 0 '^100 Gb/sec 200000 ens1f0 ens1f1$' "$keel_sim" --topology "$topologies/roce-bond.topo" \
		sh -c 'cat /sys/class/infiniband/mlx5_bond_0/ports/1/rate /sys/class/net/bond0/speed \
			/sys/class/net/bond0/bonding/slaves | xargs'
	gives 0 '^56 Gb/sec$' "$keel_sim" --topology "$topologies/connectx-3.topo" \
		cat /sys/class/infiniband/mlx4_0/ports/1/rate
}
