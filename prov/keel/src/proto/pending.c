/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/pending.h"

#include "proto/unexpected.h"

/* In a request's flags, among those that libfabric leaves to providers. */
#define STAMPED (UINT64_C(1) << 62)

#define TICK (KEEL_PENDING_TICK_MS * KEEL_MILLISECOND)

/* A stamp is rounded up and the present down, so that no age is too high. */
static uint32_t new_stamp(const struct keel_pending_walk *walk)
{
	return walk->now / TICK + 1;
}

static uint32_t age_of(const struct keel_pending_walk *walk, uint32_t stamp)
{
	return MAX((int32_t)(walk->now / TICK - stamp), 0);
}

/* NULL for a request that is keel's own. */
static const char *kind_of(uint64_t flags)
{
	bool remote = flags & KEEL_REMOTE_ACCESS;

	if (flags & (FI_SEND | FI_RECV))
		return flags & FI_SEND ? "send" : "receive";
	if (flags & FI_ATOMIC)
		return remote ? "remote atomic" : "atomic";
	if (flags & (FI_READ | FI_REMOTE_READ))
		return remote ? "remote read" : "read";
	if (flags & (FI_WRITE | FI_REMOTE_WRITE))
		return remote ? "remote write" : "write";
	return NULL;
}

static const char *state_of(const struct keel_op *op)
{
	switch (op->state) {
	case KEEL_OP_READY:
		return "queued";
	case KEEL_OP_SENDING:
	case KEEL_OP_SEND_FIN:
		return "sending";
	case KEEL_OP_WAIT_PIECES:
	case KEEL_OP_WAIT_COPY:
	case KEEL_OP_WAIT_TRANSFER:
	case KEEL_OP_WAIT_TRANSFER_AND_ATP:
		return "transferring";
	case KEEL_OP_WAIT_FIN:
	case KEEL_OP_WAIT_MATCHED:
		return op->kind == KEEL_OP_RMA ? "awaits answer" : "awaits receive";
	default:
		return "awaits data";
	}
}

/* Takes only what the fast paths set too. */
static struct keel_pending see_request(const struct keel_pending_walk *walk,
				       const struct keel_endpoint_peer *peer, struct keel_op *op,
				       const char *state)
{
	if (!(op->flags & STAMPED))
		op->stamp = new_stamp(walk);
	op->flags |= STAMPED;
	return (struct keel_pending){.class = KEEL_PENDING_REQUEST,
				     .kind = kind_of(op->entry.flags),
				     .state = state,
				     .source = peer->core.source,
				     .tagged = op->entry.flags & FI_TAGGED,
				     .described = true,
				     .tag = op->entry.tag,
				     .size = op->entry.len,
				     .age = age_of(walk, op->stamp)};
}

static void show(struct keel_pending_walk *walk, const struct keel_pending *pending)
{
	if (walk->visit && pending->kind)
		walk->visit(walk, pending);
}

/* The fast path keeps a send's tag and size only in its packet. A ring's packets are not kept. */
static void describe_sent(struct keel_pending *pending, const struct keel_peer *peer,
			  const struct keel_op *op)
{
	const struct keel_tx_packet *packet = peer->session.retransmit;
	uint64_t data;

	while (packet && packet->header.sequence != (uint16_t)(op->position - 1))
		packet = packet->next;
	pending->described = packet;
	if (packet && packet->header.type <= KEEL_LAST_EAGER) {
		keel_eager_read_header(packet->body, packet->header.type, &pending->tag, &data);
		pending->size = packet->length - sizeof(packet->header) -
				keel_eager_header_size(packet->header.type);
	} else if (packet) {
		pending->size = op->end;
	}
}

static void walk_list(struct keel_pending_walk *walk, struct keel_endpoint_peer *peer,
		      struct keel_op *list)
{
	for (struct keel_op *op = list; op; op = op->peer_next) {
		struct keel_pending pending = see_request(walk, peer, op, state_of(op));

		if (op->entry.flags & FI_SEND)
			pending.size = op->buffers.length;
		show(walk, &pending);
	}
}

void keel_pending_walk_peer(struct keel_pending_walk *walk, struct keel_endpoint_peer *peer)
{
	struct keel_pending pending;

	for (struct keel_op *op = peer->unacknowledged.first; op; op = op->next) {
		pending = see_request(walk, peer, op, "awaits acknowledgement");
		if (walk->visit)
			describe_sent(&pending, &peer->core, op);
		show(walk, &pending);
	}
	for (struct keel_transfer *each = peer->core.pipeline.shorts; each; each = each->next) {
		pending = see_request(walk, peer, container_of(each, struct keel_op, transfer),
				      "transferring");
		show(walk, &pending);
	}
	walk_list(walk, peer, peer->initiated);
	walk_list(walk, peer, peer->served);
}

/* The fast path leaves a receive's flags alone, so its stamp is valid for one run instead. */
static void walk_receives(struct keel_pending_walk *walk, struct keel_matcher *matcher, bool tagged,
			  const void *only_source)
{
	struct keel_posted *posted = NULL;
	size_t bucket = 0;

	while ((posted = keel_match_next_posted(matcher, &bucket, posted))) {
		struct keel_op *op = keel_op_of_posted(posted);

		if (op->stamped_run != (uint32_t)posted->run)
			op->stamp = new_stamp(walk);
		op->stamped_run = posted->run;
		show(walk, &(struct keel_pending){
				   .class = KEEL_PENDING_RECEIVE,
				   .kind = "receive",
				   .state = "posted",
				   .source = posted->source ? posted->source : only_source,
				   .tagged = tagged,
				   .described = true,
				   .tag = posted->tag,
				   .ignore = ~posted->pattern->entry.tag,
				   .size = op->fast_limit ? op->fast_limit - 1
							  : op->buffers.length - op->offset,
				   .age = age_of(walk, op->stamp),
				   .order = posted->run,
			   });
	}
	keel_match_end_run(matcher);
}

/* From the newest, so that stamping stops where it began the last time. */
static void walk_messages(struct keel_pending_walk *walk, const struct keel_taglist *list,
			  bool tagged, const char *state)
{
	struct keel_taglist_entry *entry = list->oldest;

	for (size_t place = list->count; place--;) {
		const struct keel_unexpected *stored;

		entry = entry->older;
		if (!entry->stamp)
			entry->stamp = new_stamp(walk);
		else if (!walk->visit)
			break;
		stored = keel_unexpected_of(entry);
		show(walk, &(struct keel_pending){.class = KEEL_PENDING_MESSAGE,
						  .kind = "message",
						  .state = state,
						  .source = entry->source,
						  .tagged = tagged,
						  .described = true,
						  .tag = stored->envelope.tag,
						  .size = stored->envelope.length,
						  .age = age_of(walk, entry->stamp),
						  .order = place});
	}
}

void keel_pending_walk_matchers(struct keel_pending_walk *walk, struct keel_matcher matchers[2],
				const void *only_source)
{
	for (int tagged = 0; tagged < 2; tagged++) {
		walk_receives(walk, &matchers[tagged], tagged, only_source);
		walk_messages(walk, &matchers[tagged].arrived, tagged, "unexpected");
		walk_messages(walk, &matchers[tagged].claimed, tagged, "claimed");
	}
}

void keel_pending_walk_matching(struct keel_pending_walk *walk, struct keel_endpoint *endpoint)
{
	keel_pending_walk_matchers(walk, endpoint->receiver->matchers, NULL);
	for (size_t i = 0; endpoint->channels && i <= endpoint->channels->by_id.mask; i++) {
		const struct keel_channel *channel = endpoint->channels->by_id.slots[i].value;
		struct keel_endpoint *front = channel ? channel->front : NULL;

		/* A shared context is walked once, for the member that stands in for it. */
		if (front && front->receiver->stand_in == front)
			keel_pending_walk_matchers(walk, front->receiver->matchers,
						   front->receiver == front && channel->peer
							   ? channel->peer->core.source
							   : NULL);
	}
}

void keel_pending_stamp(struct keel_endpoint *endpoint)
{
	struct keel_pending_walk walk = {.now = keel_now()};
	struct keel_peer *peer;

	LL_FOREACH(endpoint->worker.peers, peer)
		keel_pending_walk_peer(&walk, keel_endpoint_peer_of(peer));
	keel_pending_walk_matching(&walk, endpoint);
}
