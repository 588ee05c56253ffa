/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues. An unconnected endpoint has no events of its own, but applications bind one. */
#include <poll.h>

#include "harness.h"

#define EVENTS 5

static struct fid_eq *queue;

static void bind_queue(struct endpoint *endpoint)
{
	struct fi_eq_attr attributes = {
		.size = 2 * EVENTS, .flags = FI_WRITE, .wait_obj = FI_WAIT_FD};

	CHECK_OFFERED(fi_eq_open(endpoint->fabric, &attributes, &queue, NULL), "event queues");
	endpoint_own(endpoint, &queue->fid);
	CHECK_OK(fi_ep_bind(endpoint->ep, &queue->fid, 0));
}

static void check_event(uint64_t data, uint64_t flags, bool blocking)
{
	struct fi_eq_entry entry;
	uint32_t event;

	CHECK_RETURNS(blocking ? fi_eq_sread(queue, &event, &entry, sizeof(entry), -1, flags)
			       : fi_eq_read(queue, &event, &entry, sizeof(entry), flags),
		      sizeof(entry));
	CHECK_EQUAL(event, FI_NOTIFY);
	CHECK(entry.fid == &queue->fid && entry.context == &queue);
	CHECK_EQUAL(entry.data, data);
}

CASE(event_queue, write_and_read, .ranks = 1)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.before_enable = bind_queue));
	struct fi_eq_entry entry = {.fid = &queue->fid, .context = &queue};
	struct pollfd waiting = {.events = POLLIN};
	struct fi_eq_err_entry error = {0};
	struct fid *object = &queue->fid;
	uint32_t event;

	CHECK_OK(fi_control(object, FI_GETWAIT, &waiting.fd));
	CHECK_OK(fi_trywait(endpoint->fabric, &object, 1));
	CHECK_RETURNS(poll(&waiting, 1, 0), 0);
	for (entry.data = 0; entry.data < EVENTS; entry.data++)
		CHECK_RETURNS(fi_eq_write(queue, FI_NOTIFY, &entry, sizeof(entry), 0),
			      sizeof(entry));
	CHECK_RETURNS(poll(&waiting, 1, 0), 1);
	CHECK_RETURNS(fi_trywait(endpoint->fabric, &object, 1), -FI_EAGAIN);
	for (uint64_t data = 0; data < EVENTS; data++) {
		check_event(data, FI_PEEK, false);
		check_event(data, 0, data % 2);
	}
	CHECK_RETURNS(fi_eq_read(queue, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
	CHECK_RETURNS(fi_eq_sread(queue, &event, &entry, sizeof(entry), 5, 0), -FI_EAGAIN);
	CHECK_RETURNS(fi_eq_readerr(queue, &error, 0), -FI_EAGAIN);
	CHECK_RETURNS(fi_close(object), -FI_EBUSY);
}
