# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# Installing Debian's packages and building the tree.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# All that configure looks for, so that a tree is the same whichever script made it, and the
# interpreter of the benchmarks' reports.
build_packages=(
	autoconf automake gcc libc6-dev libtool make pkg-config
	ibverbs-providers libbsd-dev libfabric-dev libibverbs-dev libjansson-dev librdmacm-dev
	uthash-dev bats libcriterion-dev libopenmpi-dev libucx-dev procps python3 valgrind
)

# shellcheck disable=SC2034 # For the scripts that start the Soft-RoCE guest.
guest_packages=(busybox-static cpio iproute2 kmod qemu-system-x86 xz-utils)

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		sudo "$@"
	fi
}

is_installed() {
	[[ $(dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

# install_packages NAME...: needs no privilege if none is missing.
install_packages() {
	local package missing=()

	if ! have apt-get; then
		say "this is not Debian; going on as if these were installed: $*"
		return
	fi
	for package; do
		[[ " ${missing[*]} " == *" $package "* ]] || is_installed "$package" || missing+=("$package")
	done
	((${#missing[@]})) || return 0

	((EUID == 0)) || have sudo ||
		die "there is no sudo; as root, run: apt-get install ${missing[*]}"
	say "installing ${missing[*]}"
	as_root apt-get -qq update || say "some package lists are stale; trying with what there is"
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
	has_new_packages=yes
}

# quietly COMMAND...: shows the output only if the command fails.
quietly() {
	local output

	output=$("$@" 2>&1) && return
	echo "$output" >&2
	die "failed: $*"
}

# make would run automake again by itself, but not add the helper files that it newly needs.
is_generated() {
	[[ -e $source_dir/configure && -e $source_dir/Makefile.in ]] &&
		[[ ! $(find "$source_dir" -newer "$source_dir/Makefile.in" \
			\( -name configure.ac -o -name Makefile.am -o -name Makefile.include \)) ]]
}

# configure_tree DIRECTORY [OPTION...]: a tree that is already configured keeps its options.
configure_tree() {
	local directory=$1 extra_options
	shift

	is_generated || quietly "$source_dir/autogen.sh"
	[[ ! -e $directory/Makefile ]] || return 0
	read -ra extra_options <<<"${KEEL_CONFIGURE_OPTIONS-}"
	mkdir -p "$directory"
	quietly env -C "$directory" "$source_dir/configure" "${extra_options[@]}" "$@"
}

# build_tree DIRECTORY [CONFIGURE_OPTION...]
build_tree() {
	say "building in $1"
	configure_tree "$@"
	quietly make -C "$1" -j "$(nproc)"
}

# build_tests DIRECTORY: the programs that only make check builds.
build_tests() {
	quietly make -C "$1" -j "$(nproc)" check TESTS=
}

# The version that the tree was configured with.
keel_version() {
	sed -n 's/^VERSION = //p' "$build_dir/Makefile"
}

# set_up [PACKAGE...]: installs these and the build's own packages, and builds.
set_up() {
	install_packages "${build_packages[@]}" "$@"
	if [[ ${has_new_packages-} && -e $build_dir/config.status ]]; then
		quietly env -C "$build_dir" ./config.status --recheck
	fi
	build_tree "$build_dir"
}
