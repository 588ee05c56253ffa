/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Takes calls on a TCP port. Anyone may call, so the number of unfinished calls, the time for each,
 * and the rate of new ones are limited. Every function needs the service thread's lock.
 */
#ifndef KEEL_TRANSPORT_IP_LISTENER_H
#define KEEL_TRANSPORT_IP_LISTENER_H

#include "transport/ip/call.h"

struct keel_listener {
	struct keel_watch watch; /* its descriptor is -1 until it is bound */
	union keel_ip ip;
	/* May keep the socket, by setting the call's descriptor to -1. */
	void (*serve)(struct keel_listener *listener, struct keel_ip_call *call);
	/* Optional. While it is false, new calls wait in the kernel. */
	bool (*has_room)(struct keel_listener *listener);

	struct keel_service *service; /* NULL until it listens */
	struct keel_caller *callers;
	size_t caller_count, accepted;
	uint64_t window_start;
	struct keel_timer pause;
};

static inline void keel_listener_init(struct keel_listener *listener)
{
	*listener = (struct keel_listener){.watch.fd = -1};
}

/* These two report what fails, and return a negative errno. A second binding replaces the first. */
int keel_listener_bind(struct keel_listener *listener, const union keel_ip *ip);
int keel_listener_start(struct keel_listener *listener, struct keel_service *service);

void keel_listener_close(struct keel_listener *listener);

#endif
