/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends messages to ourselves through libfabric, and checks the bytes and the path. */
#include <stdlib.h>
#include <string.h>

#include "hca/selection.h"
#include "node/steps.h"
#include "options.h"
#include "support/child.h"
#include "support/endpoint.h"

#define LARGEST (1 << 20)

/* Inline, several packets, and a rendezvous. */
static const size_t sizes[] = {8, 20000, LARGEST};

/* Returns what went wrong, or NULL. */
static const char *transfer(struct endpoint *endpoint, fi_addr_t self, size_t size,
			    uint64_t deadline)
{
	uint8_t *source = allocate(size), *target = allocate(size);
	struct fi_cq_tagged_entry completion;
	const char *fault = NULL;
	ssize_t result;

	pattern_fill(source, size);
	result = fi_trecv(endpoint->ep, target, size, NULL, FI_ADDR_UNSPEC, size, 0, NULL);
	if (!result)
		result = fi_tsend(endpoint->ep, source, size, NULL, self, size, NULL);
	for (int awaited = 2; awaited && result >= 0; awaited -= result > 0) {
		result = endpoint_poll(endpoint, &completion);
		if (!result && keel_now() >= deadline)
			result = -FI_ETIMEDOUT;
	}
	if (result < 0)
		fault = fi_strerror(-result);
	else if (memcmp(source, target, size) != 0)
		fault = "it arrived with wrong bytes";
	/* After a fault the buffers may still be in use, until the process ends. */
	if (!fault) {
		free(source);
		free(target);
	}
	return fault; /* NOLINT(clang-analyzer-unix.Malloc) */
}

static bool took_shared_memory(struct endpoint *endpoint, fi_addr_t self)
{
	struct fi_keel_peer peer = {.size = sizeof(peer)};

	endpoint->keel->peer(endpoint->ep, self, &peer);
	return peer.path == FI_KEEL_PATH_SHM;
}

static void judge_counters(json_t *report, struct endpoint *endpoint, const char *place)
{
	uint64_t halvings = 0, refusals = 0, recoveries = 0;

	endpoint->keel->counter(endpoint->ep, "queue_halvings", &halvings);
	endpoint->keel->counter(endpoint->ep, "registration_failures", &refusals);
	endpoint->keel->counter(endpoint->ep, "recoveries", &recoveries);
	if (halvings || refusals)
		follows(find(report, "loopback", VERDICT_WARNING,
			     "raise the locked-memory limit if it is low; otherwise the adapter's "
			     "tables "
			     "are full, so see dmesg",
			     "%s pins too little memory: %s", place,
			     halvings ? "its queues had to be made smaller"
				      : "a message had to be copied"),
			"locked-memory");
	if (recoveries)
		find(report, "loopback", VERDICT_WARNING, "see dmesg and the port's error counters",
		     "%s had to reconnect: %s", place, complaints());
}

/* An adapter that cannot be used is not to spoil the verdict on shared memory. */
static void exclude_adapters(json_t *report)
{
	char list[KEEL_DEVICE_LIST_SIZE] = "";
	size_t count = 0;

	clear_settings();
	EACH(adapter, array_of(report, "adapters"))
		if (count++ < KEEL_MAX_CHOICES)
			keel_append(list, sizeof(list), "%c%s", *list ? ',' : '^',
				    text_of(adapter, "name"));
	setenv("FI_KEEL_DEVICE", list, true);
}

void check_loopback(json_t *report, const char *port)
{
	uint64_t deadline = keel_now() + step_time_limit() / 2;
	const char *place = port ? port : "shared memory", *fault;
	struct endpoint endpoint;
	fi_addr_t self;

	if (!port)
		exclude_adapters(report);
	fault = endpoint_open(&endpoint, port);
	if (fault) {
		follows(find(report, "loopback", VERDICT_FAILURE,
			     "mend the findings above first; FI_LOG_LEVEL=info fi_info -p keel "
			     "shows more",
			     "no endpoint opens on %s: %s", place, fault),
			"locked-memory,driver,choice");
		return;
	}
	self = endpoint_add_peer(&endpoint, &endpoint.address);
	for (size_t i = 0; i < count_of(sizes); i++) {
		fault = transfer(&endpoint, self, sizes[i], deadline);
		if (fault) {
			const char *complaint = complaints();

			find(report, "loopback", VERDICT_FAILURE,
			     "see dmesg; with a direct driver, try again with FI_KEEL_DRIVER=verbs",
			     "a message of %zu bytes failed on %s: %s%s%s", sizes[i], place, fault,
			     *complaint ? "; " : "", complaint);
			return;
		}
	}
	find(report, "loopback", VERDICT_OK, NULL,
	     "%s%smessages of up to 1 MiB came back intact through %s", port ? port : "",
	     port ? ": " : "",
	     took_shared_memory(&endpoint, self) ? "shared memory" : "the adapter");
	judge_counters(report, &endpoint, place);
	EACH(entry, array_of(report, "ports"))
		if (!strcmp(text_of(entry, "name"), place))
			json_object_set_new(entry, "ready", json_true());
}
