# SPDX-License-Identifier: BSD-2-Clause
#
# Reads the four callgrind dumps of instructions.c, uncompressed, and prints a row's figures as CSV.

function fail(text) {
	print text >"/dev/stderr"
	exit 1
}

function per_operation(dump, instructions) {
	return sprintf("%.1f", instructions / operations[dump])
}

function column(name) {
	return per_operation("window", cost["window", "measured_" name])
}

# In all of the row's messages.
function seen(kind) {
	if (!events["control", kind])
		fail("callgrind did not see the control's " kind)
	return events["window", kind] + events["single", kind]
}

/^desc: Trigger: Client Request: / {
	dump = $5
	operations[dump] = $6
}

/^events: / && $0 !~ /^events: Ir Ge sysCount/ {
	fail("unexpected " $0)
}

/^summary: / {
	collected[dump] = $2
}

/^fn=/ {
	current = substr($0, 4)
}

/^cfn=/ {
	callee = substr($0, 5)
	sub(/[@'].*/, "", callee)
}

# Calls are counted even while instructions are not, which tells the two kinds apart.
/^[0-9]/ && calls && $2 {
	if (callee ~ /^_*(pthread_(mutex|spin|rwlock)_[a-z]*lock|mtx_[a-z]*lock|sem_[a-z]*wait)$/ &&
	    callee !~ /unlock/)
		events[dump, "locks"] += calls
	if (callee ~ /^(malloc|calloc|realloc|reallocarray|(posix_)?memalign|aligned_alloc|p?valloc)$/)
		events[dump, "allocations"] += calls
	# The program's own, which returns at once, stands for the kernel's.
	if (callee == "sched_yield")
		events[dump, "system calls"] += calls
}

{
	calls = /^calls=/ ? substr($1, 7) + 0 : 0
}

# Under a function stand its own costs and those of each call that it makes, callees included.
/^[0-9]/ && current ~ /^measured_/ {
	cost[dump, current] += $2
	total[dump] += $2
	events[dump, "atomic instructions"] += $3
	events[dump, "system calls"] += $4
}

END {
	for (i = split("window single empty", dumps); i > 0; i--) {
		dump = dumps[i]
		if (!total[dump] || total[dump] != collected[dump])
			fail(sprintf("the columns of dump '%s' add up to %d, but callgrind collected %d",
				dump, total[dump], collected[dump]))
	}
	OFS = ","
	print column("send"), column("post_receive"), column("receiver_poll"), column("sender_poll"),
		per_operation("window", total["window"]), per_operation("single", total["single"]),
		per_operation("empty", total["empty"]), operations["window"] + operations["single"],
		seen("locks"), seen("atomic instructions"), seen("allocations"), seen("system calls")
}
