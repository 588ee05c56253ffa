/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Inserts addresses that are never used. They are the endpoint's own with other ids, sealed by
 * keel's code, so no other stack can take this measure.
 */
#include <stdio.h>

#include "counting.h"
#include "support.h"
#include "transport/address.h"
#include "usage.h"

static MEASURED void measured_insert(struct endpoint *endpoint, const struct address *address)
{
	endpoint_connect(endpoint, address);
}

static void insert(struct endpoint *endpoint, struct address *address, size_t count)
{
	struct keel_address *fields = (struct keel_address *)address->bytes;

	for (size_t i = 0; i < count; i++) {
		/* Knuth's generator visits every id once. */
		fields->id = fields->id * UINT64_C(6364136223846793005) + 1;
		fields->host = fields->id;
		keel_address_seal(fields);
		measured_insert(endpoint, address);
	}
}

int main(int argc, char **argv)
{
	struct endpoint *endpoint;
	struct address address;
	size_t count, first;
	long before;

	if (argc != 4)
		errx(2, "arguments: keel addresses COUNT");
	count = parse_number(argv[3], 100, 1 << 30);
	first = count / 100;
	endpoint = endpoint_open(argv[1], "inject", sizeof(uint64_t));
	endpoint_address(endpoint, &address);
	before = resident_memory();
	insert(endpoint, &address, first);
	dump_counts("first_inserts", (int)first);
	insert(endpoint, &address, count - first);
	dump_counts("later_inserts", (int)(count - first));
	printf("figure per_address %.1f\n", (double)(resident_memory() - before) / (double)count);
	endpoint_close(endpoint);
	return EXIT_SUCCESS;
}
