/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues. Each shorter entry format is a prefix of the tagged one. */
#include <stdio.h>
#include <stdlib.h>

#include "api/objects.h"
#include "api/unsupported.h"
#include "base/clock.h"
#include "proto/read.h"
#include "proto/wait.h"

/* MPIs ask for as little as 100, and then post from within their completion handlers. */
#define MINIMUM_SIZE 1024
#define DEFAULT_SIZE 16384

/* From API 1.20 on, an error entry ends with the source address. */
#define ERROR_ENTRY_SIZE 80
#define SOURCE_IN_ERRORS FI_VERSION(1, 20)

KEEL_INLINE struct keel_cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct keel_cq, fid);
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
	return keel_read(cq_of(fid), entries, count, sources);
}

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
	return keel_read(cq_of(fid), entries, count, NULL);
}

static void describe_error(struct keel_cq *cq, const struct keel_op *op,
			   struct fi_cq_err_entry *entry)
{
	uint32_t version = cq->domain->fabric->fid.api_version;
	size_t size = op->explanation ? strlen(op->explanation) + 1 : 0;

	memcpy(entry, &op->entry, sizeof(op->entry));
	entry->olen = op->overflow;
	entry->err = entry->prov_errno = op->error;
	if (version && version < FI_VERSION(1, 5)) {
		entry->err_data = op->explanation;
	} else if (entry->err_data_size && entry->err_data) {
		snprintf(entry->err_data, entry->err_data_size, "%s", size ? op->explanation : "");
		entry->err_data_size = MIN(entry->err_data_size, size);
	} else {
		entry->err_data = op->explanation;
		entry->err_data_size = size;
	}
	if (version >= SOURCE_IN_ERRORS)
		memcpy((uint8_t *)entry + ERROR_ENTRY_SIZE, &op->source, sizeof(op->source));
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry,
			  uint64_t flags KEEL_UNUSED)
{
	struct keel_cq *cq = cq_of(fid);
	struct keel_lock *lock = keel_domain_lock(cq->domain);
	bool fast, found;

	if (!entry)
		return -FI_EINVAL;
	fast = keel_lock_enter(lock);
	found = cq->first && cq->first->error;
	if (found) {
		struct keel_op *op = keel_cq_take(cq);

		/* A reused entry still points at the text that is about to be freed. */
		if (cq->explanation && entry->err_data == cq->explanation)
			entry->err_data = NULL;
		describe_error(cq, op, entry);
		free(cq->explanation);
		cq->explanation = op->explanation;
		keel_pool_put(&cq->domain->ops, op);
	}
	keel_lock_leave(lock, fast);
	return found ? 1 : -FI_EAGAIN;
}

static bool has_news(const struct keel_waiter *waiter)
{
	const struct keel_cq *cq = waiter->object;

	return cq->first || atomic_load(&cq->signalled) ||
	       atomic_load(&cq->signals) != waiter->value;
}

/* `signals` is read first and raised last, so that a wait that it ends also clears `signalled`. */
static bool is_signalled(struct keel_cq *cq, const struct keel_waiter *waiter)
{
	bool counted = atomic_load(&cq->signals) != waiter->value;

	return atomic_exchange(&cq->signalled, false) || counted;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			    const void *condition KEEL_UNUSED, int timeout)
{
	struct keel_cq *cq = cq_of(fid);
	struct keel_waiter waiter = {
		.ready = has_news, .object = cq, .value = atomic_load(&cq->signals)};
	uint64_t start = keel_now(), deadline = keel_wait_deadline(timeout);
	ssize_t result;

	if (cq->wait_object == FI_WAIT_NONE)
		return -FI_ENOSYS;
	for (;;) {
		result = cq_readfrom(fid, entries, count, sources);
		if (result != -FI_EAGAIN || is_signalled(cq, &waiter))
			return result;
		result = keel_wait(cq->domain, &waiter, start, deadline);
		if (result)
			return result == -FI_EINTR ? cq_readfrom(fid, entries, count, sources)
						   : -FI_EAGAIN;
	}
}

static ssize_t cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *condition,
			int timeout)
{
	return cq_sreadfrom(fid, entries, count, NULL, condition, timeout);
}

static int cq_signal(struct fid_cq *fid)
{
	struct keel_cq *cq = cq_of(fid);

	if (cq->wait_object == FI_WAIT_NONE)
		return -FI_ENOSYS;
	/* Releasing the lock wakes the sleepers. */
	keel_lock_acquire(keel_domain_lock(cq->domain));
	atomic_store(&cq->signalled, true);
	atomic_fetch_add(&cq->signals, 1);
	keel_lock_release(keel_domain_lock(cq->domain));
	return 0;
}

/* One fi_cq_signal() wakes the descriptor once, or fails one fi_trywait(). */
static bool descriptor_has_news(const struct keel_waiter *waiter)
{
	struct keel_cq *cq = waiter->object;

	return cq->first || atomic_exchange(&cq->signalled, false);
}

const char *keel_error_text(const char *text, char *buffer, size_t size)
{
	if (!buffer || !size)
		return text;
	snprintf(buffer, size, "%s", text);
	return buffer;
}

static const char *cq_strerror(struct fid_cq *fid KEEL_UNUSED, int error, const void *explanation,
			       char *buffer, size_t size)
{
	const char *text = explanation;

	return keel_error_text(text && *text ? text : fi_strerror(error), buffer, size);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	struct keel_cq *cq = cq_of((struct fid_cq *)fid);

	return keel_wait_control(cq->descriptor.fd, cq->wait_object, command, argument);
}

static int cq_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_cq *cq = cq_of((struct fid_cq *)fid);
	struct keel_domain *domain = cq->domain;

	if (atomic_load(&cq->users))
		return -FI_EBUSY;
	keel_lock_acquire(keel_domain_lock(domain));
	keel_wait_close_descriptor(domain, &cq->descriptor);
	while (cq->first) {
		struct keel_op *op = keel_cq_take(cq);

		if (op->error)
			free(op->explanation);
		keel_pool_put(&domain->ops, op);
	}
	keel_lock_release(keel_domain_lock(domain));
	atomic_fetch_sub(&domain->users, 1);
	free(cq->explanation);
	free(cq);
	return 0;
}

static struct fi_ops cq_fid_ops = KEEL_FID_OPS(cq_close, keel_no_bind, cq_control);

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

void keel_cq_find_single_endpoint(struct keel_cq *cq)
{
	struct keel_endpoint *endpoint;
	size_t count = 0;

	DL_FOREACH(cq->domain->endpoints, endpoint) {
		if (endpoint->send_cq == cq || endpoint->receive_cq == cq) {
			cq->single = endpoint;
			count++;
		}
	}
	if (count != 1)
		cq->single = &keel_no_single_endpoint;
	cq->takes_entries =
		cq->single->receive_cq == cq && cq->entry_size == sizeof(struct fi_cq_tagged_entry);
}

int keel_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
		 void *context)
{
	KEEL_UNCANCELLABLE;
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct keel_cq *cq;
	int error;

	if (!attr || !result || attr->format >= count_of(entry_sizes))
		return -FI_EINVAL;
	if (attr->flags & ~FI_AFFINITY)
		return -FI_EBADFLAGS;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->descriptor = (struct keel_waiter){.ready = descriptor_has_news, .object = cq};
	error = keel_wait_open_descriptor(&cq->descriptor, attr->wait_obj);
	if (error) {
		free(cq);
		return error;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &cq_fid_ops}, &cq_ops};
	cq->domain = keel_domain_of(domain);
	cq->single = &keel_no_single_endpoint;
	cq->end = &cq->first;
	cq->room =
		attr->size ? (ssize_t)MIN(MAX(attr->size, MINIMUM_SIZE), SSIZE_MAX) : DEFAULT_SIZE;
	cq->entry_size = entry_sizes[attr->format];
	cq->wait_object = attr->wait_obj;
	atomic_fetch_add(&cq->domain->users, 1);
	*result = &cq->fid;
	return 0;
}
