# SPDX-License-Identifier: BSD-2-Clause
#
# Summarises the samples of compare-timing. Variable: rounds.

# A round is steady if a bare cache line took about as long all through it: only then did the
# stacks run on equally distant cores.
function is_steady(measure, round) {
	return slowest_line[measure, round] <= 1.5 * fastest_line[measure, round]
}

function note_cache_line(key, nanoseconds) {
	if (!(key in fastest_line) || nanoseconds < fastest_line[key])
		fastest_line[key] = nanoseconds
	if (nanoseconds > slowest_line[key])
		slowest_line[key] = nanoseconds
}

# Keeps sorted[1..count] in order.
function insert(sorted, count, value,    i) {
	for (i = count; i > 0 && sorted[i] > value; i--)
		sorted[i + 1] = sorted[i]
	sorted[i + 1] = value
}

# The median and the range of a series, over the steady rounds.
function summary(measure, series, format,    sorted, count, round, median) {
	for (round = 1; round <= rounds; round++) {
		if (is_steady(measure, round))
			insert(sorted, count++, value[measure, round, series])
	}
	if (!count)
		return "-"
	median = (sorted[int((count + 1) / 2)] + sorted[int(count / 2) + 1]) / 2
	return sprintf(format " (" format "-" format ")", median, sorted[1], sorted[count])
}

function print_row(measure,    round, steady, format) {
	for (round = 1; round <= rounds; round++) {
		steady += is_steady(measure, round)
		value[measure, round, "line"] = fastest_line[measure, round]
		value[measure, round, "/shm"] = value[measure, round, "keel"] / value[measure, round, "shm"]
		value[measure, round, "/UCX"] = value[measure, round, "keel"] / value[measure, round, "UCX"]
	}
	format = measure ~ /^rate/ ? "%.1f" : "%.0f"
	printf row_format, measure, summary(measure, "keel", format), summary(measure, "shm", format),
		summary(measure, "UCX", format), summary(measure, "/shm", "%.2f"),
		summary(measure, "/UCX", "%.2f"), summary(measure, "line", "%.0f"), steady "/" rounds
}

NR > 1 {
	measure = $1 " " $2 " B"
	if (!seen[measure]++)
		measures[++measure_count] = measure
	value[measure, $3, $4] = $5 + 0
	note_cache_line(measure SUBSEP $3, $6 + 0)
	note_cache_line(measure SUBSEP $3, $7 + 0)
}

END {
	row_format = "%-18s %-23s %-23s %-23s %-17s %-17s %-14s %s\n"
	printf row_format, "Median (range)", "keel", "shm", "UCX", "keel / shm", "keel / UCX",
		"Cache line", "Steady"
	for (i = 1; i <= measure_count; i++)
		print_row(measures[i])
}
