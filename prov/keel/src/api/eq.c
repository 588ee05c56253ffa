/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues. No control call of keel's completes later, so they hold only what is written. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "api/objects.h"
#include "api/unsupported.h"
#include "base/clock.h"
#include "proto/wait.h"

struct event {
	struct event *prev, *next;
	uint32_t kind;
	size_t length;
	uint8_t data[];
};

struct keel_eq {
	struct fid_eq fid;
	struct keel_fabric *fabric;
	pthread_mutex_t mutex;
	struct event *events;
	int fd; /* readable while there are events */
	enum fi_wait_obj wait_object;
	bool writable;
	atomic_size_t users;
};

static struct keel_eq *eq_of(void *fid)
{
	return fid;
}

void keel_eq_bind(struct keel_eq **place, struct fid *fid)
{
	if (*place)
		atomic_fetch_sub(&(*place)->users, 1);
	*place = eq_of(fid);
	if (*place)
		atomic_fetch_add(&(*place)->users, 1);
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size,
		       uint64_t flags)
{
	KEEL_UNCANCELLABLE;
	struct keel_eq *eq = eq_of(fid);
	ssize_t result = -FI_EAGAIN;
	struct event *event;
	eventfd_t count;

	if (size && !buffer)
		return -FI_EINVAL;
	pthread_mutex_lock(&eq->mutex);
	event = eq->events;
	if (event && event->length > size) {
		result = -FI_ETOOSMALL;
	} else if (event) {
		if (kind)
			*kind = event->kind;
		keel_copy(buffer, event->data, event->length);
		result = (ssize_t)event->length;
		if (!(flags & FI_PEEK)) {
			DL_DELETE(eq->events, event);
			free(event);
			eventfd_read(eq->fd, &count);
		}
	}
	pthread_mutex_unlock(&eq->mutex);
	return result;
}

static ssize_t eq_readerr(struct fid_eq *fid KEEL_UNUSED, struct fi_eq_err_entry *entry KEEL_UNUSED,
			  uint64_t flags KEEL_UNUSED)
{
	return -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *data, size_t length,
			uint64_t flags KEEL_UNUSED)
{
	KEEL_UNCANCELLABLE;
	struct keel_eq *eq = eq_of(fid);
	struct event *event;

	if (!eq->writable || length > INT_MAX || (length && !data))
		return -FI_EINVAL;
	event = malloc(sizeof(*event) + length);
	if (!event)
		return -FI_ENOMEM;
	*event = (struct event){.kind = kind, .length = length};
	keel_copy(event->data, data, length);
	pthread_mutex_lock(&eq->mutex);
	DL_APPEND(eq->events, event);
	eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&eq->mutex);
	return (ssize_t)length;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size, int timeout,
			uint64_t flags)
{
	struct pollfd readable = {.fd = eq_of(fid)->fd, .events = POLLIN};
	uint64_t deadline = keel_wait_deadline(timeout);

	if (eq_of(fid)->wait_object == FI_WAIT_NONE)
		return -FI_ENOSYS;
	for (;;) {
		ssize_t result = eq_read(fid, kind, buffer, size, flags);
		uint64_t now = keel_now();
		struct timespec left;

		if (result != -FI_EAGAIN || now >= deadline)
			return result;
		left = keel_timespec(deadline - now);
		if (ppoll(&readable, 1, &left, NULL) < 0 && errno == EINTR)
			return eq_read(fid, kind, buffer, size, flags);
	}
}

int keel_eq_try_wait(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct pollfd readable = {.fd = eq_of(fid)->fd, .events = POLLIN};

	return poll(&readable, 1, 0) ? -FI_EAGAIN : 0;
}

static const char *eq_strerror(struct fid_eq *fid KEEL_UNUSED, int error,
			       const void *data KEEL_UNUSED, char *buffer, size_t size)
{
	return keel_error_text(fi_strerror(error), buffer, size);
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	struct keel_eq *eq = eq_of(fid);

	return keel_wait_control(eq->wait_object == FI_WAIT_NONE ? -1 : eq->fd, eq->wait_object,
				 command, argument);
}

static int eq_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_eq *eq = eq_of(fid);
	struct event *event, *next;

	if (atomic_load(&eq->users))
		return -FI_EBUSY;
	DL_FOREACH_SAFE(eq->events, event, next)
		free(event);
	close(eq->fd);
	pthread_mutex_destroy(&eq->mutex);
	atomic_fetch_sub(&eq->fabric->users, 1);
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = KEEL_FID_OPS(eq_close, keel_no_bind, eq_control);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int keel_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
		 void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_eq *eq;
	int fd;

	if (!attr || !result)
		return -FI_EINVAL;
	if (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC &&
	    attr->wait_obj != FI_WAIT_FD && attr->wait_obj != FI_WAIT_YIELD)
		return -FI_ENOSYS;
	fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	if (fd < 0)
		return -errno;
	eq = calloc(1, sizeof(*eq));
	if (!eq) {
		close(fd);
		return -FI_ENOMEM;
	}
	eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &eq_fid_ops}, &eq_ops};
	eq->fabric = container_of(fabric, struct keel_fabric, fid);
	eq->fd = fd;
	eq->wait_object = attr->wait_obj;
	eq->writable = attr->flags & FI_WRITE;
	pthread_mutex_init(&eq->mutex, NULL);
	atomic_fetch_add(&eq->fabric->users, 1);
	*result = &eq->fid;
	return 0;
}
