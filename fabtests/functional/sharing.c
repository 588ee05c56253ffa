/* SPDX-License-Identifier: BSD-2-Clause */
/* Several endpoints of a process on one domain, address vector and CQ. */
#include "harness.h"

#define ENDPOINTS 3

/* Each of a rank's endpoints sends to the one that is shift places on, in this rank and its
 * partner. */
static void exchange_shifted(struct endpoint **endpoints, int count, int shift, size_t length)
{
	struct transfer *sends[ENDPOINTS][SIDES], *receives[ENDPOINTS][SIDES];
	/*
	 * An endpoint, but with the addresses of the ranks' other endpoints in the shared vector.
	 */
	struct endpoint forward[ENDPOINTS], backward[ENDPOINTS];

	step("%d endpoints, shifted by %d, %zu bytes", count, shift, length);
	for (int i = 0; i < count; i++) {
		forward[i] = backward[i] = *endpoints[i];
		memcpy(forward[i].peers, endpoints[(i + shift) % count]->peers,
		       sizeof(forward[i].peers));
		memcpy(backward[i].peers, endpoints[(i + count - shift) % count]->peers,
		       sizeof(backward[i].peers));
		for (int peer = 0; peer < SIDES; peer++) {
			receives[i][peer] =
				post_receive(&backward[i], peer, MESSAGE(.length = length));
			sends[i][peer] =
				post_send(&forward[i], peer,
					  MESSAGE(.length = length, .seed = i * SIDES + rank));
		}
	}
	for (int i = 0; i < count; i++) {
		for (int peer = 0; peer < SIDES; peer++) {
			finish_receive(receives[i][peer], peer,
				       MESSAGE(.length = length,
					       .seed = (i + count - shift) % count * SIDES + peer));
			finish_send(sends[i][peer]);
		}
	}
	barrier();
}

CASE(sharing, domain_av_and_cq, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *first = endpoint_start(SETUP(.caps = FI_SOURCE)),
			*endpoints[ENDPOINTS] = {first};

	for (int i = 1; i < ENDPOINTS; i++)
		endpoints[i] = endpoint_start(SETUP(.caps = FI_SOURCE, .domain_of = first,
						    .av_of = first, .cq_of = first));
	for (int shift = 0; shift < ENDPOINTS; shift++) {
		exchange_shifted(endpoints, ENDPOINTS, shift, 50);
		exchange_shifted(endpoints, ENDPOINTS, shift, 100000);
	}
	/* The CQ and the vector go on serving the endpoints that remain. */
	endpoint_close(endpoints[ENDPOINTS - 1]);
	exchange_shifted(endpoints, ENDPOINTS - 1, 1, 100000);
}

/* Open MPI's tagged and one-sided components each open an endpoint on one domain. */
CASE(sharing, region_through_another_endpoint)
{
	const struct message message = {.length = 100000, .flags = FI_DELIVERY_COMPLETE};
	struct endpoint *first = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));
	struct region *region = region_share(first, message.length, REMOTE_ACCESS);
	struct endpoint *second =
		endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE, .domain_of = first));
	struct target target = target_in(region, partner(), 0, message.length, 1);

	finish_write(post_write(second, &target, &message));
	finish_read(post_read(first, &target, MESSAGE(.length = message.length)));
	region_destroy(region);
}
