/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/read.h"

#include "base/yield.h"
#include "core/walk.h"

struct keel_endpoint keel_no_single_endpoint = {.worker.interface.pending = KEEL_PENDING_PROTOCOLS};

/* Appends queued completions to the first `done` entries. The CQ's queue must not be empty. */
KEEL_INLINE size_t copy_queued(struct keel_cq *cq, void *entries, size_t count, fi_addr_t *sources,
			       size_t done)
{
	if (keel_likely(cq->entry_size == sizeof(struct fi_cq_tagged_entry) && !sources))
		done += keel_cq_copy_out(cq, (struct fi_cq_tagged_entry *)entries + done,
					 count - done, sizeof(struct fi_cq_tagged_entry), NULL);
	else
		done += keel_cq_copy_out(cq, (uint8_t *)entries + done * cq->entry_size,
					 count - done, cq->entry_size,
					 sources ? sources + done : NULL);
	return done;
}

KEEL_INLINE ssize_t take_queued(struct keel_cq *cq, void *entries, size_t count, fi_addr_t *sources,
				size_t done)
{
	if (cq->first && done < count)
		done = copy_queued(cq, entries, count, sources, done);
	if (keel_likely(done))
		return (ssize_t)done;
	return !cq->first ? -FI_EAGAIN : cq->first->error ? -FI_EAVAIL : 0;
}

ssize_t keel_read_slowly(struct keel_cq *cq, void *entries, size_t count, fi_addr_t *sources)
{
	struct keel_lock *lock = keel_engine_lock(cq->share.engine);
	bool fast = keel_lock_enter(lock);
	bool idle = keel_progress_engine(cq->share.engine, cq);
	ssize_t result = take_queued(cq, entries, count, sources, 0);

	keel_lock_leave(lock, fast);
	if (idle && result == -FI_EAGAIN)
		keel_yield();
	return result;
}

/* For a CQ that has several endpoints, or a shorter format. */
static KEEL_NOINLINE void poll_feeders(struct keel_cq *cq, struct keel_sink *sink)
{
	struct keel_endpoint *endpoint;

	if (cq->entry_size != sizeof(*sink->next))
		sink->end = sink->next;
	DL_FOREACH(cq->share.engine->endpoints, endpoint) {
		if (endpoint->receive_cq == cq && keel_progress_is_due(endpoint))
			keel_progress_into(endpoint, sink);
		else if ((endpoint->send_cq == cq || endpoint->channels) &&
			 endpoint->receive_cq != cq && keel_progress_is_due(endpoint))
			keel_progress(endpoint);
	}
}

/*
 * A read that leaves completions queued does not poll. The application then posts its next receives
 * first, and their messages are not unexpected.
 */
ssize_t keel_read_general(struct keel_cq *cq, void *entries, size_t count, fi_addr_t *sources,
			  size_t done)
{
	struct fi_cq_tagged_entry *first = entries;
	bool had_queued = cq->first;
	ssize_t result;

	if (had_queued)
		done = copy_queued(cq, entries, count, sources, done);
	if ((!cq->first || !count) && (!had_queued || keel_progress_is_due(cq->single))) {
		struct keel_sink sink = {first + done, first + count,
					 sources ? sources + done : NULL};

		if (keel_likely(cq->takes_entries))
			keel_progress_into(cq->single, &sink);
		else
			poll_feeders(cq, &sink);
		done = sink.next - first;
	}
	result = take_queued(cq, entries, count, sources, done);
	keel_lock_leave_fast(keel_engine_lock(cq->share.engine));
	return result;
}

static KEEL_NOINLINE ssize_t wake_and_leave(struct keel_peer *sleeper, size_t done)
{
	keel_peer_wake(sleeper);
	keel_lock_leave_fast(&sleeper->lane.interface->resources->lock);
	return (ssize_t)done;
}

/* For a queue that has a completion. False at a packet for the general poll, or a full array. */
KEEL_INLINE bool deliver_all(enum keel_source source, struct keel_endpoint *endpoint, void *queue,
			     struct fi_cq_tagged_entry **next, const struct fi_cq_tagged_entry *end)
{
	struct keel_packet packet;

	do {
		if (keel_unlikely(!keel_poll_peek(source, queue, true, &packet) ||
				  !keel_fast_deliver(true, endpoint, &packet, *next)))
			return false;
		keel_poll_consume(source, queue, true, &packet);
		if (keel_unlikely(++*next == end))
			return false;
	} while (keel_unlikely(keel_poll_has_completion(source, queue)));
	return true;
}

/* False if it stops at a queue. */
KEEL_INLINE bool walk_half(struct keel_endpoint *endpoint, struct keel_walk *walk, size_t half,
			   struct fi_cq_tagged_entry **next, const struct fi_cq_tagged_entry *end)
{
	bool has_queue = keel_walk_start(walk, &endpoint->worker.interface, half);

	while (has_queue) {
		void *queue = keel_walk_queue(walk);

		if (keel_unlikely(!keel_poll_has_completion(KEEL_SOURCE_RING, queue)))
			has_queue = keel_walk_on(walk, false);
		else
			has_queue = deliver_all(KEEL_SOURCE_RING, endpoint, queue, next, end) &&
				    keel_walk_on(walk, true);
	}
	return keel_walk_is_through(walk);
}

/* Returns the end of the entries. */
static KEEL_NOINLINE struct fi_cq_tagged_entry *walk_round(struct keel_endpoint *endpoint,
							   struct fi_cq_tagged_entry *next,
							   const struct fi_cq_tagged_entry *end)
{
	struct keel_walk walk;

	if (walk_half(endpoint, &walk, 0, &next, end) && walk_half(endpoint, &walk, 1, &next, end))
		keel_walk_finish(&endpoint->worker.interface);
	else
		keel_walk_stop(&walk, &endpoint->worker.interface, next == end);
	return next;
}

/* With many peers a queue holds one message, and a call for each would add half to its cost. */
ssize_t keel_read_announced(struct keel_cq *cq, struct fi_cq_tagged_entry *entries, size_t count,
			    size_t done)
{
	struct keel_endpoint *endpoint = cq->single;
	size_t delivered;

	if (!keel_walk_prepare(&endpoint->worker.interface))
		return keel_read_general(cq, entries, count, NULL, done);
	delivered = walk_round(endpoint, entries + done, entries + count) - (entries + done);
	*endpoint->receive_count += delivered;
	cq->share.engine->worked = true;
	done += delivered;
	if (done < count && (!done || keel_progress_is_due(endpoint)))
		return keel_read_general(cq, entries, count, NULL, done);
	keel_lock_leave_fast(keel_engine_lock(cq->share.engine));
	return (ssize_t)done;
}

/* What a fast poll leaves behind. */
enum rest {
	NOTHING_LEFT,
	OTHER_QUEUES,
	OTHER_PACKET
};

/* Ends a fast poll that has written entries, or passes on what is left. */
KEEL_INLINE ssize_t end_fast(enum keel_source source, struct keel_endpoint *endpoint, void *queue,
			     struct fi_cq_tagged_entry *next, size_t count, size_t done,
			     enum rest rest)
{
	struct keel_peer *sleeper = keel_poll_release(source, queue);
	struct keel_engine *engine = endpoint->engine;

	*endpoint->receive_count += done;
	engine->worked = true;
	if (keel_unlikely(sleeper))
		return wake_and_leave(sleeper, done);
	if (keel_unlikely(rest == OTHER_QUEUES))
		return keel_read_announced(endpoint->receive_cq, next - done, count, done);
	if (keel_unlikely(rest == OTHER_PACKET))
		return keel_read_general(endpoint->receive_cq, next - done, count, NULL, done);
	keel_lock_leave_fast(keel_engine_lock(engine));
	return (ssize_t)done;
}

/* On one node the general poll would be a twentieth of the latency of a longer message. */
static KEEL_NOINLINE ssize_t read_longer(struct keel_endpoint *endpoint,
					 struct fi_cq_tagged_entry *next, size_t count, void *queue)
{
	const enum keel_source source = KEEL_SOURCE_RING;
	struct keel_packet packet;
	size_t done = 0;

	do {
		keel_poll_fetch_ahead(source, queue);
		if (!keel_poll_peek(source, queue, false, &packet) ||
		    !keel_fast_deliver(false, endpoint, &packet, next))
			break;
		keel_poll_consume(source, queue, false, &packet);
		next++;
	} while (++done < count && keel_poll_has_completion(source, queue));
	if (!done)
		return keel_read_general(endpoint->receive_cq, next, count, NULL, 0);
	return end_fast(source, endpoint, queue, next, count, done,
			done < count && keel_progress_is_due(endpoint) ? OTHER_PACKET
								       : NOTHING_LEFT);
}

/* The fast poll: takes short, expected messages of one source, and passes anything else on. */
KEEL_INLINE ssize_t read_fast(enum keel_source source, struct keel_endpoint *endpoint,
			      struct fi_cq_tagged_entry *next, size_t count, void *queue)
{
	struct keel_interface *interface = &endpoint->worker.interface;
	struct keel_packet packet;
	size_t done = 0;

	while (keel_likely(keel_poll_peek(source, queue, true, &packet) &&
			   keel_fast_deliver(true, endpoint, &packet, next))) {
		keel_poll_consume(source, queue, true, &packet);
		next++;
		if (++done == count)
			return end_fast(source, endpoint, queue, next, count, done, NOTHING_LEFT);
		if (keel_poll_has_completion(source, queue))
			continue;
		if (keel_likely(!keel_poll_uses_rings(interface)))
			return end_fast(source, endpoint, queue, next, count, done, NOTHING_LEFT);
		if (!keel_walk_to_polled(source, interface, &queue))
			return end_fast(source, endpoint, queue, next, count, done, OTHER_QUEUES);
	}
	if (done)
		return end_fast(source, endpoint, queue, next, count, done, OTHER_PACKET);
	if (source == KEEL_SOURCE_RING)
		return read_longer(endpoint, next, count, queue);
	return keel_read_general(endpoint->receive_cq, next, count, NULL, 0);
}

#define DEFINE_READ(source)                                                                       \
	ssize_t keel_read_##source(struct keel_endpoint *endpoint,                                \
				   struct fi_cq_tagged_entry *entries, size_t count, void *queue) \
	{                                                                                         \
		return read_fast(source, endpoint, entries, count, queue);                        \
	}
KEEL_FAST_SOURCES(DEFINE_READ)
