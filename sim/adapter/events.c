/* SPDX-License-Identifier: BSD-2-Clause */
/* Queues of asynchronous, completion and connection events. */
#include "adapter/adapter.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

struct event {
	TAILQ_ENTRY(event) link;
	uint32_t *read_count;
	size_t length;
	uint8_t data[];
};

static void enqueue(struct event_queue *queue, struct event *event)
{
	TAILQ_INSERT_TAIL(&queue->events, event, link);
	eventfd_write(queue->fd, 1);
}

static void dequeue(struct event_queue *queue, struct event *event)
{
	struct pollfd readable = {.fd = queue->fd, .events = POLLIN};
	eventfd_t count;

	TAILQ_REMOVE(&queue->events, event, link);
	/* The application decides whether the descriptor blocks, so look before reading. */
	if (TAILQ_EMPTY(&queue->events) && poll(&readable, 1, 0) > 0)
		eventfd_read(queue->fd, &count);
}

void event_post(struct event_queue *queue, const void *data, size_t length, uint32_t *read_count)
{
	struct event *event;

	if (!queue)
		return;
	event = allocate(sizeof(*event) + length);
	event->read_count = read_count;
	event->length = length;
	memcpy(event->data, data, length);
	enqueue(queue, event);
}

int event_take(struct event_queue *queue, void *data, size_t *length)
{
	struct event *event = TAILQ_FIRST(&queue->events);

	if (!event)
		return EAGAIN;
	if (event->length > *length)
		return EINVAL;
	*length = event->length;
	memcpy(data, event->data, event->length);
	if (event->read_count)
		++*event->read_count;
	dequeue(queue, event);
	free(event);
	return 0;
}

void event_move(struct event_queue *from, struct event_queue *to, const uint32_t *read_count)
{
	struct event *event, *next;

	if (!from || from == to)
		return;
	for (event = TAILQ_FIRST(&from->events); event; event = next) {
		next = TAILQ_NEXT(event, link);
		if (event->read_count != read_count)
			continue;
		dequeue(from, event);
		if (to)
			enqueue(to, event);
		else
			free(event);
	}
}

void event_withdraw(struct event_queue *queue, const uint32_t *read_count)
{
	event_move(queue, NULL, read_count);
}

void event_clear(struct event_queue *queue)
{
	struct event *event, *next;

	for (event = TAILQ_FIRST(&queue->events); event; event = next) {
		next = TAILQ_NEXT(event, link);
		free(event);
	}
	TAILQ_INIT(&queue->events);
}

void event_for_object(struct object *object, enum ibv_event_type type)
{
	struct ib_uverbs_async_event_desc event = {.element = object->user_handle,
						   .event_type = type};

	/* Whoever reads the event may rely on the completions that came before it. */
	dma_flush();
	event_post(object->context->async_events, &event, sizeof(event), &object->events_read);
}

void event_for_adapter(struct adapter *adapter, enum ibv_event_type type, unsigned int port)
{
	struct ib_uverbs_async_event_desc event = {.element = port, .event_type = type};
	struct context *context;

	LIST_FOREACH(context, &engine.contexts, link)
		if (context->adapter == adapter)
			event_post(context->async_events, &event, sizeof(event), NULL);
}
