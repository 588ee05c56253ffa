/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues. Each shorter entry format is a prefix of the tagged one. */
#include <stdio.h>
#include <stdlib.h>

#include "api/format.h"
#include "api/objects.h"
#include "api/unsupported.h"
#include "base/clock.h"
#include "proto/read.h"

/* MPIs ask for as little as 100, and then post from within their completion handlers. */
#define MINIMUM_SIZE 1024
#define DEFAULT_SIZE 16384

/* From API 1.20 on, an error entry ends with the source address. */
#define ERROR_ENTRY_SIZE 80
#define SOURCE_IN_ERRORS FI_VERSION(1, 20)

/* Each engine that feeds a CQ queues its own completions, so that it needs no other's lock. */
struct cq {
	struct keel_cq first; /* the oldest share; it has no engine until it is used */
	struct keel_waitable waitable;
	struct keel_domain *domain;
	struct fid_wait *wait_set;
	ssize_t size;
	size_t entry_size;
	struct keel_share *_Atomic turn; /* the share that the next read starts with, or NULL */

	atomic_bool signalled;	  /* until one waiter has taken it */
	_Atomic uint64_t signals; /* counts fi_cq_signal() calls; each ends all waits under way */
	char *explanation;	  /* of the last error that was read; needs the waitable's mutex */
	atomic_size_t users;
};

KEEL_INLINE struct cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct cq, first.fid);
}

static struct cq *cq_with(struct keel_waitable *waitable)
{
	return container_of(waitable, struct cq, waitable);
}

static struct keel_cq *queue_of(const struct keel_share *share)
{
	return container_of(share, struct keel_cq, share);
}

static ssize_t readfrom_one_share(struct fid_cq *fid, void *entries, size_t count,
				  fi_addr_t *sources)
{
	return keel_read(&cq_of(fid)->first, entries, count, sources);
}

static ssize_t read_one_share(struct fid_cq *fid, void *entries, size_t count)
{
	return keel_read(&cq_of(fid)->first, entries, count, NULL);
}

/* The shares take turns, so that a busy one does not starve the others. */
static ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
	struct cq *cq = cq_of(fid);
	struct keel_share *turn = atomic_load(&cq->turn), *head = atomic_load(&cq->waitable.shares);
	struct keel_share *start = turn ? turn : head, *share = start;
	ssize_t found = -FI_EAGAIN;

	while (share) {
		struct keel_share *next = atomic_load(&share->next);
		ssize_t result = keel_read(queue_of(share), entries, count, sources);

		if (result != -FI_EAGAIN && count) {
			atomic_store_explicit(&cq->turn, next, memory_order_release);
			return result;
		}
		if (result != -FI_EAGAIN && found != -FI_EAVAIL)
			found = result;
		share = next ? next : head;
		share = share == start ? NULL : share;
	}
	return found;
}

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
	return cq_readfrom(fid, entries, count, NULL);
}

/*
 * Turns what keel_source_note_stranger() has left into the domain's format, and returns its size.
 */
static size_t describe_stranger(const struct cq *cq, char *data)
{
	uint32_t format = cq->domain->address_format;
	struct keel_address addresses[2];

	memcpy(addresses, data, sizeof(addresses));
	if (format == FI_FORMAT_UNSPEC)
		return sizeof(*addresses);
	return addresses[1].version
		       ? keel_format_write(format, &addresses[1], data, sizeof(addresses))
		       : 0;
}

static void describe_error(const struct cq *cq, const struct keel_op *op,
			   struct fi_cq_err_entry *entry)
{
	uint32_t version = cq->domain->fabric->fid.api_version;
	bool is_text = op->error != FI_EADDRNOTAVAIL;
	size_t size = 0;

	if (op->explanation)
		size = is_text ? strlen(op->explanation) + 1
			       : describe_stranger(cq, op->explanation);
	memcpy(entry, &op->entry, sizeof(op->entry));
	entry->olen = op->overflow;
	entry->err = entry->prov_errno = op->error;
	if (version && version < FI_VERSION(1, 5)) {
		entry->err_data = op->explanation;
	} else if (entry->err_data_size && entry->err_data) {
		if (is_text)
			snprintf(entry->err_data, entry->err_data_size, "%s",
				 size ? op->explanation : "");
		else
			keel_copy(entry->err_data, op->explanation,
				  MIN(entry->err_data_size, size));
		entry->err_data_size = MIN(entry->err_data_size, size);
	} else {
		entry->err_data = op->explanation;
		entry->err_data_size = size;
	}
	if (version >= SOURCE_IN_ERRORS)
		memcpy((uint8_t *)entry + ERROR_ENTRY_SIZE, &op->source, sizeof(op->source));
}

static bool take_error(struct cq *cq, struct keel_cq *queue, struct fi_cq_err_entry *entry)
{
	struct keel_engine *engine = queue->share.engine;
	bool fast = keel_lock_enter(keel_engine_lock(engine));
	bool found = queue->first && queue->first->error;

	if (found) {
		struct keel_op *op = keel_cq_take(queue);

		pthread_mutex_lock(&cq->waitable.mutex);
		/* A reused entry still points at the text that is about to be freed. */
		if (cq->explanation && entry->err_data == cq->explanation)
			entry->err_data = NULL;
		describe_error(cq, op, entry);
		free(cq->explanation);
		cq->explanation = op->explanation;
		pthread_mutex_unlock(&cq->waitable.mutex);
		keel_pool_put(&engine->ops, op);
	}
	keel_lock_leave(keel_engine_lock(engine), fast);
	return found;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry,
			  uint64_t flags KEEL_UNUSED)
{
	struct cq *cq = cq_of(fid);

	if (!entry)
		return -FI_EINVAL;
	KEEL_FOR_EACH_SHARE(&cq->waitable, share)
		if (take_error(cq, queue_of(share), entry))
			return 1;
	return -FI_EAGAIN;
}

static bool has_entries(const struct keel_share *share)
{
	return queue_of(share)->first;
}

static bool may_be_signalled(struct keel_waitable *waitable, const struct keel_goal *goal)
{
	struct cq *cq = cq_with(waitable);

	return atomic_load(&cq->signalled) || atomic_load(&cq->signals) != goal->value;
}

/* `signals` is read first and raised last, so that a wait that it ends also clears `signalled`. */
static bool is_signalled(struct cq *cq, const struct keel_goal *goal)
{
	bool counted = atomic_load(&cq->signals) != goal->value;

	return atomic_exchange(&cq->signalled, false) || counted;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			    const void *condition KEEL_UNUSED, int timeout)
{
	struct cq *cq = cq_of(fid);
	struct keel_goal goal = {.has_news = may_be_signalled, .value = atomic_load(&cq->signals)};
	uint64_t start = keel_now(), deadline = keel_wait_deadline(timeout);
	ssize_t result;

	if (cq->waitable.wait_object == FI_WAIT_NONE)
		return -FI_ENOSYS;
	for (;;) {
		result = cq_readfrom(fid, entries, count, sources);
		if (result != -FI_EAGAIN || is_signalled(cq, &goal))
			return result;
		result = keel_wait(&cq->waitable, &goal, start, deadline);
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

/* One fi_cq_signal() wakes the descriptor once, or fails one fi_trywait(). */
static int cq_signal(struct fid_cq *fid)
{
	struct cq *cq = cq_of(fid);

	if (cq->waitable.wait_object == FI_WAIT_NONE)
		return -FI_ENOSYS;
	atomic_store(&cq->signalled, true);
	atomic_fetch_add(&cq->signals, 1);
	keel_waitable_alert(&cq->waitable, &cq->signalled);
	return 0;
}

static bool take_signal(struct keel_waitable *waitable, const struct keel_goal *goal KEEL_UNUSED)
{
	return atomic_exchange(&cq_with(waitable)->signalled, false);
}

int keel_cq_try_wait(struct fid *fid)
{
	return keel_wait_try(&cq_of((struct fid_cq *)fid)->waitable,
			     &(struct keel_goal){.has_news = take_signal});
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
	const char *text = error == FI_EADDRNOTAVAIL ? NULL : explanation;

	return keel_error_text(text && *text ? text : fi_strerror(error), buffer, size);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	const struct keel_waitable *waitable = &cq_of((struct fid_cq *)fid)->waitable;

	return keel_wait_control(waitable->fd, waitable->wait_object, command, argument);
}

static void drop_entries(struct keel_cq *queue)
{
	struct keel_engine *engine = queue->share.engine;

	keel_lock_acquire(keel_engine_lock(engine));
	while (queue->first) {
		struct keel_op *op = keel_cq_take(queue);

		if (op->error)
			free(op->explanation);
		keel_pool_put(&engine->ops, op);
	}
	keel_lock_release(keel_engine_lock(engine));
}

static int cq_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct cq *cq = cq_of((struct fid_cq *)fid);

	if (atomic_load(&cq->users))
		return -FI_EBUSY;
	keel_wait_set_leave(cq->wait_set, fid, cq->waitable.fd);
	keel_waitable_close(&cq->waitable);
	for (struct keel_share *share = atomic_load(&cq->waitable.shares), *next; share;
	     share = next) {
		next = atomic_load(&share->next);
		drop_entries(queue_of(share));
		if (queue_of(share) != &cq->first)
			free(queue_of(share));
	}
	atomic_fetch_sub(&cq->domain->users, 1);
	free(cq->explanation);
	free(cq);
	return 0;
}

#define CQ_OPS(on_read, on_readfrom)                                                            \
	{                                                                                       \
		.size = sizeof(struct fi_ops_cq), .read = (on_read), .readfrom = (on_readfrom), \
		.readerr = cq_readerr, .sread = cq_sread, .sreadfrom = cq_sreadfrom,            \
		.signal = cq_signal, .strerror = cq_strerror                                    \
	}

static struct fi_ops cq_fid_ops = KEEL_FID_OPS(cq_close, keel_no_bind, cq_control);
static struct fi_ops_cq cq_ops = CQ_OPS(cq_read, cq_readfrom);
static struct fi_ops_cq one_share_ops = CQ_OPS(read_one_share, readfrom_one_share);

/* Needs the engine's lock. NULL if memory is short. */
static struct keel_cq *add_share(struct cq *cq, struct keel_engine *engine)
{
	struct keel_cq *queue;

	pthread_mutex_lock(&cq->waitable.mutex);
	queue = cq->first.share.engine ? keel_allocate_apart(sizeof(*queue)) : &cq->first;
	if (queue) {
		queue->share.engine = engine;
		queue->end = &queue->first;
		queue->room = cq->size;
		queue->single = &keel_no_single_endpoint;
		queue->entry_size = cq->entry_size;
		/* Another thread may be reading the CQ, and does no harm with either table. */
		__atomic_store_n(&cq->first.fid.ops, queue == &cq->first ? &one_share_ops : &cq_ops,
				 __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&cq->waitable.mutex);
	if (queue)
		keel_waitable_add(&cq->waitable, &queue->share);
	return queue;
}

int keel_cq_bind(struct fid *fid, const struct keel_ep *ep, struct keel_cq **queue)
{
	struct cq *cq = cq_of((struct fid_cq *)fid);
	struct keel_share *share;

	if (cq->domain != ep->domain)
		return -FI_EINVAL;
	share = keel_waitable_share(&cq->waitable, ep->endpoint.engine);
	*queue = share ? queue_of(share) : add_share(cq, ep->endpoint.engine);
	if (!*queue)
		return -FI_ENOMEM;
	(*queue)->has_fronts |= !!ep->connection;
	atomic_fetch_add(&cq->users, 1);
	return 0;
}

atomic_size_t *keel_cq_users(struct fid *fid)
{
	return &cq_of((struct fid_cq *)fid)->users;
}

void keel_cq_unbind(struct keel_cq *queue)
{
	atomic_fetch_sub(&cq_with(queue->share.waitable)->users, 1);
}

void keel_cq_find_single_endpoint(struct keel_cq *cq)
{
	struct keel_endpoint *endpoint;
	size_t count = 0;

	DL_FOREACH(cq->share.engine->endpoints, endpoint) {
		if (endpoint->send_cq == cq || endpoint->receive_cq == cq) {
			cq->single = endpoint;
			count++;
		}
	}
	if (count != 1 || cq->has_fronts)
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
	struct cq *cq;
	int error;

	if (!attr || !result || attr->format >= count_of(entry_sizes))
		return -FI_EINVAL;
	if (attr->flags & ~FI_AFFINITY)
		return -FI_EBADFLAGS;
	cq = keel_allocate_apart(sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	error = keel_waitable_open(&cq->waitable, keel_own_wait_object(attr->wait_obj),
				   has_entries);
	if (error) {
		free(cq);
		return error;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->first.fid = (struct fid_cq){{FI_CLASS_CQ, context, &cq_fid_ops}, &cq_ops};
	cq->domain = keel_domain_of(domain);
	cq->size =
		attr->size ? (ssize_t)MIN(MAX(attr->size, MINIMUM_SIZE), SSIZE_MAX) : DEFAULT_SIZE;
	cq->entry_size = entry_sizes[attr->format];
	/* With one engine, reading even a CQ that is not bound makes progress. */
	if (!cq->domain->has_threads)
		add_share(cq, cq->domain->engines);
	atomic_fetch_add(&cq->domain->users, 1);
	if (attr->wait_obj == FI_WAIT_SET)
		error = keel_wait_set_join(attr->wait_set, &cq->first.fid.fid, cq->waitable.fd);
	if (error) {
		cq_close(&cq->first.fid.fid);
		return error;
	}
	cq->wait_set = attr->wait_obj == FI_WAIT_SET ? attr->wait_set : NULL;
	*result = &cq->first.fid;
	return 0;
}
