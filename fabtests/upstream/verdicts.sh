# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# One line for each case of another project's suite, and the tally that scripts/test reads.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"

passed=0 failed=0 skipped=0

# The status of timeout when the limit has passed.
timeout_status=124

# pass_case CASE [REMARK]
pass_case() {
	echo "PASS  $1${2:+  ($2)}"
	((++passed))
}

# skip_case CASE REASON
skip_case() {
	echo "SKIP  $1  ($2)"
	((++skipped))
}

# fail_case CASE REASON LOG...
fail_case() {
	echo "FAIL  $1  ($2)"
	tail -q -n 30 "${@:3}" | sed 's/^/      | /'
	((++failed))
}

describe_status() {
	if (($1 == timeout_status)); then
		echo "stopped at its time limit"
	else
		echo "status $1"
	fi
}

finish_cases() {
	echo "$passed passed, $failed failed, $skipped skipped"
	((failed == 0 && passed > 0))
}
