/* SPDX-License-Identifier: BSD-2-Clause */
/* Which registrations ask for relaxed ordering. libibverbs hides that from the simulator. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "fabric.h"

static atomic_uint relaxed, strict;

__attribute__((visibility("default"))) struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	__typeof__(ibv_reg_mr_iova2) *next = dlsym(RTLD_NEXT, "ibv_reg_mr_iova2");

	++*(access & IBV_ACCESS_RELAXED_ORDERING ? &relaxed : &strict);
	return next(pd, addr, length, iova, access);
}

/* Registers the endpoint's own buffers, and then both ends of a rendezvous. */
static struct endpoint *pass_a_long_message(void)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	const struct message *message = MESSAGE(.length = MIB);
	unsigned int before;

	greet_partner(endpoint);
	before = relaxed + strict;
	barrier();
	if (rank)
		receive_message(endpoint, 0, message);
	else
		send_message(endpoint, 1, message);
	CHECK(before && relaxed + strict > before);
	return endpoint;
}

CASE(ordering, is_relaxed_except_for_regions, .environment = {"FI_KEEL_RELAXED_ORDERING=1"})
{
	struct endpoint *endpoint = pass_a_long_message();

	CHECK_EQUAL(strict, 0);
	region_destroy(region_share(endpoint, KIB, REMOTE_ACCESS));
	CHECK_EQUAL(strict, 1);
}

CASE(ordering, can_be_kept_strict, .environment = {"FI_KEEL_RELAXED_ORDERING=0"})
{
	pass_a_long_message();
	CHECK_EQUAL(relaxed, 0);
}
