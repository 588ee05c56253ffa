# SPDX-License-Identifier: BSD-2-Clause
#
# Reads the lines of FI_KEEL_STATS=1, prints each process's traffic, and fails unless it took the
# expected paths. Variables:
#
#   processes   how many processes must have used keel, or "any"
#   allow_idle  1 if a process may have sent nothing
#   paths       what each must have used, and nothing else: "mlx5 shm" is both, "mlx5|verbs" either
#   least       optional: what each must have counted, such as "atomics=25 rma_bytes=8". The name
#               busy_endpoints stands for its endpoints that sent a packet
#   none        optional: the counters that must be 0 in each, such as "idle_closes"

function complain(text) {
	print "keel's counters: " text >"/dev/stderr"
	failed = 1
}

function check_paths(process,    wanted, i, path, packets) {
	for (i = split(paths, wanted); i > 0; i--) {
		packets = 0
		for (path in is_path) {
			if (path ~ wanted[i])
				packets += total[process, path "_packets"]
		}
		if (!packets && !allow_idle)
			complain("process " process " sent no packet by " wanted[i])
	}
	for (path in is_path) {
		if (!index(paths, path) && total[process, path "_packets"])
			complain("process " process " sent packets by " path)
	}
}

function check_least(process,    wanted, i, pair) {
	for (i = split(least, wanted); i > 0; i--) {
		split(wanted[i], pair, "=")
		if (total[process, pair[1]] < pair[2] + 0)
			complain("process " process " has " pair[1] "=" total[process, pair[1]] + 0 \
				 ", less than " pair[2])
	}
}

function check_none(process,    names, i) {
	for (i = split(none, names); i > 0; i--) {
		if (total[process, names[i]])
			complain("process " process " has " names[i] "=" total[process, names[i]])
	}
}

function print_traffic(process,    i) {
	printf "  %-22s", process
	for (i = 1; i <= column_count; i++)
		printf " %*d", length(columns[i]), total[process, columns[i]]
	print ""
}

BEGIN {
	is_path["shm"] = is_path["verbs"] = is_path["mlx5"] = 1
	heading = "mlx5_packets verbs_packets shm_packets eager_sends segmented_sends rendezvous_sends"
	names = least
	gsub(/=[0-9]*/, "", names)
	heading = heading (names ? " " names : "")
	column_count = split(heading, columns)
}

# A process prints one line for each of its endpoints.
/^keel: stats / {
	split("", field)
	for (i = 3; i <= NF; i++) {
		split($i, pair, "=")
		field[pair[1]] = pair[2]
	}
	process = field["host"] ":" field["pid"]
	if (!seen[process]++)
		order[++process_count] = process
	field["busy_endpoints"] = field["shm_packets"] + field["verbs_packets"] + field["mlx5_packets"] > 0
	for (name in field)
		total[process, name] += field[name]
}

END {
	printf "keel's counters:\n  %-22s %s\n", "process", heading
	for (i = 1; i <= process_count; i++)
		print_traffic(order[i])
	fflush()
	for (i = 1; i <= process_count; i++) {
		check_paths(order[i])
		check_least(order[i])
		check_none(order[i])
	}
	if (processes != "any" && process_count != processes)
		complain(process_count + 0 " processes used keel, not " processes)
	exit failed
}
