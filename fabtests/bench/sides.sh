# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# Starts the two processes of a stack and talks to them; timing.c describes the lines.

# shellcheck source=fabtests/bench/stacks.sh
source "$(dirname "${BASH_SOURCE[0]}")/stacks.sh"

# For the caller to set, with work_dir and libraries. Without hosts, the sides run on this node.
logs='' keel_paths='' ucx_transports='' hosts=() remote=() mpi_launcher=() mpi_libraries=()

declare -A to_side=() from_side=() processes=()

# choose_stack STACK: sets settings, command and, for MPI, mpi_options.
choose_stack() {
	settings=()
	[[ $1 != *keel ]] || settings=(FI_PROVIDER_PATH="$provider_dir" FI_PROVIDER=keel FI_KEEL_STATS=1)
	command=("$programs/timing-mpi" "$1")
	case $1 in
	keel) command=("$programs/timing-fabric" keel) ;;
	off-keel) settings+=(FI_KEEL_BACKGROUND_PROGRESS=0) command=("$programs/timing-fabric" keel) ;;
	shm) settings=(FI_PROVIDER=shm) command=("$programs/timing-fabric" shm) ;;
	rxm) settings=('FI_PROVIDER=verbs,ofi_rxm') command=("$programs/timing-fabric" 'verbs;ofi_rxm') ;;
	UCX) command=("$programs/timing-ucx" "$ucx_transports") ;;
	mpi-keel) mpi_options=(--mca pml cm --mca mtl ofi --mca btl self) ;;
	mpi-ob1) mpi_options=(--mca pml ob1 --mca btl 'self,vader') ;;
	mpi-UCX)
		settings=('UCX_TLS=self,sm')
		mpi_options=(--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self)
		;;
	esac
}

# on_host HOST COMMAND...: as ssh does, the remote command hands one string to a shell.
on_host() {
	local words=("${@:2}")

	exec "${remote[@]}" "$1" "${words[*]@Q}"
}

# run_side STACK INDEX
run_side() {
	local name forwarded=()

	((${#hosts[@]})) ||
		exec "${libraries[@]}" "${settings[@]}" "${command[@]}" side "$2" "$work_dir/$1.shared"
	for name in $(compgen -e | grep -E '^(FI|UCX)_'); do
		forwarded+=("$name=${!name}")
	done
	on_host "${hosts[$2]}" "${libraries[@]}" "${forwarded[@]}" "${settings[@]}" "${command[@]}" \
		side "$2"
}

# run_job STACK: mpirun passes input to one rank only, so each opens its own pipes.
run_job() {
	# shellcheck disable=SC2016 # For the ranks' shell.
	local rank='exec "$@" side $OMPI_COMM_WORLD_RANK "$0.shared" \
		<"$0.to$OMPI_COMM_WORLD_RANK" >"$0.from$OMPI_COMM_WORLD_RANK"'

	exec "${mpi_launcher[@]}" "${mpi_options[@]}" -n 2 "${mpi_libraries[@]}" "${settings[@]}" \
		sh -c "$rank" "$work_dir/$1" "${command[@]}"
}

# fail STACK TEXT
fail() {
	tail -n 5 "$logs-$1.log" | cut -c -300 | cat -v >&2
	die "$1 $2; see $logs-$1.log"
}

# hear STACK INDEX PATTERN: sets reply to the rest of the side's next line. Other lines, such as a
# login's greeting, go to the log.
hear() {
	local part line='' process deadline=$((SECONDS + 90 * ${KEEL_TIME_SCALE:-1}))

	while ((SECONDS < deadline)); do
		if IFS='' read -r -t 1 -u "${from_side[$1$2]}" part; then
			line+=${part%$'\r'}
			if [[ $line =~ ^bench\ ($3)$ ]]; then
				reply=${line#bench * }
				return
			fi
			echo "$line" >>"$logs-$1.log"
			line=''
			continue
		fi
		line+=$part
		for process in ${processes[$1]}; do
			kill -0 "$process" 2>/dev/null || fail "$1" "has ended early"
		done
	done
	fail "$1" "does not answer"
}

# tell_both STACK LINE
tell_both() {
	echo "$2" >&"${to_side[${1}0]}"
	echo "$2" >&"${to_side[${1}1]}"
}

# start_sides STACK: the pipes are opened both ways, so that opening them never waits.
start_sides() {
	local index descriptor settings command mpi_options

	choose_stack "$1"
	rm -f "$work_dir/$1".*
	: >"$logs-$1.log"
	processes[$1]=''
	for index in 0 1; do
		mkfifo "$work_dir/$1".{to,from}"$index"
		exec {descriptor}<>"$work_dir/$1.to$index"
		to_side[$1$index]=$descriptor
		exec {descriptor}<>"$work_dir/$1.from$index"
		from_side[$1$index]=$descriptor
		[[ $1 != mpi-* ]] || continue
		run_side "$1" "$index" <"$work_dir/$1.to$index" >"$work_dir/$1.from$index" \
			2>>"$logs-$1.log" &
		processes[$1]+=" $!"
	done
	if [[ $1 == mpi-* ]]; then
		run_job "$1" </dev/null >>"$logs-$1.log" 2>&1 &
		processes[$1]=$!
	fi
}

# connect_sides STACK
connect_sides() {
	local index

	for index in 0 1; do
		hear "$1" "$index" 'address [0-9a-f]+'
		echo "$reply" >&"${to_side[$1$((1 - index))]}"
	done
	hear "$1" 0 ready
	hear "$1" 1 ready
}

# take_sample STACK MEASURE SIZE: sets reply to side 0's figures, once both have checked the data.
take_sample() {
	tell_both "$1" "$2 $3"
	hear "$1" 1 'sample .*'
	hear "$1" 0 'sample [0-9]+\.[0-9]+ [0-9]+ [0-9]+'
}

# finish_sides STACK: once it has been told to end.
finish_sides() {
	local process descriptor

	for process in ${processes[$1]}; do
		wait "$process" || fail "$1" "failed as it closed"
	done
	unset "processes[$1]"
	for descriptor in "${to_side[${1}0]}" "${to_side[${1}1]}" "${from_side[${1}0]}" \
		"${from_side[${1}1]}"; do
		exec {descriptor}>&-
	done
	[[ $1 != *keel ]] || expect_paths "$logs-$1.log" 2 "$keel_paths" ||
		die "$1 did not take the path that was to be measured; see $logs-$1.log"
}

# A signal can bring this here from within a read that has changed IFS.
kill_sides() {
	local IFS=' '

	# shellcheck disable=SC2086,SC2048 # Each element is a list of numbers.
	((${#processes[@]} == 0)) || kill ${processes[*]} 2>/dev/null || true
}
