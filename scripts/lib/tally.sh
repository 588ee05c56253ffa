# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
#
# Running checks under time limits, and adding up their results.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

log_dir=$build_dir/test-logs
total_passed=0 total_failed=0 total_skipped=0
failed_checks=()
# Of what is counted apart: the subjects in order, and "PASSED FAILED SKIPPED" for each.
apart_subjects=()
declare -A apart_tallies

# count_cases LOG STATUS: sets passed, failed and skipped. A check counts as one case, unless it
# prints a tally of its own, or TAP.
count_cases() {
	local tally

	passed=0 failed=0 skipped=0
	if tally=$(grep -xE '[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped' "$1" | tail -n 1); then
		read -r passed _ failed _ skipped _ <<<"$tally"
	elif head -n 1 "$1" | grep -qxE '1\.\.[0-9]+'; then
		read -r passed failed skipped < <(awk '
			/^ok .* # skip/ { skipped++; next }
			/^ok / { passed++ }
			NR == 1 { planned = substr($0, 4) }
			END { print passed + 0, planned - passed - skipped, skipped + 0 }' "$1")
	elif (($2 == 0)); then
		passed=1
	elif (($2 == skip_status)); then
		skipped=1
	fi
	# A tally does not excuse a bad exit status, and a check that ran nothing has not passed.
	if (($2 != 0 && $2 != skip_status || passed + skipped == 0)); then
		((failed)) || failed=1
	fi
}

add_to_tally() {
	local sums

	if [[ -z ${subject_apart-} ]]; then
		((total_passed += passed, total_failed += failed, total_skipped += skipped)) || true
		return
	fi
	[[ ${apart_tallies[$subject_apart]-} ]] || apart_subjects+=("$subject_apart")
	read -ra sums <<<"${apart_tallies[$subject_apart]-0 0 0}"
	apart_tallies[$subject_apart]="$((sums[0] + passed)) $((sums[1] + failed)) $((sums[2] + skipped))"
}

# report VERDICT NAME SECONDS REMARK
report() {
	printf '%-4s  %-28s %4d s%s\n' "$1" "$2" "$3" "${4:+  $4}"
}

# failed_cases LOG: their names, from the harness's lines, automake's or TAP.
failed_cases() {
	sed -nE 's/^FAIL +([^ ]+).*/\1/p; s/^(FAIL|ERROR): //p; s/^not ok [0-9]+ (- )?//p' "$1" |
		awk '!seen[$0]++ && ++count <= 5 { printf "%s%s", (count > 1 ? ", " : ""), $0 }
			END { if (count > 5) printf " and %d more", count - 5 }'
}

# show_failures LOG: leaves out the cases that did not fail, and stack frames without a name.
show_failures() {
	sed -E '/^(PASS|SKIP|ok)[ :]/d; /\(\+0x[0-9a-f]+\)\[0x|libc\.so.*\[0x/d; s/^/      | /' "$1" |
		tail -n 60
}

# check NAME SECONDS COMMAND...
check() {
	local name=$1 limit=$(($2 * ${KEEL_TIME_SCALE:-1})) log=$log_dir/$1.log start=$SECONDS
	local status=0 remark='' cases passed failed skipped

	mkdir -p "$log_dir"
	run_limited "$limit" "${@:3}" >"$log" 2>&1 || status=$?
	count_cases "$log" "$status"
	add_to_tally

	((passed + failed + skipped == 1)) || remark="($passed ok, $failed failed, $skipped skipped)"
	((SECONDS - start < limit)) || remark="stopped at its time limit"
	if ((failed)); then
		report FAIL "$name" $((SECONDS - start)) "$remark"
		show_failures "$log"
		cases=$(failed_cases "$log")
		failed_checks+=("$name${cases:+ ($cases)}")
	elif ((passed)); then
		report PASS "$name" $((SECONDS - start)) "$remark"
	else
		report SKIP "$name" $((SECONDS - start)) "$(tail -n 1 "$log")"
	fi
}

# check_apart SUBJECT NAME SECONDS COMMAND...: for a test of something that only serves to test or
# measure keel. It has its subject's tally, and no part in the closing line.
check_apart() {
	local subject_apart=$1

	check "${@:2}"
}

# Prints the tallies, with the closing line last; fails if any check did.
finish_tally() {
	local subject sums

	((${#failed_checks[@]} == 0)) || echo "Failed: ${failed_checks[*]}. The logs are in $log_dir."
	for subject in "${apart_subjects[@]}"; do
		read -ra sums <<<"${apart_tallies[$subject]}"
		echo "Counted apart, $subject: ${sums[0]} ok, ${sums[1]} failed, ${sums[2]} skipped"
	done
	echo "$total_passed passed, $total_failed failed, $total_skipped skipped"
	((${#failed_checks[@]} == 0))
}
