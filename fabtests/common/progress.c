/* SPDX-License-Identifier: BSD-2-Clause */
#include "progress.h"

#include <sched.h>
#include <string.h>

#define BATCH 16
#define POLLS_PER_YIELD 8
#define A_WHILE_SECONDS 0.02

static _Thread_local struct endpoint *only_endpoint;

static size_t entry_size(enum fi_cq_format format)
{
	switch (format) {
	case FI_CQ_FORMAT_CONTEXT:
		return sizeof(struct fi_cq_entry);
	case FI_CQ_FORMAT_MSG:
		return sizeof(struct fi_cq_msg_entry);
	case FI_CQ_FORMAT_DATA:
		return sizeof(struct fi_cq_data_entry);
	default:
		return sizeof(struct fi_cq_tagged_entry);
	}
}

static void deliver(struct endpoint *endpoint, const struct fi_cq_err_entry *entry,
		    fi_addr_t source)
{
	struct operation *operation =
		entry->op_context ? entry->op_context : endpoint->remote_event;

	if (entry->err && !(operation && operation->may_fail))
		FAIL("an operation failed: %s: %s", fi_strerror(entry->err),
		     fi_cq_strerror(endpoint->cq, entry->prov_errno, entry->err_data, NULL, 0));
	if (!operation || (operation->silent && !entry->err))
		FAIL("an entry that was not asked for: %s",
		     fi_tostr(&entry->flags, FI_TYPE_CQ_EVENT_FLAGS));
	if (operation->on_entry) {
		operation->on_entry(operation, entry, source);
		return;
	}
	if (operation->done)
		FAIL("an operation completed twice");
	if (operation->outgoing)
		buffer_scribble(operation->outgoing);
	operation->entry = *entry;
	if (entry->err == FI_EADDRNOTAVAIL)
		memcpy(operation->stranger, entry->err_data,
		       MIN(entry->err_data_size, ADDRESS_LIMIT));
	operation->source = source;
	operation->done = true;
}

static size_t deliver_error(struct endpoint *endpoint)
{
	char details[1024];
	struct fi_cq_err_entry entry = {.err_data = details, .err_data_size = sizeof(details)};
	ssize_t count = fi_cq_readerr(endpoint->cq, &entry, 0);

	/* Another thread may have taken it. */
	if (count == -FI_EAGAIN && endpoint->setup.thread_safe)
		return 0;
	CHECK_RETURNS(count, 1);
	CHECK(entry.err > 0);
	CHECK_THAT(entry.err_data_size, <=, sizeof(details));
	deliver(endpoint, &entry, FI_ADDR_NOTAVAIL);
	return 1;
}

static ssize_t read_entries(struct fid_cq *cq, void *entries, fi_addr_t *sources, int timeout)
{
	if (timeout)
		return sources ? fi_cq_sreadfrom(cq, entries, BATCH, sources, NULL, timeout)
			       : fi_cq_sread(cq, entries, BATCH, NULL, timeout);
	return sources ? fi_cq_readfrom(cq, entries, BATCH, sources)
		       : fi_cq_read(cq, entries, BATCH);
}

size_t progress_endpoint(struct endpoint *endpoint, int timeout)
{
	size_t size = entry_size(endpoint->setup.cq_format);
	bool with_sources = endpoint->setup.caps & FI_SOURCE;
	struct fi_cq_tagged_entry entries[BATCH];
	fi_addr_t sources[BATCH];
	ssize_t count = read_entries(endpoint->cq, entries, with_sources ? sources : NULL, timeout);

	if (count == -FI_EAGAIN)
		return 0;
	if (count == -FI_EAVAIL)
		return deliver_error(endpoint);
	if (count <= 0 || count > BATCH)
		FAIL("reading the CQ returned %zd", count);
	for (ssize_t i = 0; i < count; i++) {
		struct fi_cq_err_entry entry = {0};

		/* Each format is the start of the next larger one. */
		memcpy(&entry, (char *)entries + i * size, size);
		deliver(endpoint, &entry, with_sources ? sources[i] : FI_ADDR_NOTAVAIL);
	}
	return count;
}

void progress_only(struct endpoint *endpoint)
{
	only_endpoint = endpoint;
}

size_t progress(void)
{
	size_t count = 0;

	if (only_endpoint)
		return progress_endpoint(only_endpoint, 0);
	for (struct endpoint *endpoint = open_endpoints; endpoint; endpoint = endpoint->next)
		if (!endpoint->setup.cq_of)
			count += progress_endpoint(endpoint, 0);
	return count;
}

void spin(void)
{
	static _Thread_local unsigned empty_polls;

	if (!progress() && ++empty_polls % POLLS_PER_YIELD == 0)
		sched_yield();
}

void spin_a_while(void)
{
	double end = seconds_now() + A_WHILE_SECONDS * options.time_scale;

	while (seconds_now() < end)
		spin();
	progress();
}

void await(struct operation *operation)
{
	while (!operation->done)
		spin();
}

void check_entry_flags(const struct fi_cq_err_entry *entry, uint64_t flags)
{
	uint64_t telling = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ |
			   FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

	/* Some providers call a tagged message a message, too. */
	if (flags & FI_TAGGED)
		telling &= ~FI_MSG;
	/* The flag has a meaning only where data arrives. */
	if (flags & (FI_RECV | FI_REMOTE_WRITE))
		telling |= FI_REMOTE_CQ_DATA;
	CHECK_EQUAL(entry->flags & telling, flags);
}
