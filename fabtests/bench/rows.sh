# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# The rows of instruction counts. The caller sets pattern and libraries.

# shellcheck source=fabtests/bench/stacks.sh
source "$(dirname "${BASH_SOURCE[0]}")/stacks.sh"

time_limit=$((300 * ${KEEL_TIME_SCALE:-1}))
counts=$results_dir/instructions.csv
rows=0 failures=0 skipped_rows=()
keel_settings=(FI_PROVIDER_PATH="$provider_dir" FI_PROVIDER=keel FI_KEEL_STATS=1 FI_KEEL_SHM=0)

# name_dumps OUTPUT: also drops the calls that were still running at each dump, such as main(),
# whose cost callgrind_annotate would take for their caller's own.
name_dumps() {
	local number=0 name

	for name in window single empty control; do
		sed '/^calls=0 /,+1d' "$1.part.$((++number))" >"$1.$name" || return
	done
	rm "$1".part*
}

# run_counted OUTPUT DEVICE PROGRAM ARGUMENT...: with the variables in settings. Only the
# functions that counted names, if it is set.
run_counted() {
	local delay=0 adapters=(--device "$2")

	# Under valgrind a poll is so slow that it could see the end of a read that it has just posted.
	[[ $1 != *-1m ]] || delay=1ms
	[[ $1 != *-adapters ]] || adapters=(--topology "$bench_dir/adapters.topo")
	[[ $1 != *-hmem ]] || adapters+=(--gpus 1)
	rm -f "$1".*
	# keel-sim adds its CUDA driver to the search path, so that path is set outside it.
	run_limited "$time_limit" "${libraries[@]}" "$keel_sim" "${adapters[@]}" --send-delay "$delay" \
		-- env "${settings[@]}" \
		GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=$((1 << 30)) \
		valgrind --quiet --tool=callgrind --fair-sched=yes --callgrind-out-file="$1.part" \
		--collect-atstart=no "--toggle-collect=${counted:-measured_*}" \
		--collect-bus=yes --collect-systime=yes --compress-strings=no --compress-pos=no \
		"$programs/instructions-$3" "${@:4}" >"$1.log" 2>&1 &&
		name_dumps "$1"
}

# row NAME DESCRIPTION PATHS PROGRAM ARGUMENT...: NAME starts with the device. PATHS are keel's.
row() {
	local output=$results_dir/$1 figures

	[[ $1 =~ ${pattern-} ]] || return 0
	((++rows))
	if run_counted "$output" "${1%%-*}" "${@:4}" &&
		{ [[ ! $3 ]] || expect_paths "$output.log" 1 "$3"; } &&
		figures=$(report instructions_row "$output".{window,single,empty,control}); then
		echo "1,$1,$figures,\"$2\"" >>"$counts"
	elif grep -q 'there is no userfaultfd' "$output.log" && grep -q 'no cache' "$output.log"; then
		say "$1 is skipped: without userfaultfd no buffer is cached"
		skipped_rows+=("$1")
	else
		say "$1 failed; see $output.log"
		((++failures))
	fi
}

# keel_row NAME DESCRIPTION PATHS CALL [OPTION...]: with the variable in setting, if any.
keel_row() {
	local settings=("${keel_settings[@]}" ${setting:+"$setting"})

	row "$1" "keel, $2" "$3" fabric "${@:5}" keel "$4"
}

# ucx_row NAME REMARK TRANSPORTS [OPTION...]: with the call in call, or inject. UCX caches no
# registration unless valgrind notices the code that its hooks patch. Callgrind takes each byte of a
# `rep movsb` for an instruction, so all stacks copy without it.
ucx_row() {
	local settings=(VALGRIND_OPTS=--smc-check=all UCX_BUILTIN_MEMCPY_MIN=inf)

	row "$1" "${ucx_version-} \`$3\`${2:+, $2}" '' ucx "${@:4}" "$3" "${call:-inject}"
}

# rxm_row NAME
rxm_row() {
	local settings=('FI_PROVIDER=verbs,ofi_rxm')

	row "$1" "\`verbs;ofi_rxm\` of ${fabric_version-}" '' fabric 'verbs;ofi_rxm' inject
}

start_counts() {
	mkdir -p "$results_dir"
	printf %s format,row,send,post_receive,receive_completion,sender_reaping,total,one_in_flight, \
		$'empty_poll,messages,locks,atomics,allocations,system_calls,stack\n' >"$counts"
}

# shellcheck disable=SC2016 # The backquotes are Markdown's.
count_rows() {
	local setting='' call=''

	start_counts
	keel_row mlx5-keel '`fi_tinject`' mlx5 inject
	keel_row mlx5-keel-injectdata '`fi_tinjectdata`, directed' mlx5 injectdata
	keel_row mlx5-keel-senddata '`fi_tsenddata`, delivery-complete' mlx5 senddata
	keel_row mlx5-keel-adapters 'on the second of two adapters' mlx5 inject --second-adapter
	keel_row mlx5-keel-shared-cq 'two endpoints on each CQ' mlx5 shared-cq
	keel_row mlx5-keel-counter 'with a counter' mlx5 counter
	keel_row mlx5-keel-readfrom '`fi_cq_readfrom`' mlx5 readfrom
	keel_row mlx5-keel-thread-safe '`FI_THREAD_SAFE`' mlx5 thread-safe
	setting=FI_KEEL_DC=always keel_row mlx5-keel-dc 'over DC' mlx5 inject --dc
	keel_row mlx5-keel-hmem '`FI_HMEM`, host buffers' mlx5 hmem
	setting=FI_KEEL_DRIVER=verbs keel_row mlx5-keel-verbs 'verbs driver' verbs inject
	ucx_row mlx5-ucx '' rc_x
	rxm_row mlx5-rxm
	ucx_row mlx5-ucx-dc '' dc_x --dc
	keel_row mlx5-keel-both 'with a same-node peer too' 'mlx5 shm' inject \
		--neighbour keel --setting FI_KEEL_SHM=1
	ucx_row mlx5-ucx-both 'with a same-node peer too' rc_x --neighbour rc_x,sm
	keel_row mlx5-keel-4k '4 KiB' mlx5 inject --size 4096
	ucx_row mlx5-ucx-4k '4 KiB' rc_x --size 4096
	# The adapter's delay in this row would make keel wake its peer, more often on a slow run.
	setting=FI_KEEL_BACKGROUND_PROGRESS=0 keel_row mlx5-keel-1m '1 MiB' mlx5 inject --size 1048576
	ucx_row mlx5-ucx-1m '1 MiB' rc_x --size 1048576
	keel_row mlx5-keel-put '`fi_write`, delivery-complete' mlx5 put
	call='put' ucx_row mlx5-ucx-put '`ucp_put_nbx` and a flush' rc_x
	keel_row mlx5-keel-get '`fi_read`' mlx5 get
	call='get' ucx_row mlx5-ucx-get '`ucp_get_nbx`' rc_x
	setting=FI_KEEL_SHM=1 keel_row mlx5-keel-shm 'shared memory' shm inject
	ucx_row mlx5-ucx-shm '' sm
	keel_row mlx4-keel '`fi_tinject`' verbs inject
	ucx_row mlx4-ucx '' rc_v
	rxm_row mlx4-rxm
}
