/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues. They hold the events of connections, and what the application writes. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "api/objects.h"
#include "api/unsupported.h"
#include "base/clock.h"
#include "base/log.h"
#include "proto/wait.h"

struct event {
	struct event *prev, *next;
	uint32_t kind;
	int error;	      /* the data is then the error's own */
	struct fid *fid;      /* NULL if the application has written it */
	struct fi_info *info; /* of a connection request */
	size_t length;
	uint8_t data[];
};

struct keel_eq {
	struct fid_eq fid;
	struct keel_fabric *fabric;
	pthread_mutex_t mutex;
	struct event *events;
	struct event *last_error; /* the application may still be reading its data */
	struct fid_wait *wait_set;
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

static void append(struct keel_eq *eq, struct event *event)
{
	pthread_mutex_lock(&eq->mutex);
	DL_APPEND(eq->events, event);
	eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&eq->mutex);
}

static void take_out(struct keel_eq *eq, struct event *event)
{
	eventfd_t count;

	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
	DL_DELETE(eq->events, event);
	eventfd_read(eq->fd, &count);
}

static struct event *new_event(const struct event *header, const void *data)
{
	struct event *event = malloc(sizeof(*event) + header->length);

	if (event) {
		*event = *header;
		keel_copy(event->data, data, header->length);
	}
	return event;
}

/* Closing its handle rejects a request. */
static void drop_request(struct fi_info *info)
{
	if (info)
		fi_close(info->handle);
	fi_freeinfo(info);
}

static void post(struct keel_eq *eq, const struct event *header, const void *data)
{
	struct event *event = new_event(header, data);

	if (event) {
		append(eq, event);
		return;
	}
	keel_report("out of memory: the event of a connection is lost");
	drop_request(header->info);
}

void keel_eq_post(struct keel_eq *eq, uint32_t kind, struct fid *fid, struct fi_info *info,
		  const void *data, size_t length)
{
	post(eq, &(struct event){.kind = kind, .fid = fid, .info = info, .length = length}, data);
}

void keel_eq_post_error(struct keel_eq *eq, struct fid *fid, int error, const void *data,
			size_t length)
{
	post(eq, &(struct event){.error = error, .fid = fid, .length = length}, data);
}

void keel_eq_forget(struct keel_eq *eq, const struct fid *fid)
{
	struct event *event, *next;

	if (!eq)
		return;
	pthread_mutex_lock(&eq->mutex);
	DL_FOREACH_SAFE(eq->events, event, next) {
		if (event->fid != fid)
			continue;
		take_out(eq, event);
		drop_request(event->info);
		free(event);
	}
	pthread_mutex_unlock(&eq->mutex);
}

/*
 * Connection data that does not fit is cut off, as programs pass only the entry if they want none.
 */
static ssize_t copy_out(const struct event *event, void *buffer, size_t size)
{
	struct fi_eq_cm_entry entry = {.fid = event->fid, .info = event->info};
	size_t header = event->fid ? sizeof(entry) : 0;

	if (event->error)
		return -FI_EAVAIL;
	if (size < (event->fid ? header : event->length))
		return -FI_ETOOSMALL;
	size = MIN(size - header, event->length);
	keel_copy(buffer, &entry, header);
	keel_copy((uint8_t *)buffer + header, event->data, size);
	return (ssize_t)(header + size);
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size,
		       uint64_t flags)
{
	KEEL_UNCANCELLABLE;
	struct keel_eq *eq = eq_of(fid);
	struct event *event;
	ssize_t result;

	if (size && !buffer)
		return -FI_EINVAL;
	pthread_mutex_lock(&eq->mutex);
	event = eq->events;
	result = event ? copy_out(event, buffer, size) : -FI_EAGAIN;
	if (result >= 0 && kind)
		*kind = event->kind;
	if (result >= 0 && !(flags & FI_PEEK)) {
		take_out(eq, event);
		free(event);
	}
	pthread_mutex_unlock(&eq->mutex);
	return result;
}

static void describe_error(const struct keel_eq *eq, struct event *event,
			   struct fi_eq_err_entry *entry)
{
	uint32_t version = eq->fabric->fid.api_version;
	bool has_size = !version || version >= FI_VERSION(1, 5);
	/* A reused entry still points at the last error's data. */
	bool has_buffer = has_size && entry->err_data_size && entry->err_data &&
			  !(eq->last_error && entry->err_data == eq->last_error->data);

	entry->fid = event->fid;
	entry->context = event->fid->context;
	entry->data = 0;
	entry->err = entry->prov_errno = event->error;
	if (has_buffer) {
		entry->err_data_size = MIN(entry->err_data_size, event->length);
		keel_copy(entry->err_data, event->data, entry->err_data_size);
	} else {
		entry->err_data = event->length ? event->data : NULL;
		if (has_size)
			entry->err_data_size = event->length;
	}
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	KEEL_UNCANCELLABLE;
	struct keel_eq *eq = eq_of(fid);
	struct event *event;

	if (!entry)
		return -FI_EINVAL;
	pthread_mutex_lock(&eq->mutex);
	event = eq->events && eq->events->error ? eq->events : NULL;
	if (event)
		describe_error(eq, event, entry);
	if (event && !(flags & FI_PEEK)) {
		take_out(eq, event);
		free(eq->last_error);
		eq->last_error = event;
	}
	pthread_mutex_unlock(&eq->mutex);
	return event ? (ssize_t)sizeof(*entry) : -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *data, size_t length,
			uint64_t flags KEEL_UNUSED)
{
	KEEL_UNCANCELLABLE;
	struct event *event;

	if (!eq_of(fid)->writable || length > INT_MAX || (length && !data))
		return -FI_EINVAL;
	event = new_event(&(struct event){.kind = kind, .length = length}, data);
	if (!event)
		return -FI_ENOMEM;
	append(eq_of(fid), event);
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
	free(eq->last_error);
	keel_wait_set_leave(eq->wait_set, fid, eq->fd);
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
	int fd, error = 0;

	if (!attr || !result)
		return -FI_EINVAL;
	if (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC &&
	    keel_own_wait_object(attr->wait_obj) != FI_WAIT_FD && attr->wait_obj != FI_WAIT_YIELD)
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
	if (attr->wait_obj == FI_WAIT_SET)
		error = keel_wait_set_join(attr->wait_set, &eq->fid.fid, fd);
	if (error) {
		eq_close(&eq->fid.fid);
		return error;
	}
	eq->wait_set = attr->wait_obj == FI_WAIT_SET ? attr->wait_set : NULL;
	*result = &eq->fid;
	return 0;
}
