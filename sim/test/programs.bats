#!/usr/bin/env bats
# SPDX-License-Identifier: BSD-2-Clause
#
# Programs that were written for real adapters, by others, run unchanged.

# shellcheck source=sim/test/helpers.bash
source "$BATS_TEST_DIRNAME/helpers.bash"

setup() {
	wrapper=()
	cd "$BATS_TEST_TMPDIR" || return
}

# runs CLUSTER PATTERN PROGRAM [ARGUMENT]...: between two hosts. The cluster is MODEL, MODEL-roce
# or one of the shipped topologies.
runs() {
	local cluster port_options=(-p -p)

	needs "$3"
	case $1 in
	*.topo) cluster=(--topology "$topologies/$1") ;;
	*-roce) cluster=(--device "${1%-roce}" --hosts 2 --link-layer roce) ;;
	*) cluster=(--device "$1" --hosts 2) ;;
	esac
	if [[ $3 == fi_pingpong ]]; then
		port_options=(-B -P)
		# rxm drops the completions that it has not polled when it sees its peer disconnect, and
		# then hangs. With 2 s between its looks at the connections, a run ends before the next.
		export FI_OFI_RXM_CM_PROGRESS_INTERVAL=2000000
	fi
	gives 0 "$2" "$keel_sim" "${cluster[@]}" -- "${wrapper[@]}" \
		"$BATS_TEST_DIRNAME/pair" "${port_options[@]}" "${@:3}"
	[[ $output != *'invalid data'* && $output != *keel-sim:* ]]
}

# runs_on_dc CLUSTER PATTERN PROGRAM [ARGUMENT]...: likewise, with at least 50 WQEs on DC.
runs_on_dc() {
	# shellcheck disable=SC2016 # The inner shell expands them.
	wrapper=(sh -c '"$@" && "$0" ctl counters' "$keel_sim")
	runs "$@"
	(($(sed -n 's/^dc_wqes //p' <<<"$output") >= 50))
}

@test "mlx5: ibv_rc_pingpong" {
	runs mlx5 '300 iters' ibv_rc_pingpong -c -n 300 -s 20000
}

@test "mlx5: ibv_rc_pingpong with events" {
	runs mlx5 '300 iters' ibv_rc_pingpong -e -n 300
}

@test "mlx5: ibv_srq_pingpong" {
	runs mlx5 '300 iters' ibv_srq_pingpong -c -n 300
}

@test "mlx5: ibv_ud_pingpong" {
	runs mlx5 '300 iters' ibv_ud_pingpong -c -n 300
}

@test "mlx5: ib_send_bw" {
	runs mlx5 '^ *65536 +300 ' ib_send_bw -F -n 300
}

@test "mlx5: ib_send_lat" {
	runs mlx5 '^ *2 +200 ' ib_send_lat -F -n 200
}

@test "mlx5: ib_write_bw" {
	runs mlx5 '^ *65536 +300 ' ib_write_bw -F -n 300
}

@test "mlx5: ib_write_lat" {
	runs mlx5 '^ *2 +200 ' ib_write_lat -F -n 200
}

@test "mlx5: ib_read_bw" {
	runs mlx5 '^ *65536 +300 ' ib_read_bw -F -n 300
}

@test "mlx5: ib_read_lat" {
	runs mlx5 '^ *2 +200 ' ib_read_lat -F -n 200
}

@test "mlx5: UCX latency over rc_v" {
	UCX_TLS=rc_v runs mlx5 '^Final: +300 ' ucx_perftest -t tag_lat -n 300 -w 10
}

@test "mlx5: UCX bandwidth over rc_v" {
	UCX_TLS=rc_v runs mlx5 '^Final: +50 ' ucx_perftest -t tag_bw -n 50 -w 2 -s 1000000
}

@test "mlx5: UCX latency over rc_x" {
	UCX_TLS=rc_x runs mlx5 '^Final: +300 ' ucx_perftest -t tag_lat -n 300 -w 10
}

@test "mlx5: UCX bandwidth over rc_x" {
	UCX_TLS=rc_x runs mlx5 '^Final: +50 ' ucx_perftest -t tag_bw -n 50 -w 2 -s 1000000
}

@test "mlx5: UCX latency over dc_x" {
	UCX_TLS=dc_x runs_on_dc mlx5 '^Final: +100 ' ucx_perftest -t tag_lat -n 100 -w 10
}

@test "mlx5-roce: UCX bandwidth over dc_x" {
	UCX_TLS=dc_x runs_on_dc mlx5-roce '^Final: +50 ' ucx_perftest -t tag_bw -n 50 -w 2 -s 1000000
}

@test "mlx5: conda-forge's UCX over dc_x" {
	local program=$cache_dir/conda/peers/bin/ucx_perftest

	[[ -x $program ]] || skip 'scripts/conda-prefix peers installs it'
	UCX_TLS=dc_x runs_on_dc mlx5 '^Final: +50 ' "$program" -t tag_bw -n 50 -w 2 -s 1000000
}

@test "mlx5: perftest over DC" {
	runs_on_dc mlx5 '^ *65536 +100 ' ib_send_bw -F -n 100 -c DC
	runs_on_dc mlx5 '^ *2 +100 ' ib_read_lat -F -n 100 -c DC
	runs_on_dc mlx5-roce '^ *65536 +100 ' ib_write_bw -F -n 100 -c DC -x 3
}

@test "mlx5: fi_pingpong over verbs" {
	runs mlx5 '^1m +10 +=10 ' fi_pingpong -p 'verbs;ofi_rxm' -e rdm -c -I 10
}

@test "mlx5-roce: UCX over ud_x" {
	UCX_TLS=ud_x runs mlx5-roce '^Final: +30 ' ucx_perftest -t tag_lat -n 30 -w 1
}

@test "mlx5-roce: ibv_rc_pingpong" {
	runs mlx5-roce '300 iters' ibv_rc_pingpong -c -n 300 -g 1
}

@test "mlx5-roce: ibv_ud_pingpong" {
	runs mlx5-roce '300 iters' ibv_ud_pingpong -c -n 300 -g 1 -s 1024
}

@test "mlx4: ibv_rc_pingpong" {
	runs mlx4 '300 iters' ibv_rc_pingpong -c -n 300 -s 20000
}

@test "mlx4: ibv_rc_pingpong with events" {
	runs mlx4 '300 iters' ibv_rc_pingpong -e -n 300
}

@test "mlx4: ibv_srq_pingpong" {
	runs mlx4 '300 iters' ibv_srq_pingpong -c -n 300
}

@test "mlx4: ibv_ud_pingpong" {
	runs mlx4 '300 iters' ibv_ud_pingpong -c -n 300
}

@test "mlx4: ib_send_bw" {
	runs mlx4 '^ *65536 +300 ' ib_send_bw -F -n 300
}

@test "mlx4: ib_send_lat" {
	runs mlx4 '^ *2 +200 ' ib_send_lat -F -n 200
}

@test "mlx4: ib_write_bw" {
	runs mlx4 '^ *65536 +300 ' ib_write_bw -F -n 300
}

@test "mlx4: ib_write_lat" {
	runs mlx4 '^ *2 +200 ' ib_write_lat -F -n 200
}

@test "mlx4: ib_read_bw" {
	runs mlx4 '^ *65536 +300 ' ib_read_bw -F -n 300
}

@test "mlx4: ib_read_lat" {
	runs mlx4 '^ *2 +200 ' ib_read_lat -F -n 200
}

@test "mlx4: UCX latency over rc_v" {
	UCX_TLS=rc_v runs mlx4 '^Final: +300 ' ucx_perftest -t tag_lat -n 300 -w 10
}

@test "mlx4: UCX bandwidth over rc_v" {
	UCX_TLS=rc_v runs mlx4 '^Final: +50 ' ucx_perftest -t tag_bw -n 50 -w 2 -s 1000000
}

@test "mlx4: fi_pingpong over verbs" {
	runs mlx4 '^1m +10 +=10 ' fi_pingpong -p 'verbs;ofi_rxm' -e rdm -c -I 10
}

@test "mlx4-roce: ibv_rc_pingpong" {
	runs mlx4-roce '300 iters' ibv_rc_pingpong -c -n 300 -g 1
}

@test "mlx4-roce: ibv_ud_pingpong" {
	runs mlx4-roce '300 iters' ibv_ud_pingpong -c -n 300 -g 1 -s 1024
}

@test "mixed.topo: ibv_rc_pingpong" {
	runs mixed.topo '300 iters' ibv_rc_pingpong -c -n 300
}

@test "mixed.topo: ibv_ud_pingpong" {
	runs mixed.topo '300 iters' ibv_ud_pingpong -c -n 300
}

@test "roce.topo: ibv_rc_pingpong" {
	runs roce.topo '300 iters' ibv_rc_pingpong -c -n 300 -g 1
}

@test "roce.topo: fi_pingpong over verbs" {
	runs roce.topo '^1m +10 +=10 ' fi_pingpong -p 'verbs;ofi_rxm' -e rdm -c -I 10
}
