# SPDX-License-Identifier: BSD-2-Clause
#
# Prints the tables of instructions.csv, and judges the rows that have a target.

function at_most(row, field, measure, most) {
	if ((row, field) in figure)
		verdict(measure, sprintf("%.1f", figure[row, field]), "≤ " most, figure[row, field] <= most)
}

function against_ucx(suffix, field, measure,    ratio) {
	if (!(("mlx5-keel" suffix, field) in figure && ("mlx5-ucx" suffix, field) in figure))
		return
	ratio = figure["mlx5-keel" suffix, field] / figure["mlx5-ucx" suffix, field]
	verdict(measure, times(ratio) " UCX", "≤ 0.8×", ratio <= 0.8)
}

function against_plain(suffix, measure, most,    ratio) {
	if (!(("mlx5-keel" suffix, "total") in figure && ("mlx5-keel", "total") in figure))
		return
	ratio = figure["mlx5-keel" suffix, "total"] / figure["mlx5-keel", "total"]
	verdict(measure, times(ratio) " `mlx5-keel`", "≤ " most "×", ratio <= most)
}

function free_of_events(row, place,    field, count) {
	if (!((row, "messages") in figure))
		return
	for (field in is_event)
		count += figure[row, field]
	verdict(place ": locks, allocations and system calls",
		count " in " whole(figure[row, "messages"]) " messages", "none", !count)
}

function cells(row, fields,    names, count, i, text) {
	count = split(fields, names, " ")
	for (i = 1; i <= count; i++)
		text = text "|" whole(figure[row, names[i]])
	return text
}

BEGIN {
	FS = ","
	is_event["locks"] = is_event["atomics"] = is_event["allocations"] = is_event["system_calls"] = 1
}

NR == 1 {
	field_count = split($0, field_names)
}

NR > 1 {
	rows[++row_count] = $2
	for (i = 3; i < field_count; i++)
		figure[$2, field_names[i]] = $i + 0
	split($0, quoted, "\"")
	stack[$2] = quoted[2]
}

END {
	add_row("Row|Stack|Send|Post receive|Receive completion|Sender's reaping|Total|" \
		"One in flight|Empty poll")
	for (i = 1; i <= row_count; i++)
		add_row("`" rows[i] "`|" stack[rows[i]] cells(rows[i], "send post_receive " \
			"receive_completion sender_reaping total one_in_flight empty_poll"))
	print_table("Host instructions per expected tagged message, of 8 bytes unless a size is named:")

	add_row("Row|Messages|Locks|Atomic instructions|Allocations|System calls")
	for (i = 1; i <= row_count; i++)
		add_row("`" rows[i] "`" cells(rows[i], "messages locks atomics allocations system_calls"))
	print_table("In all of a row's messages:")

	at_most("mlx5-keel", "total", "mlx5: instructions per 8 B message, 32 in flight", 350)
	at_most("mlx5-keel", "one_in_flight", "mlx5: the same, one in flight", 400)
	at_most("mlx5-keel-injectdata", "total", "mlx5: with `fi_tinjectdata`, directed", 370)
	at_most("mlx5-keel-senddata", "total", "mlx5: with `fi_tsenddata`, delivery-complete", 550)
	against_plain("-adapters", "mlx5: on the second of two adapters", 1.2)
	against_plain("-shared-cq", "mlx5: with two endpoints on each CQ", 1.2)
	against_plain("-counter", "mlx5: with a counter", 1.2)
	against_plain("-readfrom", "mlx5: with `fi_cq_readfrom`", 1.2)
	against_plain("-thread-safe", "mlx5: with `FI_THREAD_SAFE`", 1.5)
	at_most("mlx5-keel-both", "empty_poll", "mlx5: empty poll, with a same-node peer too", 45)
	at_most("mlx4-keel", "total", "mlx4: instructions per 8 B message", 730)
	against_ucx("-4k", "total", "mlx5: instructions per 4 KiB message")
	against_ucx("-1m", "total", "mlx5: instructions per 1 MiB message")
	free_of_events("mlx5-keel", "mlx5")
	free_of_events("mlx5-keel-shm", "Same node")
}
