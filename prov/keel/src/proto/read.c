/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/read.h"

#include "base/yield.h"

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
	struct keel_lock *lock = keel_domain_lock(cq->domain);
	bool fast = keel_lock_enter(lock);
	bool idle = keel_progress_domain(cq->domain, cq);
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
	DL_FOREACH(cq->domain->endpoints, endpoint) {
		if (endpoint->receive_cq == cq && keel_progress_is_due(endpoint))
			keel_progress_into(endpoint, sink);
		else if (endpoint->send_cq == cq && endpoint->receive_cq != cq &&
			 keel_progress_is_due(endpoint))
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
	keel_lock_leave_fast(keel_domain_lock(cq->domain));
	return result;
}

static KEEL_NOINLINE ssize_t wake_and_leave(struct keel_peer *sleeper, size_t done)
{
	keel_peer_wake(sleeper);
	keel_lock_leave_fast(&sleeper->lane.interface->resources->lock);
	return (ssize_t)done;
}

/* Ends a fast poll that has written entries. With `more`, the general poll goes on from there. */
KEEL_INLINE ssize_t end_fast(enum keel_source source, struct keel_endpoint *endpoint, void *queue,
			     struct fi_cq_tagged_entry *next, size_t count, size_t done, bool more)
{
	struct keel_peer *sleeper = keel_poll_release(source, queue);
	struct keel_domain *domain = endpoint->domain;

	*endpoint->receive_count += done;
	domain->worked = true;
	if (keel_unlikely(sleeper))
		return wake_and_leave(sleeper, done);
	if (keel_unlikely(more))
		return keel_read_general(endpoint->receive_cq, next - done, count, NULL, done);
	keel_lock_leave_fast(keel_domain_lock(domain));
	return (ssize_t)done;
}

/* The fast poll: takes short, expected messages from one queue, and passes anything else on. */
KEEL_INLINE ssize_t read_fast(enum keel_source source, struct keel_endpoint *endpoint,
			      struct fi_cq_tagged_entry *next, size_t count, void *queue)
{
	struct keel_packet packet;
	size_t done = 0;

	while (keel_likely(keel_poll_peek(source, queue, true, &packet) &&
			   keel_fast_deliver(true, endpoint, &packet, next))) {
		keel_poll_consume(source, queue, true, &packet);
		next++;
		if (++done == count)
			return end_fast(source, endpoint, queue, next, count, done, false);
		if (!keel_poll_has_completion(source, queue))
			return end_fast(source, endpoint, queue, next, count, done,
					keel_poll_uses_rings(&endpoint->worker.interface));
	}
	if (done)
		return end_fast(source, endpoint, queue, next, count, done, true);
	return keel_read_general(endpoint->receive_cq, next, count, NULL, 0);
}

#define DEFINE_READ(source)                                                                       \
	ssize_t keel_read_##source(struct keel_endpoint *endpoint,                                \
				   struct fi_cq_tagged_entry *entries, size_t count, void *queue) \
	{                                                                                         \
		return read_fast(source, endpoint, entries, count, queue);                        \
	}
KEEL_FAST_SOURCES(DEFINE_READ)
