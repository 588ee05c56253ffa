# SPDX-License-Identifier: BSD-2-Clause
#
# Prints the verdicts that table.awk has written.

BEGIN {
	FS = "\",?\"?"
	add_row("Measure|keel|Target|Result")
}

FNR > 1 {
	add_row($2 "|" $3 "|" $4 "|" ($5 == "met" ? $5 : "**" $5 "**"))
}

END {
	print_table("Targets:")
}
