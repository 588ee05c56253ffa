/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors that processes share by name, and user ids. */
#include <stdio.h>
#include <unistd.h>

#include "harness.h"

static int try_to_read(struct endpoint *endpoint, const char *name)
{
	struct fid_av *av;
	int result = fi_av_open(endpoint->domain,
				&(struct fi_av_attr){.name = name, .flags = FI_READ}, &av, NULL);

	return result ? result : fi_close(&av->fid);
}

/* Rank 0 inserts both ranks after rank 1 has opened the vector for reading. */
CASE(named_vector, is_shared_and_leaves_nothing, .keel_only = true)
{
	struct endpoint *plain = endpoint_open(SETUP()), *endpoint = NULL;
	struct address found = {.length = ADDRESS_LIMIT};
	char name[64];

	snprintf(name, sizeof(name), "test/%ju", (uintmax_t)broadcast(0, getpid()));
	CHECK_RETURNS(try_to_read(plain, name), -FI_ENOENT);
	for (int turn = 0; turn < ranks; turn++) {
		barrier();
		if (rank == turn)
			endpoint = endpoint_open(SETUP(.caps = FI_SHARED_AV | FI_SOURCE,
						       .av_name = name,
						       .av_flags = rank ? FI_READ : 0));
	}
	CHECK(endpoint);
	endpoint_exchange(endpoint);
	for (int peer = 0; peer < ranks; peer++) {
		if (rank)
			CHECK_RETURNS(fi_av_insert(endpoint->av, endpoint->addresses[0].bytes, 1,
						   NULL, 0, NULL),
				      -FI_EACCES);
		else
			endpoint_insert(endpoint, peer);
		endpoint->peers[peer] = broadcast(0, endpoint->peers[peer]);
	}
	greet_partner(endpoint);
	path_check(endpoint);
	barrier();
	if (!rank) {
		CHECK_OK(fi_av_remove(endpoint->av, &endpoint->peers[1], 1, 0));
		endpoint_insert(endpoint, 1);
	}
	endpoint->peers[1] = broadcast(0, endpoint->peers[1]);
	CHECK_EQUAL(endpoint->peers[1], 2);
	CHECK_RETURNS(fi_av_lookup(endpoint->av, 1, found.bytes, &found.length), -FI_EINVAL);
	greet_partner(endpoint);
	barrier();
	endpoint_close(endpoint);
	barrier();
	CHECK_RETURNS(try_to_read(plain, name), -FI_ENOENT);
}

static void check_source(struct endpoint *endpoint, fi_addr_t expected)
{
	const struct message message = {.length = 8};
	struct transfer *receive = post_receive(endpoint, partner(), &message);

	barrier();
	send_message(endpoint, partner(), &message);
	await(&receive->operation);
	CHECK_EQUAL(receive->operation.source, expected);
	transfer_destroy(receive);
}

CASE(user_id, given_with_the_address, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_open(SETUP(.caps = FI_SOURCE | FI_AV_USER_ID));
	fi_addr_t *index = &endpoint->peers[partner()];

	endpoint_exchange(endpoint);
	*index = 0xfeed;
	CHECK_RETURNS(fi_av_insert(endpoint->av, endpoint->addresses[partner()].bytes, 1, index,
				   FI_AV_USER_ID, NULL),
		      1);
	CHECK_EQUAL(*index, 0);
	check_source(endpoint, 0xfeed);
	CHECK_OK(fi_av_remove(endpoint->av, index, 1, 0));
	endpoint_insert(endpoint, partner());
	check_source(endpoint, 0);
}

/* fi_av_set_user_id() of libfabric 1.20, which older headers lack. */
static int set_user_id(struct fid_av *av, fi_addr_t index, fi_addr_t user_id)
{
	const struct {
		size_t size;
		void *earlier[9];
		int (*set_user_id)(struct fid_av *av, fi_addr_t index, fi_addr_t user_id,
				   uint64_t flags);
	} *ops = (const void *)av->ops;

	CHECK_THAT(ops->size, >=, sizeof(*ops));
	return ops->set_user_id(av, index, user_id, 0);
}

CASE(user_id, set_later, .keel_only = true)
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_SOURCE | FI_AV_USER_ID, .av_flags = FI_AV_USER_ID));

	check_source(endpoint, FI_ADDR_NOTAVAIL);
	CHECK_RETURNS(set_user_id(endpoint->av, 99, 1), -FI_EINVAL);
	CHECK_OK(set_user_id(endpoint->av, endpoint->peers[partner()], 77));
	check_source(endpoint, 77);
}
