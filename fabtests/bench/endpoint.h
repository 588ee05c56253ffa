/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tagged messages and RMA to one peer at a time. fabric.c implements this with libfabric, ucx.c
 * with UCX and mpi.c in part with MPI, so that every stack is measured by the same loop. Any
 * failure ends the program.
 */
#ifndef KEEL_BENCH_ENDPOINT_H
#define KEEL_BENCH_ENDPOINT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* How many messages a benchmark sends in a row, and the most that one poll completes. */
#define WINDOW 32

struct address {
	_Alignas(uint64_t) uint8_t bytes[4096];
};

/*
 * The calls are chosen when the endpoint opens and return the library's own status, so that
 * hardly an instruction of the benchmark's is counted as the library's. A negative status is an
 * error, and -EAGAIN means to try again.
 */
struct endpoint {
	/* Returns 0 if the message has gone, or more if poll() will complete it. */
	ssize_t (*send)(struct endpoint *endpoint, const void *data, size_t size, uint64_t tag);
	ssize_t (*post_receive)(struct endpoint *endpoint, void *data, size_t size, uint64_t tag);
	/* Returns how many operations have completed, unless callbacks count them. */
	int (*poll)(struct endpoint *endpoint);
	bool has_callbacks;
	/* Operations that have yet to complete; kept by the account_ functions and callbacks. */
	size_t pending;
	/* Optional, and not measured: checks what a poll has reported beside its completions. */
	void (*check_poll)(struct endpoint *endpoint, int completions);
	/* Reads one of keel's counters; NULL for UCX and MPI. */
	uint64_t (*keel_counter)(struct endpoint *endpoint, const char *name);
	/* Sends and receives that pair.c has posted, which a bound counter must reach. */
	uint64_t operations;
	/* The put or the get, as the endpoint's call says. Both return as send() does. */
	ssize_t (*rma)(struct endpoint *endpoint, void *data, size_t size, uint64_t remote_address);
	/* Completes when all earlier puts have landed; NULL if their own completions say so. */
	ssize_t (*flush)(struct endpoint *endpoint);
};

/*
 * stack is a libfabric provider, or a list of UCX's transports. call says how to send: "inject"
 * (a plain send if message_size is too large for that), and for libfabric also "injectdata", with
 * directed receives, or "senddata", with those and delivery-complete. These are "inject" with one
 * difference: "counter" binds a counter, "readfrom" asks for sources, "thread-safe" for
 * FI_THREAD_SAFE, "hmem" for FI_HMEM, and with "shared-cq" an endpoint that opens beside this one
 * uses its CQ. "put" and "get" add that kind of RMA, for either library.
 */
struct endpoint *endpoint_open(const char *stack, const char *call, size_t message_size);

/* Chooses again between inject and a plain send, for messages of up to this size. */
void endpoint_expect_size(struct endpoint *endpoint, size_t message_size);

/* Another endpoint like `owner`, in the same domain or context. It must be closed before that. */
struct endpoint *endpoint_open_beside(struct endpoint *owner);
void endpoint_address(struct endpoint *endpoint, struct address *address);

/* Messages go to the peer that was connected last, unless another is selected by its handle. */
uint64_t endpoint_connect(struct endpoint *endpoint, const struct address *peer);
void endpoint_select(struct endpoint *endpoint, uint64_t peer);

/* Registers memory of `target` for the RMA of `initiator`, which has connected to it. */
void endpoint_expose(struct endpoint *target, void *memory, size_t size,
		     struct endpoint *initiator);
void endpoint_close(struct endpoint *endpoint);

/* The name and version of the library that is loaded. */
void print_library_version(void);

#endif
