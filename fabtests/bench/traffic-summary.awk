# SPDX-License-Identifier: BSD-2-Clause
#
# Prints the table of traffic.csv, and judges it.
#
# A doorbell can be overwritten before the simulator sees it, but no WQE is missed, and none has
# more than one doorbell. So doorbells and fetches are known to lie in a range, which is a single
# figure if a doorbell was seen for every WQE. A ratio takes keel's most and UCX's least,
# and a range that straddles the target decides nothing.

function unseen(key, stack) {
	return count[key, stack, "wqes"] - count[key, stack, "doorbells"]
}

function least(key, stack, counter) {
	if (counter == "wqe_fetches")
		return count[key, stack, "doorbells"] - count[key, stack, "blueflame_posts"]
	return count[key, stack, counter]
}

function most(key, stack, counter) {
	return least(key, stack, counter) + (counter ~ /doorbells|fetches/ ? unseen(key, stack) : 0)
}

function range(key, stack, counter,    low, high) {
	low = sprintf("%.3f", least(key, stack, counter))
	high = sprintf("%.3f", most(key, stack, counter))
	return low == high ? low : low " to " high
}

# Equal counts are a ratio of 1, even if they are zero.
function ratio_of(ours, theirs) {
	return ours == theirs ? 1 : theirs ? ours / theirs : INFINITE
}

function ratio_text(ratio) {
	return ratio == INFINITE ? "UCX has none" : times(ratio)
}

function add_case(key,    i, ratio, worst, culprit, ours, theirs, ratios, above) {
	for (i = 1; i <= counter_count; i++) {
		ratio = ratio_of(most(key, "keel", counters[i]), least(key, "UCX", counters[i]))
		above += (ratio_of(least(key, "keel", counters[i]), most(key, "UCX", counters[i])) > 1.05)
		ours = ours "|" range(key, "keel", counters[i])
		theirs = theirs "|" range(key, "UCX", counters[i])
		ratios = ratios "|" ratio_text(ratio)
		if (ratio > worst) {
			worst = ratio
			culprit = headings[i]
		}
	}
	add_row(key "|keel" ours)
	add_row("|UCX" theirs)
	add_row("|keel / UCX" ratios)
	verdict("mlx5: adapter's work, " key, ratio_text(worst) (worst > 1 ? " (" culprit ")" : ""),
		"≤ 1.05× UCX", above ? 0 : worst <= 1.05 ? 1 : -1)
}

BEGIN {
	FS = ","
	INFINITE = 1e18
	heading = "Doorbells|WQE fetches|Payload DMA reads|CQEs|Wire packets"
	split(heading, headings, "|")
	counter_count = split("doorbells,wqe_fetches,payload_dma_reads,cqes,wire_packets", counters)
}

NR > 1 {
	key = size_text($2) ", " $3 " in flight"
	if (!known[key]++)
		keys[++key_count] = key
	count[key, $4, $5] = $6 + 0
}

END {
	add_row("Message|Stack|" heading)
	for (n = 1; n <= key_count; n++)
		add_case(keys[n])
	print_table("The adapter's work per message on simulated mlx5, both sides together:")
}
