# SPDX-License-Identifier: BSD-2-Clause
#
# Prints the tables of compare-timing's samples, and judges those from one node. Variables: rounds;
# stacks, with keel first; place, for captions; summary, a CSV file for the medians and ranges.

function note_cache_line(key, nanoseconds) {
	if (!(key in fastest_line) || nanoseconds < fastest_line[key])
		fastest_line[key] = nanoseconds
	if (nanoseconds > slowest_line[key])
		slowest_line[key] = nanoseconds
}

# A round is steady for a comparison if a bare cache line took about as long all through it: only
# then were the samples taken on equally distant cores.
function comparison(measure, bytes, stack) {
	return measure ~ /^(empty|posted|unexpected)$/ ? "queues" SUBSEP stack : measure SUBSEP bytes
}

function is_steady(key, round) {
	return (key, round) in fastest_line && slowest_line[key, round] <= 1.5 * fastest_line[key, round]
}

# Keeps sorted[1..count] in order.
function insert(sorted, count, number,    i) {
	for (i = count; i > 0 && sorted[i] > number; i--)
		sorted[i + 1] = sorted[i]
	sorted[i + 1] = number
}

# Sets median, least, most and steady for a stack's samples, or for their ratios to those of
# another measure and stack in the same round.
function study(measure, bytes, stack, other_measure, other_stack,    sorted, round, number, series) {
	steady = 0
	for (round = 1; round <= rounds; round++) {
		if (!is_steady(comparison(measure, bytes, stack), round))
			continue
		number = value[measure, bytes, round, stack]
		if (other_stack)
			number /= value[other_measure, bytes, round, other_stack]
		insert(sorted, steady++, number)
	}
	median = (sorted[int((steady + 1) / 2)] + sorted[int(steady / 2) + 1]) / 2
	least = sorted[1]
	most = sorted[steady]
	series = stack (!other_stack ? "" : "/" (other_stack == stack ? other_measure : other_stack))
	if (steady && !written[measure, bytes, series]++)
		printf "1,%s,%d,%s,%.3f,%.3f,%.3f,%d\n", measure, bytes, series, median, least, most,
			steady >summary
}

function three_digits(number) {
	return number >= 99.95 ? whole(number) : sprintf(number >= 9.995 ? "%.1f" : "%.2f", number)
}

function figure_cell(measure, bytes, stack) {
	study(measure, bytes, stack)
	if (!steady)
		return "-"
	if (measure == "rate")
		return three_digits(median) " M/s"
	if (measure == "bandwidth")
		return median < 999.5 ? three_digits(median) " MB/s" : three_digits(median / 1e3) " GB/s"
	return median < 999.5 ? three_digits(median) " ns" : three_digits(median / 1e3) " µs"
}

function ratio_cell(measure, bytes, stack, other_measure, other_stack) {
	study(measure, bytes, stack, other_measure, other_stack)
	return steady ? sprintf("%.2f (%.2f to %.2f)", median, least, most) : "-"
}

function print_sizes(measure, caption, names,    name, count, i, n, bytes, row) {
	count = split(names, name, " ")
	for (n = 1; n <= count; n++)
		row = row "|" name[n]
	for (n = 2; n <= count; n++)
		row = row "|keel / " name[n]
	add_row("Size" row "|Steady rounds")
	for (i = 1; i <= size_count[measure]; i++) {
		bytes = sizes[measure, i]
		row = size_text(bytes)
		for (n = 1; n <= count; n++)
			row = row "|" figure_cell(measure, bytes, name[n])
		for (n = 2; n <= count; n++)
			row = row "|" ratio_cell(measure, bytes, "keel", measure, name[n])
		add_row(row "|" steady)
	}
	print_table(caption)
}

function print_queues(    name, count, n, stack) {
	add_row("Stack|Empty|Posted|Unexpected|Posted / empty|Unexpected / empty|Steady rounds")
	count = split(stacks, name, " ")
	for (n = 1; n <= count; n++) {
		stack = name[n]
		if (("empty", 8, 1, stack) in value)
			add_row(stack "|" figure_cell("empty", 8, stack) "|" figure_cell("posted", 8, stack) \
				"|" figure_cell("unexpected", 8, stack) \
				"|" ratio_cell("posted", 8, stack, "empty", stack) \
				"|" ratio_cell("unexpected", 8, stack, "empty", stack) "|" steady)
	}
	print_table("Latency of 8 B behind 1,024 posted receives or unexpected messages:")
}

# keel's median ratio to whichever of two peers is faster, whose name goes to better_peer.
function against_better(measure, bytes, first, second,    ratio) {
	study(measure, bytes, "keel", measure, first)
	ratio = median
	study(measure, bytes, "keel", measure, second)
	better_peer = median > ratio ? second : first
	return median > ratio ? median : ratio
}

function judge(text, ratio, base, limit, at_least) {
	verdict(text, steady ? times(ratio) " " base : "no steady round",
		(at_least ? "≥ " : "≤ ") limit "×", !steady ? -1 : at_least ? ratio >= limit : ratio <= limit)
}

function judge_better(measure, bytes, first, second, text, limit,    ratio) {
	if (!((measure, bytes) in is_measured))
		return
	ratio = against_better(measure, bytes, first, second)
	judge(text, ratio, better_peer, limit, measure == "rate")
}

function judge_every_size(    count, i, bytes, ratio, worst, text, unsteady, above) {
	count = size_count["latency"]
	for (i = 1; i <= count; i++) {
		bytes = sizes["latency", i]
		ratio = against_better("latency", bytes, "shm", "UCX")
		unsteady += !steady
		above += ratio > 1.05
		if (ratio > worst) {
			worst = ratio
			text = times(ratio) " " better_peer " at " size_text(bytes)
		}
	}
	if (count > 1)
		verdict("Same node: latency, worst of " count " sizes from " size_text(sizes["latency", 1]) \
			" to " size_text(bytes), text (above > 1 ? "; " above " sizes above" : "") \
			(unsteady ? "; " unsteady " with no steady round" : ""), "≤ 1.05×",
			above ? 0 : unsteady ? -1 : 1)
}

function judge_queue(measure, text) {
	if (!((measure, 8) in is_measured))
		return
	study(measure, 8, "keel", "empty", "keel")
	judge("Same node: 8 B latency behind 1,024 " text, median, "empty", 1.2)
}

function judge_node(    large, i) {
	judge_better("latency", 8, "UCX", "UCX", "Same node: 8 B latency", 0.9)
	judge_better("rate", 8, "UCX", "UCX", "Same node: 8 B message rate", 1.25)
	split("65536 1048576", large, " ")
	for (i = 1; i <= 2; i++)
		judge_better("latency", large[i], "shm", "UCX",
			"Same node: " size_text(large[i]) " latency", 0.7)
	judge_every_size()
	judge_queue("posted", "posted receives")
	judge_queue("unexpected", "unexpected messages")
	for (i = 1; i <= size_count["mpi"]; i++)
		judge_better("mpi", sizes["mpi", i], "ob1", "UCX",
			"Open MPI: " size_text(sizes["mpi", i]) " latency", 1)
}

function print_cache_line(    key, sorted, count) {
	for (key in fastest_line)
		insert(sorted, count++, fastest_line[key])
	printf "A bare cache line took %d ns each way (%d to %d).\n", sorted[int((count + 1) / 2)],
		sorted[1], sorted[count]
}

BEGIN {
	FS = ","
	on_one_node = stacks ~ /shm/
	print "format,measure,bytes,series,median,least,most,steady_rounds" >summary
}

NR > 1 {
	if (!(($1, $2) in is_measured))
		sizes[$1, ++size_count[$1]] = $2
	is_measured[$1, $2] = 1
	value[$1, $2, $3, $4] = $5 + 0
	note_cache_line(comparison($1, $2, $4) SUBSEP $3, $6 + 0)
	note_cache_line(comparison($1, $2, $4) SUBSEP $3, $7 + 0)
}

END {
	printf "%s: medians of the steady rounds among %d, and ranges of the ratios.\n", place, rounds
	if (on_one_node)
		print_cache_line()
	print_sizes("latency", "Latency:", stacks)
	print_sizes("rate", "Message rate:", stacks)
	print_sizes("bandwidth", "Bandwidth:", stacks)
	print_queues()
	print_sizes("mpi", "Latency under Open MPI:", "keel ob1 UCX")
	if (on_one_node)
		judge_node()
}
