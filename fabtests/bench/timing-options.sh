# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034 # The variables are for compare-timing.
#
# The options of compare-timing.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"

# The first sizes that are too large for: the shortest path, one cache line, an inline WQE, an
# inject, one packet, an eager message, and one same-node move.
past_switches=(17 49 189 4097 8193 65537 2097153)
largest_size=$((64 << 20))
most_rounds=1000

# split_list TEXT: sets items, in lower case and without spaces.
split_list() {
	local text=${1//[[:space:]]/}

	IFS=, read -ra items <<<"${text,,}"
	((${#items[@]})) || usage_error "a list is empty"
}

parse_sizes() {
	local item items bytes

	sizes=()
	split_list "$1"
	for item in "${items[@]}"; do
		[[ $item =~ ^0*([0-9]{1,9})(|b|([km])(|b|i|ib))$ ]] ||
			usage_error "'$item' is not a size from 1 B to 64 MiB, such as 8, 64k or 1MiB"
		bytes=$((10#${BASH_REMATCH[1]}))
		[[ ${BASH_REMATCH[3]} != k ]] || bytes=$((bytes << 10))
		[[ ${BASH_REMATCH[3]} != m ]] || bytes=$((bytes << 20))
		((bytes >= 1 && bytes <= largest_size)) || usage_error "'$item' is not from 1 B to 64 MiB"
		sizes+=("$bytes")
	done
	mpi_sizes=("${sizes[@]}")
}

parse_measures() {
	local item items

	split_list "$1"
	for item in "${items[@]}"; do
		[[ $item =~ ^(latency|bandwidth|rate|queues|mpi|background)$ ]] ||
			usage_error "'$item' is not one of latency, bandwidth, rate, queues, mpi and background"
	done
	measures=${items[*]}
}

# A name must not pass for an option of ssh, or mean anything to a shell.
parse_hosts() {
	local host

	for host; do
		[[ ${#host} -le 255 && $host =~ ^([[:alnum:]_][[:alnum:]_.-]*@)?[[:alnum:]_:][[:alnum:]_.:-]*$ ]] ||
			usage_error "${host@Q} is not a host's name or address, with an optional USER@"
	done
	[[ ${1,,} != "${2,,}" ]] || usage_error "both hosts are $1; on one node, leave the hosts out"
	hosts=("$@")
	read -ra remote <<<"${KEEL_BENCH_REMOTE:-ssh -o BatchMode=yes -o ConnectTimeout=20}"
	have "${remote[0]-}" ||
		die "there is no '${remote[0]-}'; KEEL_BENCH_REMOTE names the command that reaches a host"
}

# wants MEASURE...: any of them.
wants() {
	local measure

	for measure; do
		[[ " $measures " != *" $measure "* ]] || return 0
	done
	return 1
}

# Sets rounds, measures, sizes, mpi_sizes, hosts and remote.
parse_timing_options() {
	local power

	rounds='' measures='' hosts=() sizes=("${past_switches[@]}") mpi_sizes=(8 4097 8193 65537 196608)
	for power in {0..24}; do
		sizes+=($((1 << power)))
		((power < 10)) || mpi_sizes+=($((1 << power)))
	done
	while (($#)); do
		case $1 in
		--measures=* | --sizes=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
		--measures | --sizes)
			(($# >= 2)) || usage_error "$1 needs a list"
			"parse_${1#--}" "$2"
			shift 2
			;;
		--hosts)
			(($# >= 3)) || usage_error "two hosts are needed"
			parse_hosts "$2" "$3"
			shift 3
			;;
		-*) usage_error "unknown option '$1'" ;;
		*)
			[[ ! $rounds ]] || usage_error "too many arguments"
			if [[ ! $1 =~ ^[1-9][0-9]{0,3}$ ]] || (($1 > most_rounds)); then
				usage_error "ROUNDS must be a whole number from 1 to $most_rounds, not '$1'"
			fi
			rounds=$1
			shift
			;;
		esac
	done
	rounds=${rounds:-11}
	mapfile -t sizes < <(printf '%s\n' "${sizes[@]}" | sort -nu)
	mapfile -t mpi_sizes < <(printf '%s\n' "${mpi_sizes[@]}" | sort -nu)
	if [[ ! $measures ]]; then
		measures='latency bandwidth rate queues'
		((${#hosts[@]})) || measures+=' mpi'
	fi
	((${#hosts[@]} == 0)) || ! wants mpi background ||
		usage_error "mpi and background are measured only on one node"
}
