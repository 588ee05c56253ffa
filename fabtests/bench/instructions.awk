# SPDX-License-Identifier: BSD-2-Clause
#
# Reads the three callgrind dumps of instructions.c, uncompressed, and prints one row of counts.

function per_operation(dump, instructions) {
	return sprintf("%.0f", instructions / operations[dump])
}

function column(name) {
	return per_operation("window", cost["window", "measured_" name])
}

/^desc: Trigger: Client Request: / {
	dump = $5
	operations[dump] = $6
}

/^summary: / {
	collected[dump] = $2
}

/^fn=/ {
	current = substr($0, 4)
}

# Under a function stand its own costs and those of each call that it makes, callees included.
/^[0-9]/ && current ~ /^measured_/ {
	cost[dump, current] += $2
	total[dump] += $2
}

END {
	for (i = split("window single empty", dumps); i > 0; i--) {
		dump = dumps[i]
		if (!total[dump] || total[dump] != collected[dump]) {
			printf "the columns of dump '%s' add up to %d, but callgrind collected %d\n",
				dump, total[dump], collected[dump] >"/dev/stderr"
			exit 1
		}
	}
	print column("send"), column("post_receive"), column("receiver_poll"), column("sender_poll"),
		per_operation("window", total["window"]), per_operation("single", total["single"]),
		per_operation("empty", total["empty"])
}
