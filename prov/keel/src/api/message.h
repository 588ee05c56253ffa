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

/* The general paths. The first takes a request whose buffers are set. */
ssize_t keel_message_send(struct keel_endpoint *endpoint, const struct keel_request *request);
ssize_t keel_message_send_vector(struct keel_endpoint *endpoint, const struct iovec *parts,
				 void *const *descriptors, size_t count,
				 struct keel_request *request);
ssize_t keel_message_receive(struct keel_endpoint *endpoint, const struct iovec *parts,
			     void *const *descriptors, size_t count, struct keel_request *request);

/* Wakes a peer, and leaves the lock that keel_lock_try_enter() has taken. Returns 0. */
ssize_t keel_message_wake(struct keel_endpoint_peer *sleeper);

/* Tries the fast send without a call. False leaves the rest to keel_message_send_buffer(). */
KEEL_INLINE bool keel_message_send_leaf(struct keel_endpoint *endpoint,
					const struct keel_fast_send *send, ssize_t *result)
{
	struct keel_lock *lock = keel_engine_lock(endpoint->engine);
	struct keel_endpoint_peer *peer;
	enum keel_fast_result sent;

	if (keel_unlikely(send->length > KEEL_SHORT_PAYLOAD) || !keel_lock_try_enter(lock))
		return false;
	peer = keel_fast_peer(endpoint, send);
	sent = keel_likely(peer) ? keel_fast_send(true, endpoint, peer, send) : KEEL_FAST_REFUSED;
	if (sent == KEEL_FAST_SENT_TO_SLEEPER) {
		*result = keel_message_wake(peer);
		return true;
	}
	keel_lock_leave_fast(lock);
	*result = 0;
	return sent;
}

KEEL_INLINE ssize_t keel_message_send_buffer(struct keel_endpoint *endpoint,
					     const struct keel_fast_send *send, void *descriptor)
{
	struct keel_lock *lock = keel_engine_lock(endpoint->engine);
	struct keel_request request;

	if (send->length <= KEEL_MAX_PAYLOAD && !keel_may_be_on_gpu(descriptor)) {
		bool fast = keel_lock_enter(lock);
		struct keel_endpoint_peer *peer = keel_fast_peer(endpoint, send);
		bool sent = peer && keel_fast_send(false, endpoint, peer, send);

		keel_lock_leave(lock, fast);
		if (sent)
			return 0;
	}
	keel_buffers_set(&request.buffers, send->buffer, send->length);
	if (keel_may_be_on_gpu(descriptor) &&
	    keel_buffers_describe(endpoint, &request.buffers, &descriptor))
		return -FI_EINVAL;
	request.address = send->address;
	request.tag = send->tag;
	request.data = send->data;
	request.context = send->context;
	request.flags =
		keel_flags_of_has(send->has) | (send->inject ? FI_INJECT : endpoint->send_flags);
	return keel_message_send(endpoint, &request);
}

/* Defines a call that sends one buffer: a leaf function, and a second for what that refuses. */
#define KEEL_DEFINE_SEND(name, descriptor, parameters, arguments, ...)                         \
	static KEEL_NOINLINE ssize_t name##_rest parameters                                    \
	{                                                                                      \
		return keel_message_send_buffer(keel_endpoint_of(fid),                         \
						KEEL_FAST_SEND(__VA_ARGS__), descriptor);      \
	}                                                                                      \
                                                                                               \
	static ssize_t name parameters                                                         \
	{                                                                                      \
		ssize_t result;                                                                \
                                                                                               \
		if (!keel_may_be_on_gpu(descriptor) &&                                         \
		    keel_message_send_leaf(keel_endpoint_of(fid), KEEL_FAST_SEND(__VA_ARGS__), \
					   &result))                                           \
			return result;                                                         \
		return name##_rest arguments;                                                  \
	}
#define KEEL_FAST_SEND(...)        \
	(&(struct keel_fast_send){ \
		.buffer = buffer, .length = length, .address = address, __VA_ARGS__})

/* For a receive that the fast post, without a call, has turned down. */
ssize_t keel_message_receive_rest(struct keel_endpoint *endpoint,
				  const struct keel_fast_receive *receive);

KEEL_INLINE ssize_t keel_message_receive_buffer(struct keel_endpoint *endpoint, bool tagged,
						void *buffer, size_t length, fi_addr_t address,
						uint64_t tag, const uint64_t *ignore,
						void *const *context)
{
#define KEEL_FAST_RECEIVE \
	(&(struct keel_fast_receive){tagged, buffer, length, address, tag, ignore, context})
	struct keel_engine *engine = endpoint->engine;

	if (keel_lock_try_enter(keel_engine_lock(engine))) {
		bool posted = keel_fast_post(true, engine, endpoint, KEEL_FAST_RECEIVE);

		keel_lock_leave_fast(keel_engine_lock(engine));
		if (posted)
			return 0;
	}
	return keel_message_receive_rest(endpoint, KEEL_FAST_RECEIVE);
#undef KEEL_FAST_RECEIVE
}

static inline uint64_t keel_explicit_receive_flags(struct keel_endpoint *endpoint, uint64_t flags)
{
	return (flags & ~KEEL_IGNORED_RECEIVE_FLAGS) | endpoint->receive_completion;
}

#endif
