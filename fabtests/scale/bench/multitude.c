/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One endpoint trades messages with any number of peers in turn, on the transport of echo.h. Prints
 * the process's peak growth. Callgrind, started without instrumentation, counts the last messages.
 */
#include <err.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <valgrind/callgrind.h>

#include "api/objects.h"
#include "echo.h"
#include "usage.h"

#define IN_FLIGHT 256
#define COUNTED_MESSAGES 100000

#define MUST(call) ((call) ? errx(EXIT_FAILURE, "%s has failed", #call) : (void)0)

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;

static void open_endpoint(size_t peers)
{
	struct fi_domain_attr domain_attr = {.threading = FI_THREAD_DOMAIN};
	struct fi_info info = {.caps = FI_TAGGED | FI_DIRECTED_RECV, .domain_attr = &domain_attr};

	MUST(keel_fabric_open(&(struct fi_fabric_attr){0}, &fabric, NULL));
	MUST(fi_domain(fabric, &info, &domain, NULL));
	MUST(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
	MUST(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &cq, NULL));
	MUST(fi_endpoint(domain, &info, &ep, NULL));
	MUST(fi_ep_bind(ep, &av->fid, 0));
	MUST(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(ep));
	for (size_t peer = 0; peer < peers; peer++) {
		struct keel_address address = echo_address(peer);

		MUST(fi_av_insert(av, &address, 1, NULL, 0, NULL) != 1);
	}
}

/* Message N goes to peer N % peers, and comes back to a receive that names the peer. */
static void trade(size_t peers, uint64_t first, uint64_t end)
{
	static uint64_t sent[IN_FLIGHT], received[IN_FLIGHT];

	for (uint64_t start = first; start < end; start += IN_FLIGHT) {
		size_t count = MIN(IN_FLIGHT, end - start);
		struct fi_cq_tagged_entry entries[32];

		for (size_t i = 0; i < count; i++) {
			sent[i] = start + i;
			MUST(fi_trecv(ep, &received[i], sizeof(*received), NULL, sent[i] % peers, i,
				      0, NULL));
			MUST(fi_tsend(ep, &sent[i], sizeof(*sent), NULL, sent[i] % peers, i, NULL));
		}
		for (ssize_t left = 2 * (ssize_t)count, read; left; left -= MAX(read, 0)) {
			read = fi_cq_read(cq, entries, count_of(entries));
			MUST(read < 0 && read != -FI_EAGAIN);
		}
		if (memcmp(sent, received, count * sizeof(*sent)) != 0)
			errx(EXIT_FAILURE, "wrong data after message %ju", (uintmax_t)start);
	}
}

int main(int argc, char **argv)
{
	size_t peers = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
	long before = resident_memory();

	if (!peers)
		errx(2, "give the number of peers");
	keel_params_define();
	echo_create_peers(peers);
	open_endpoint(peers);
	trade(peers, 0, 2 * peers);
	CALLGRIND_START_INSTRUMENTATION;
	trade(peers, 2 * peers, 2 * peers + COUNTED_MESSAGES);
	CALLGRIND_STOP_INSTRUMENTATION;
	MUST(fi_close(&ep->fid));
	printf("figure growth %ld\nfigure messages %d\n", peak_resident_memory() - before,
	       COUNTED_MESSAGES);
	MUST(fi_close(&cq->fid) || fi_close(&av->fid) || fi_close(&domain->fid) ||
	     fi_close(&fabric->fid));
	return EXIT_SUCCESS;
}
