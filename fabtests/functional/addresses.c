/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoint addresses, and their way into an address vector. */
#include <rdma/fi_cm.h>

#include "harness.h"

#define CHECKSUM_SIZE 4

/* Lays the ranks' addresses end to end, from the last rank to the first. */
static void pack_reversed(const struct endpoint *endpoint, unsigned char *packed)
{
	size_t length = endpoint->addresses[rank].length;

	for (int peer = ranks - 1; peer >= 0; peer--, packed += length) {
		CHECK_EQUAL(endpoint->addresses[peer].length, length);
		memcpy(packed, endpoint->addresses[peer].bytes, length);
	}
}

CASE(addresses, map_and_table, .ranks = 3)
{
	for (enum fi_av_type type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
		struct endpoint *endpoint =
			endpoint_open(SETUP(.av_type = type, .caps = FI_SOURCE));
		unsigned char packed[MAX_RANKS * ADDRESS_LIMIT];
		fi_addr_t inserted[MAX_RANKS];

		endpoint_exchange(endpoint);
		pack_reversed(endpoint, packed);
		/* A table's indexes follow from the order of insertion, so they need not be
		 * returned. */
		CHECK_RETURNS(fi_av_insert(endpoint->av, packed, ranks,
					   type == FI_AV_MAP ? inserted : NULL, 0, NULL),
			      ranks);
		for (int i = 0; i < ranks; i++)
			endpoint->peers[ranks - 1 - i] =
				type == FI_AV_MAP ? inserted[i] : (fi_addr_t)i;
		barrier();
		for (int peer = 0; peer < ranks; peer++)
			send_message(endpoint, peer,
				     MESSAGE(.length = 12, .seed = rank, .tag = peer));
		for (int peer = 0; peer < ranks; peer++)
			receive_message(endpoint, peer,
					MESSAGE(.length = 12, .seed = peer, .tag = rank));
	}
}

CASE(addresses, own_name, .ranks = 1)
{
	struct endpoint *endpoint = endpoint_start(SETUP()), *other = endpoint_open(SETUP());
	const struct address *own = &endpoint->addresses[0];
	struct address again;

	again.length = 0;
	CHECK_RETURNS(fi_getname(&endpoint->ep->fid, NULL, &again.length), -FI_ETOOSMALL);
	CHECK_EQUAL(again.length, own->length);

	memset(again.bytes, 0xff, sizeof(again.bytes));
	again.length = own->length - 1;
	CHECK_RETURNS(fi_getname(&endpoint->ep->fid, again.bytes, &again.length), -FI_ETOOSMALL);
	CHECK_EQUAL(again.length, own->length);
	CHECK_EQUAL(again.bytes[own->length - 1], 0xff);

	/* The buffer held other bytes than the first time: every byte must be defined. */
	CHECK_OK(fi_getname(&endpoint->ep->fid, again.bytes, &again.length));
	CHECK(!memcmp(again.bytes, own->bytes, own->length));

	CHECK_EQUAL(other->addresses[0].length, own->length);
	CHECK(memcmp(other->addresses[0].bytes, own->bytes, own->length) != 0);
}

static void check_refused(struct endpoint *endpoint, size_t position, unsigned char flipped)
{
	struct address address = endpoint->addresses[partner()];
	fi_addr_t inserted = 0;
	int error = 0;

	step("byte %zu changed by %#x", position, flipped);
	address.bytes[position] ^= flipped;
	CHECK_RETURNS(fi_av_insert(endpoint->av, address.bytes, 1, &inserted, FI_SYNC_ERR, &error),
		      0);
	CHECK_EQUAL(inserted, FI_ADDR_NOTAVAIL);
	CHECK(error);
}

CASE(addresses, damaged, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_open(SETUP());
	size_t length = endpoint->addresses[rank].length;
	unsigned char packed[3 * ADDRESS_LIMIT] = {0};
	int errors[3] = {-1, -1, -1};
	fi_addr_t inserted[3];

	endpoint_exchange(endpoint);
	output_forget();
	check_refused(endpoint, 0, 0x40);
	CHECK_OUTPUT("version");
	output_forget();
	check_refused(endpoint, length - CHECKSUM_SIZE, 1);
	CHECK_OUTPUT("corrupt");
	for (size_t position = 0; position < length; position++)
		check_refused(endpoint, position, 1 << position % 8);

	step("an address of zeroes between two good ones");
	memcpy(packed, endpoint->addresses[0].bytes, length);
	memcpy(packed + 2 * length, endpoint->addresses[1].bytes, length);
	CHECK_RETURNS(fi_av_insert(endpoint->av, packed, 3, inserted, FI_SYNC_ERR, errors), 2);
	CHECK(!errors[0] && errors[1] && !errors[2]);
	CHECK_EQUAL(inserted[1], FI_ADDR_NOTAVAIL);
	endpoint->peers[0] = inserted[0];
	endpoint->peers[1] = inserted[2];
	barrier();
	greet_partner(endpoint);
}
