/* SPDX-License-Identifier: BSD-2-Clause */
/* A thousand endpoints of FI_EP_MSG in one domain. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "harness.h"

#define LINKS 1000
#define MOST_BYTES_EACH (32 * KIB)

/* All that the process has mapped, touched or not, so that queues and rings would show too. */
static size_t mapped_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	size_t pages = 0;

	CHECK(file && fscanf(file, "%zu", &pages) == 1);
	fclose(file);
	return pages * getpagesize();
}

static struct fid_ep *add_link(struct endpoint *first, const struct listener *listener)
{
	struct fi_info *info = rank ? first->info : await_event(listener->eq, FI_CONNREQ).info;
	struct fid_ep *link;

	CHECK_OK(fi_endpoint(first->domain, info, &link, NULL));
	CHECK_OK(fi_ep_bind(link, &first->eq->fid, 0));
	CHECK_OK(fi_ep_bind(link, &first->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_OK(rank ? fi_connect(link, listener->name.bytes, NULL, 0) : fi_accept(link, NULL, 0));
	if (!rank)
		fi_freeinfo(info);
	CHECK(await_event(first->eq, FI_CONNECTED).fid == &link->fid);
	return link;
}

CASE(connected, a_thousand_share_one_worker, .keel_only = true, .seconds = 120)
{
	static struct operation receives[LINKS];
	static struct fid_ep *links[LINKS];
	static int words[LINKS];
	struct listener listener;
	struct endpoint *first;
	size_t before, descriptors, each;

	/* Else a service thread's first allocation maps an arena of 64 MiB. */
	mallopt(M_ARENA_MAX, 1);
	listener = listener_start(CONNECTED());
	first = endpoint_connect(&listener, CONNECTED());
	greet_partner(first);
	before = mapped_bytes();
	descriptors = entries_in("/proc/self/fd");
	for (int i = 0; i < LINKS; i++)
		links[i] = add_link(first, &listener);
	for (int i = 0; i < LINKS; i++)
		POST(fi_recv(links[i], &words[i], sizeof(*words), NULL, 0, &receives[i]));
	for (int i = LINKS; i--;)
		POST(fi_inject(links[i], &i, sizeof(i), 0));
	for (int i = 0; i < LINKS; i++) {
		await(&receives[i]);
		CHECK_EQUAL(words[i], i);
	}
	each = (mapped_bytes() - before) / LINKS;
	printf("%zu bytes for each connected endpoint\n", each);
	CHECK_THAT(each, <=, MOST_BYTES_EACH);
	CHECK_EQUAL(entries_in("/proc/self/fd"), descriptors);
	CHECK_EQUAL(counter(first, "connections"), 1);
	barrier();
	for (int i = 0; i < LINKS; i++)
		CHECK_OK(fi_close(&links[i]->fid));
	listener_close(&listener);
}
