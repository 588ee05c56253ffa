# SPDX-License-Identifier: BSD-2-Clause
#
# Reads uncompressed callgrind dumps. Prints each one's instructions per operation as a figure, and
# how many of all the instructions were in rdma-core's libraries.

/^desc: Trigger: Client Request: / {
	dump = $5
	operations = $6
}

/^summary: / {
	printf "figure %s %.1f\n", dump, $2 / operations
}

/^ob=/ {
	in_verbs = /libibverbs|libmlx[45]/
}

/^[0-9]/ && in_verbs {
	verbs += $2
}

END {
	print "figure verbs_instructions", verbs + 0
}
