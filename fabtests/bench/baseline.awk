# SPDX-License-Identifier: BSD-2-Clause
#
# Reads instructions.csv and then the baseline, and fails if a count has risen by more than 5%.
# Variable: skipped, the rows that cannot be counted here, with a space on each side of each.

function fail(text) {
	print "FAIL  " text
	failures++
}

BEGIN {
	FS = ","
}

{
	sub(/\r$/, "")
}

NR == 1 {
	split($0, names)
}

NR == FNR && NR > 1 {
	unlisted[$2] = 1
	for (i = 3; i in names; i++)
		count[$2, names[i]] = $i + 0
}

NR == FNR || FNR == 1 || !NF || $1 == "build" {
	next
}

$1 != "count" || NF != 4 || $4 !~ /^[0-9]+(\.[0-9]+)?$/ {
	fail("line " FNR " of the baseline is not 'count ROW FIGURE VALUE'")
	next
}

index(skipped, " " $2 " ") {
	print "skip  " $2 " " $3
	skips++
	next
}

!(($2, $3) in count) {
	fail($2 " " $3 " is in the baseline, but is not counted")
	next
}

{
	delete unlisted[$2]
	text = sprintf("%-21s %-14s %7.1f, baseline %7.1f", $2, $3, count[$2, $3], $4)
	if (count[$2, $3] > 1.05 * $4) {
		fail(text)
	} else {
		print "ok    " text (count[$2, $3] < 0.95 * $4 ? "; --rewrite would keep this gain" : "")
		passes++
	}
}

END {
	for (row in unlisted)
		fail(row " is not in the baseline")
	printf "%d passed, %d failed, %d skipped\n", passes, failures, skips
	exit failures > 0
}
