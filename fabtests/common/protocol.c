/* SPDX-License-Identifier: BSD-2-Clause */
#include "protocol.h"

#include "group.h"
#include "path.h"

const char *protocol_name(enum protocol protocol)
{
	static const char *const names[PROTOCOLS] = {"inline", "eager", "segmented", "rendezvous"};

	return names[protocol];
}

static struct traffic traffic_since(struct endpoint *endpoint, struct traffic before)
{
	uint64_t fabric = fabric_packets(endpoint), inlined = counter(endpoint, "inline_packets");
	uint64_t packets =
		fabric + counter(endpoint, "shm_packets") - counter(endpoint, "acks_sent");

	return (struct traffic){
		.eager = counter(endpoint, "eager_sends") - before.eager,
		.segmented = counter(endpoint, "segmented_sends") - before.segmented,
		.rendezvous = counter(endpoint, "rendezvous_sends") - before.rendezvous,
		.packets = packets - before.packets,
		.inline_packets = inlined - before.inline_packets,
		.bounced_packets = fabric - inlined - before.bounced_packets,
	};
}

struct traffic traffic_of(struct endpoint *endpoint, int sender, enum arrival arrival,
			  const struct message *sends, size_t count)
{
	struct traffic own = traffic_since(endpoint, (struct traffic){0}), all[MAX_RANKS];

	batch_move(endpoint, sender, arrival, sends, NULL, count);
	own = traffic_since(endpoint, own);
	/* The marker is no part of the batch. */
	own.eager -= arrival == UNEXPECTED;
	gather(&own, all, sizeof(own));
	CHECK_EQUAL(all[sender].eager + all[sender].segmented + all[sender].rendezvous, count);
	return all[sender];
}

enum protocol protocol_of(const struct traffic *one_message)
{
	if (one_message->rendezvous)
		return PROTOCOL_RENDEZVOUS;
	if (one_message->segmented)
		return PROTOCOL_SEGMENTED;
	return one_message->inline_packets && !one_message->bounced_packets ? PROTOCOL_INLINE
									    : PROTOCOL_EAGER;
}

struct samples protocol_samples(struct endpoint *endpoint)
{
	size_t lengths[PROTOCOLS] = {0};
	struct samples samples = {0};

	greet_partner(endpoint);
	if (!on_keel())
		return (struct samples){{7, 1001, 40001, 300001}, PROTOCOLS};
	/* The last length to use a protocol stays. Odd ones end inside a word or a segment. */
	for (size_t length = 5; !lengths[PROTOCOL_RENDEZVOUS]; length = length * 3 + 2) {
		struct traffic traffic =
			traffic_of(endpoint, 0, EXPECTED, MESSAGE(.length = length), 1);

		CHECK_THAT(length, <, MIB);
		lengths[protocol_of(&traffic)] = length;
	}
	CHECK(lengths[PROTOCOL_EAGER] && lengths[PROTOCOL_SEGMENTED]);
	CHECK_EQUAL(lengths[PROTOCOL_INLINE] > 0, over_fabric(endpoint, partner()));
	for (enum protocol protocol = 0; protocol < PROTOCOLS; protocol++)
		if (lengths[protocol])
			samples.lengths[samples.count++] = lengths[protocol];
	return samples;
}
