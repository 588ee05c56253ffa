/* SPDX-License-Identifier: BSD-2-Clause */
/* What the benchmarks' programs share. */
#ifndef KEEL_BENCH_SUPPORT_H
#define KEEL_BENCH_SUPPORT_H

#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

#include "endpoint.h"

void *allocate(size_t size);
void *reserve(size_t size);
size_t parse_number(const char *text, size_t lowest, size_t highest);
double seconds_now(void);

/* Binds the calling thread to one of its allowed processors. On one node there must be two. */
void pin_to_processor(int index, bool same_node);

/* These take the status of an endpoint's call. They return false if it must be tried again. */

static inline bool account_call(const char *name, ssize_t status)
{
	if (status < 0 && status != -EAGAIN)
		errx(EXIT_FAILURE, "%s failed with error %zd", name, status);
	return status >= 0;
}

static inline bool account_send(struct endpoint *endpoint, ssize_t status)
{
	if (!account_call("a send", status))
		return false;
	endpoint->pending += status > 0;
	return true;
}

static inline bool account_receive(struct endpoint *endpoint, ssize_t status)
{
	if (!account_call("a receive", status))
		return false;
	endpoint->pending++;
	return true;
}

static inline void account_poll(struct endpoint *endpoint, ssize_t status)
{
	if (account_call("a poll", status) && !endpoint->has_callbacks)
		endpoint->pending -= status;
}

static inline void poll_one(struct endpoint *endpoint)
{
	account_poll(endpoint, endpoint->poll(endpoint));
}

#endif
