/* SPDX-License-Identifier: BSD-2-Clause */
/* What every data transfer call does around its protocol function. */
#ifndef KEEL_API_TRANSFER_H
#define KEEL_API_TRANSFER_H

#include "api/descriptor.h"
#include "api/limits.h"
#include "api/objects.h"
#include "base/yield.h"
#include "proto/directory.h"
#include "proto/progress.h"

#define KEEL_SEND_FLAGS (KEEL_SEND_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE | FI_TRIGGER)

/* Returns the call's result, got under the lock. After -FI_EAGAIN it makes progress and retries. */
#define KEEL_TRANSFER(endpoint, call)                                                          \
	for (;;) {                                                                             \
		struct keel_lock *lock_ = keel_engine_lock((endpoint)->engine);                \
		bool fast_ = keel_lock_enter(lock_), idle_ = false, naps_ = false;             \
		ssize_t result_ = (endpoint)->av_table ? (call) : -FI_EOPBADSTATE;             \
                                                                                               \
		if (keel_unlikely(result_ == -FI_EAGAIN)) {                                    \
			idle_ = keel_progress_engine((endpoint)->engine, (endpoint)->send_cq); \
			(endpoint)->stand_in->awaits_lookup = false;                           \
			result_ = (call);                                                      \
			naps_ = (endpoint)->stand_in->awaits_lookup;                           \
		}                                                                              \
		keel_lock_leave(lock_, fast_);                                                 \
		if (idle_ && result_ == -FI_EAGAIN)                                            \
			keel_yield();                                                          \
		if (!naps_)                                                                    \
			return result_;                                                        \
		keel_directory_nap();                                                          \
	}

/* For the calls that take flags, in which the defaults play no part. */
static inline uint64_t keel_explicit_send_flags(struct keel_endpoint *endpoint, uint64_t flags)
{
	return flags | keel_ep_of(endpoint)->send_completion;
}

#endif
