/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Times 64 MiB messages between two processes on one GPU, beside the driver's own copies within
 * the receiver. The two take turns, and the median of the rounds counts. Run it as
 *
 *	gpu-copy --gpu both --verbose
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdma/fi_tagged.h>

#include "harness.h"

#define SIZE ((size_t)64 << 20)
#define MOST_IN_FLIGHT 8
#define MESSAGES 64 /* in a round */
#define ROUNDS 15
#define SENDER 0

static struct endpoint *endpoint;
static void *descriptor;
static char *buffer, *plain_source;
static int (*copy_async)(void *to, const void *from, size_t length, void *stream);
static int (*synchronize)(void *stream);

static void *in_driver(const char *name)
{
	void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);

	CHECK(function);
	return function;
}

static void open_driver(void)
{
	int (*retain)(void **, int) = in_driver("cuDevicePrimaryCtxRetain");
	int (*make_current)(void *) = in_driver("cuCtxSetCurrent");
	void *context;

	CHECK(!retain(&context, 0) && !make_current(context));
	copy_async = in_driver("cuMemcpyDtoDAsync_v2");
	synchronize = in_driver("cuStreamSynchronize");
}

static void copy_plainly(size_t in_flight)
{
	for (size_t i = 0; rank != SENDER && i < MESSAGES; i++) {
		size_t offset = i % in_flight * SIZE;

		CHECK(!copy_async(buffer + offset, plain_source + offset, SIZE, NULL));
		if ((i + 1) % in_flight == 0)
			CHECK(!synchronize(NULL));
	}
}

static void pass_messages(size_t in_flight)
{
	struct operation operations[MOST_IN_FLIGHT];
	fi_addr_t peer = address_of(endpoint, partner());

	for (size_t done = 0; done < MESSAGES; done += in_flight) {
		for (size_t i = 0; i < in_flight; i++) {
			char *data = buffer + i * SIZE;

			operations[i] = (struct operation){0};
			if (rank == SENDER)
				POST(fi_tsend(endpoint->ep, data, SIZE, descriptor, peer, 0,
					      &operations[i]));
			else
				POST(fi_trecv(endpoint->ep, data, SIZE, descriptor, peer, 0, 0,
					      &operations[i]));
		}
		for (size_t i = 0; i < in_flight; i++)
			while (!operations[i].done)
				progress_endpoint(endpoint, 0);
	}
}

static double time_each(void (*move)(size_t), size_t in_flight)
{
	double start;

	barrier();
	start = seconds_now();
	move(in_flight);
	return (seconds_now() - start) / MESSAGES;
}

static int by_value(const void *one, const void *other)
{
	return (*(const double *)one > *(const double *)other) -
	       (*(const double *)one < *(const double *)other);
}

static double median(double times[ROUNDS])
{
	qsort(times, ROUNDS, sizeof(*times), by_value);
	return times[ROUNDS / 2];
}

static void compare(size_t in_flight)
{
	double plain[ROUNDS], keel[ROUNDS];
	uint64_t by_ipc;

	if (rank == SENDER)
		pattern_fill(buffer, in_flight * SIZE, in_flight, 0);
	pass_messages(in_flight);
	by_ipc = counter(endpoint, "device_ipc_bytes");
	for (int round = 0; round < ROUNDS; round++) {
		plain[round] = time_each(copy_plainly, in_flight);
		keel[round] = time_each(pass_messages, in_flight);
	}
	if (rank == SENDER)
		return;
	pattern_check(buffer, in_flight * SIZE, in_flight, 0);
	CHECK_EQUAL(counter(endpoint, "device_ipc_bytes") - by_ipc, ROUNDS * MESSAGES * SIZE);
	printf("%zu at a time: plain copy %.1f us, keel %.1f us, %.1f%% of the copy's rate\n",
	       in_flight, median(plain) * 1e6, median(keel) * 1e6,
	       100 * median(plain) / median(keel));
}

CASE(gpu, copy_between_processes, .keel_only = true, .seconds = 300)
{
	struct registration *registration;

	use_gpu(true);
	buffer = gpu_allocate(MOST_IN_FLIGHT * SIZE);
	plain_source = gpu_allocate(MOST_IN_FLIGHT * SIZE);
	open_driver();
	endpoint = endpoint_start(SETUP());
	registration = registration_open(endpoint->domain, buffer, MOST_IN_FLIGHT * SIZE);
	descriptor = registration_descriptor(registration);
	compare(1);
	barrier();
	compare(MOST_IN_FLIGHT);
	registration_close(registration);
}
