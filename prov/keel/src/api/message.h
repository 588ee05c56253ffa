/* SPDX-License-Identifier: BSD-2-Clause */
/* What untagged and tagged calls have in common. */
#ifndef KEEL_API_MESSAGE_H
#define KEEL_API_MESSAGE_H

#include "api/transfer.h"

/*
 * A receive completes with its data in place, which meets either completion level. MPIs also pass
 * the other two, which mean nothing on a receive.
 */
#define KEEL_IGNORED_RECEIVE_FLAGS \
	(FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MORE | FI_REMOTE_CQ_DATA)

ssize_t keel_message_send(struct keel_endpoint *endpoint, const struct iovec *parts, size_t count,
			  struct keel_request *request);
ssize_t keel_message_receive(struct keel_endpoint *endpoint, const struct iovec *parts,
			     size_t count, struct keel_request *request);

/* A send of one buffer that keel_send_tiny() has turned down. */
KEEL_INLINE ssize_t keel_message_send_buffer(struct keel_endpoint *endpoint, fi_addr_t address,
					     const struct keel_quick_send *send)
{
	struct keel_lock *lock = keel_domain_lock(endpoint->domain);
	bool biased = keel_lock_enter(lock);
	bool sent = keel_send_short(endpoint, address, send);
	struct keel_request request;

	if (!sent) {
		keel_buffers_set(&request.buffers, send->buffer, send->length);
		request.address = address;
		request.tag = send->tag;
		request.data = send->data;
		request.context = send->context;
		request.flags = keel_flags_of_has(send->has) |
				(send->inject ? FI_INJECT : endpoint->send_flags);
		sent = !send->inject && keel_send_long(endpoint, &request);
	}
	keel_lock_leave(lock, biased);
	return sent ? 0
		    : keel_message_send(endpoint,
					&(struct iovec){(void *)send->buffer, send->length}, 1,
					&request);
}

/* Entered with the lock's bias held. Returns 0. */
ssize_t keel_message_wake(struct keel_peer *peer);

/* False leaves the rest to keel_message_send_buffer(). */
KEEL_INLINE bool keel_message_send_tiny(struct keel_endpoint *endpoint, fi_addr_t address,
					const struct keel_quick_send *send, ssize_t *result)
{
	struct keel_lock *lock = keel_domain_lock(endpoint->domain);
	struct keel_peer *peer;

	if (keel_unlikely(send->length > KEEL_TINY) || !keel_lock_try_enter(lock))
		return false;
	peer = keel_send_quick_peer(endpoint, address, send);
	switch (keel_likely(peer) ? keel_send_tiny(endpoint, peer, send) : KEEL_TINY_REFUSED) {
	case KEEL_TINY_SENT:
		keel_lock_leave_biased(lock);
		*result = 0;
		return true;
	case KEEL_TINY_SENT_TO_SLEEPER:
		*result = keel_message_wake(peer);
		return true;
	default:
		return false;
	}
}

/*
 * Defines a call that sends one buffer. The quick path is in the function itself. The rest is in
 * a twin with the same parameters, so that falling back is a jump and costs it no register.
 */
#define KEEL_DEFINE_SEND(name, parameters, arguments, ...)                                  \
	static KEEL_NOINLINE ssize_t name##_general parameters                              \
	{                                                                                   \
		return keel_message_send_buffer(keel_endpoint_of(fid), address,             \
						&(struct keel_quick_send){.buffer = buffer, \
									  .length = length, \
									  __VA_ARGS__});    \
	}                                                                                   \
                                                                                            \
	static ssize_t name parameters                                                      \
	{                                                                                   \
		ssize_t result;                                                             \
                                                                                            \
		if (keel_message_send_tiny(keel_endpoint_of(fid), address,                  \
					   &(struct keel_quick_send){.buffer = buffer,      \
								     .length = length,      \
								     __VA_ARGS__},          \
					   &result))                                        \
			return result;                                                      \
		return name##_general arguments;                                            \
	}

/* False leaves the rest to keel_message_receive_short(). */
KEEL_INLINE bool keel_message_receive_quick(struct keel_endpoint *endpoint,
					    const struct keel_quick_receive *receive)
{
	struct keel_domain *domain = endpoint->domain;

	if (!keel_lock_try_enter(keel_domain_lock(domain)) ||
	    !keel_receive_quick(domain, endpoint, receive, false))
		return false;
	keel_lock_leave_biased(keel_domain_lock(domain));
	return true;
}

/* The same behind waiting messages, or with the mutex. False leaves the rest to
 * keel_message_receive(). */
KEEL_INLINE bool keel_message_receive_short(struct keel_endpoint *endpoint,
					    const struct keel_quick_receive *receive)
{
	struct keel_lock *lock = keel_domain_lock(endpoint->domain);
	bool biased = keel_lock_enter(lock);
	bool posted = keel_receive_quick(endpoint->domain, endpoint, receive, true);

	keel_lock_leave(lock, biased);
	return posted;
}

static inline uint64_t keel_explicit_receive_flags(struct keel_endpoint *endpoint, uint64_t flags)
{
	return (flags & ~KEEL_IGNORED_RECEIVE_FLAGS) | keel_ep_of(endpoint)->receive_completion;
}

#endif
