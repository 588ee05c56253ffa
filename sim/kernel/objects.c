/* SPDX-License-Identifier: BSD-2-Clause */
/* Handles, pinned memory, and the end of every kind of object. */
#include "kernel/kernel.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *object_create(struct context *context, enum object_kind kind, size_t size,
		    struct object *domain)
{
	struct object *object = allocate(size);

	object->kind = kind;
	object->context = context;
	object->handle = table_add(&context->objects, object);
	object->domain = domain;
	if (domain)
		domain->users++;
	return object;
}

void *object_find(struct context *context, uint32_t handle, enum object_kind kind)
{
	struct object *object = table_get(&context->objects, handle);

	return object && object->kind == kind ? object : NULL;
}

int object_pin(struct object *object, uint64_t start, uint64_t length)
{
	struct context *context = object->context;
	uint64_t page = getpagesize(), budget = context->adapter->host->locked_memory;
	uint64_t bytes = length ? roundup(start % page + length, page) : 0;

	if (budget && context->space->pinned_bytes + bytes > budget) {
		explain("%s, pid %d: %" PRIu64 " more bytes would pass the locked-memory budget",
			context->adapter->label, context->space->pid, bytes);
		return ENOMEM;
	}
	object->pinned_bytes += bytes;
	context->space->pinned_bytes += bytes;
	context->adapter->counters[COUNT_PINNED_BYTES] += bytes;
	return 0;
}

static void release_qp(struct qp *qp)
{
	struct context *context = qp->object.context;

	qp_reset(qp);
	/* A DCI may leave a CQE at its DCT, whose CQ may be the next to go. */
	if (qp->dc_role)
		engine_publish();
	doorbell_detach(qp);
	if (context->model->destroy_qp)
		context->model->destroy_qp(qp);
	receive_queue_destroy(&qp->receive_queue);
	table_remove(&context->adapter->qps, qp->number - FIRST_QP_NUMBER);
	context->adapter->counters[COUNT_LIVE_QPS]--;
	qp->send_cq->object.users--;
	qp->receive_cq->object.users--;
	if (qp->srq)
		qp->srq->object.users--;
}

static void release_cq(struct cq *cq)
{
	if (!cq->channel)
		return;
	event_withdraw(cq->channel, &cq->notifications_read);
	LIST_REMOVE(cq, notifying_link);
}

/* Also takes objects whose creation failed half way. */
void object_destroy(struct object *object)
{
	struct context *context = object->context;
	uint32_t handle = object->handle;

	if (object->kind == OBJECT_QP) {
		release_qp((struct qp *)object);
	} else if (object->kind == OBJECT_SRQ) {
		receive_queue_destroy(&((struct srq *)object)->queue);
	} else if (object->kind == OBJECT_CQ) {
		release_cq((struct cq *)object);
	} else if (object->kind == OBJECT_REGION) {
		key_release((struct region *)object);
		context->adapter->counters[COUNT_LIVE_MRS]--;
	} else if (object->kind == OBJECT_REGISTER_PAGE) {
		table_remove(&context->register_pages, ((struct register_page *)object)->number);
		context->adapter->counters[COUNT_REGISTER_PAGES]--;
	}
	event_withdraw(context->async_events, &object->events_read);
	if (object->domain)
		object->domain->users--;
	context->space->pinned_bytes -= object->pinned_bytes;
	context->adapter->counters[COUNT_PINNED_BYTES] -= object->pinned_bytes;
	free(object);
	table_remove(&context->objects, handle);
}

void context_destroy(struct context *context)
{
	engine_catch_up(context);
	for (enum object_kind kind = 0; kind < OBJECT_KINDS; kind++) {
		for (uint32_t handle = 0; handle < context->objects.capacity; handle++) {
			struct object *object = object_find(context, handle, kind);

			if (object)
				object_destroy(object);
		}
	}
	LIST_REMOVE(context, link);
	munmap(context->pages, context->pages_size);
	free(context->objects.slots);
	free(context->register_pages.slots);
	free(context);
}
