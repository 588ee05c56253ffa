# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034 # The variables are for the scripts that source this file.
#
# Places and messages that every script shares.

source_dir=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build_dir=$source_dir/build
# After ./configure in the source directory, automake allows no other tree.
[[ ! -e $source_dir/config.status ]] || build_dir=$source_dir
build_dir=$(realpath -m "${KEEL_BUILD_DIR:-$build_dir}")
cache_dir=$(realpath -m "${KEEL_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/keel}")
provider_dir=$build_dir/prov/keel/.libs
keel_sim=$build_dir/sim/keel-sim

# The exit status of a check that cannot run here, as in automake.
skip_status=77

say() {
	echo "${0##*/}: $*" >&2
}

die() {
	say "$@"
	exit 1
}

# bats has a skip of its own.
if ! declare -F skip >/dev/null; then
	skip() {
		say "$@"
		exit "$skip_status"
	}
fi

have() {
	command -v "$1" >/dev/null
}

# A script's help is the comment that follows its licence line.
print_help() {
	sed -n '3,/^[^#]/ s/^# \?//p' "$0"
}

usage_error() {
	say "$* (see --help)"
	exit 2
}

help_if_asked() {
	if [[ ${1-} == -h || ${1-} == --help ]]; then
		print_help
		exit 0
	fi
}

# Sets work_dir to a new directory that is removed when the script ends.
make_work_dir() {
	work_dir=$(mktemp -d)
	trap 'rm -rf "$work_dir"' EXIT
}

# Makes libfabric load the keel of this build, and no other provider.
select_keel() {
	[[ -e $provider_dir/libkeel-fi.so ]] || die "$provider_dir/libkeel-fi.so is not built"
	export FI_PROVIDER_PATH=$provider_dir FI_PROVIDER=keel
}

is_listening() {
	grep -qs "$(printf ':%04X 0*:0000 0A' "$1")" /proc/net/tcp /proc/net/tcp6
}

# Below the range from which Linux picks the ports of outgoing connections.
unused_port() {
	local port=$((20000 + RANDOM % 10000))

	while is_listening "$port"; do
		((port++))
	done
	echo "$port"
}

# wait_for_listener PID PORT: until the process listens on the TCP port, or has ended.
wait_for_listener() {
	while [[ -e /proc/$1 ]] && ! is_listening "$2"; do
		sleep 0.05
	done
}

# run_limited SECONDS COMMAND...: timeout makes a process group, so that it can end all of the
# command's processes. The terminal's signals do not reach that group: pass them on.
run_limited() {
	local status=0

	timeout --kill-after 10 "$@" </dev/null &
	trap 'kill $!; exit 130' INT TERM HUP
	wait $! || status=$?
	trap - INT TERM HUP
	return "$status"
}
