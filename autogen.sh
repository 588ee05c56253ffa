#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause
set -eu
cd "$(dirname "$0")"

for tool in autoreconf automake libtoolize pkg-config; do
	command -v "$tool" >/dev/null && continue
	echo "autogen.sh: $tool is missing: install autoconf, automake, libtool, and" \
		"pkg-config (Debian) or pkgconf-pkg-config (RPM)" >&2
	exit 1
done
mkdir -p config
autoreconf --install
