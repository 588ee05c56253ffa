/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Control calls are thread-safe at every threading level, and the service thread changes what they
 * read. These cases find most when built with --enable-sanitizers=thread.
 */
#include <pthread.h>

#include <rdma/fi_cm.h>

#include "harness.h"
#include "simulator.h"

#define LID_CHANGES 100
#define SPARE_LID 100

static struct address name_of(struct endpoint *endpoint)
{
	struct address name = {.length = sizeof(name.bytes)};

	CHECK_OK(fi_getname(&endpoint->ep->fid, name.bytes, &name.length));
	return name;
}

static void *set_lid(void *lid)
{
	simulate("set-lid node0 %lu", *(unsigned long *)lid);
	return NULL;
}

/* The first name that differs from the old one must be the whole new one. */
CASE(threads, name_during_a_lid_change, .ranks = 1, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = endpoint_open(SETUP());
	const char *location = endpoint->info->nic->link_attr->address;
	unsigned long own_lid;

	if (strncmp(location, "LID ", strlen("LID ")) != 0)
		skip("needs InfiniBand");
	own_lid = strtoul(location + strlen("LID "), NULL, 10);
	for (int i = 0; i < LID_CHANGES; i++) {
		unsigned long lid = i % 2 ? own_lid : SPARE_LID;
		struct address old = name_of(endpoint), new;
		pthread_t thread;

		CHECK_OK(pthread_create(&thread, NULL, set_lid, &lid));
		do
			new = name_of(endpoint);
		while (!memcmp(new.bytes, old.bytes, old.length));
		CHECK_OK(pthread_join(thread, NULL));
		CHECK_RETURNS(fi_av_insert(endpoint->av, new.bytes, 1, NULL, 0, NULL), 1);
	}
}

struct contest {
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_eq *eq;
	struct fid_ep *ep;
	atomic_int cqs_bound;
};

static void *configure(void *argument)
{
	struct contest *contest = argument;
	struct fid *ep = &contest->ep->fid;
	size_t value = KIB, length = sizeof(value);

	contest->cqs_bound += !fi_ep_bind(contest->ep, &contest->cq->fid, FI_RECV);
	CHECK_OK(fi_ep_bind(contest->ep, &contest->eq->fid, 0));
	CHECK_OK(fi_domain_bind(contest->domain, &contest->eq->fid, 0));
	CHECK_OK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, length));
	CHECK_OK(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &length));
	CHECK_EQUAL(value, KIB);
	return NULL;
}

/* A binding that was counted twice would keep its queue from closing. */
CASE(threads, binding_and_options, .ranks = 1, .keel_only = true)
{
	struct endpoint *owner = endpoint_open(SETUP());
	struct contest contest = {0};
	pthread_t threads[2];

	CHECK_OK(fi_eq_open(owner->fabric, &(struct fi_eq_attr){0}, &contest.eq, NULL));
	endpoint_own(owner, &contest.eq->fid);
	CHECK_OK(fi_domain(owner->fabric, owner->info, &contest.domain, NULL));
	endpoint_own(owner, &contest.domain->fid);
	CHECK_OK(fi_cq_open(contest.domain, &(struct fi_cq_attr){0}, &contest.cq, NULL));
	endpoint_own(owner, &contest.cq->fid);
	CHECK_OK(fi_endpoint(contest.domain, owner->info, &contest.ep, NULL));
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		CHECK_OK(pthread_create(&threads[i], NULL, configure, &contest));
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	CHECK_EQUAL(contest.cqs_bound, 1);
	CHECK_OK(fi_close(&contest.ep->fid));
}
