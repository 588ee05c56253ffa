/* SPDX-License-Identifier: BSD-2-Clause */
/* keel's threads start and work whatever the process has set up for its own threads. */
#include <dlfcn.h>
#include <pthread.h>

#include "harness.h"

/* The receiver sleeps, so its service thread connects, registers and moves the message. */
static void pass_to_a_sleeper(void)
{
	const struct message message = {.length = MIB};
	struct endpoint *endpoint = endpoint_start(SETUP(.wait = FI_WAIT_UNSPEC));
	struct transfer *receive;

	if (!rank) {
		send_message(endpoint, 1, &message);
		return;
	}
	receive = post_receive(endpoint, 0, &message);
	while (!receive->operation.done)
		progress_endpoint(endpoint, -1);
	finish_receive(receive, 0, &message);
}

/* As when ulimit -s is above ulimit -v, but without a limit that the sanitizers cannot bear. */
CASE(stacks, default_too_large_to_map, .keel_only = true)
{
	pthread_attr_t attributes;

	CHECK_OK(pthread_attr_init(&attributes));
	CHECK_OK(pthread_attr_setstacksize(&attributes, (size_t)1 << 60));
	CHECK_OK(pthread_setattr_default_np(&attributes));
	CHECK_OK(pthread_attr_destroy(&attributes));
	pass_to_a_sleeper();
}

/* As in a Fortran program with large threadprivate arrays. */
CASE(stacks, large_static_tls, .keel_only = true,
     .environment = {"GLIBC_TUNABLES=glibc.rtld.optional_static_tls=4194304"})
{
	size_t (*minimum)(const pthread_attr_t *) = dlsym(RTLD_DEFAULT, "__pthread_get_minstack");

	if (!minimum || minimum(&(pthread_attr_t){0}) < 4 * MIB)
		skip("this C library's static TLS cannot be enlarged");
	pass_to_a_sleeper();
}
