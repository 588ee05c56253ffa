/* SPDX-License-Identifier: BSD-2-Clause */
/* Poll sets and wait sets. Both only do for each member what an application could do itself. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "api/objects.h"
#include "api/unsupported.h"
#include "base/clock.h"

/* libfabric 2 still has them, but its headers warn. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

struct member {
	struct member *prev, *next;
	struct fid *fid;
	uint64_t value, errors; /* of a counter, at the last poll */
};

struct set {
	union {
		struct fid_poll poll;
		struct fid_wait wait;
	};
	atomic_size_t *parents_users;
	pthread_mutex_t mutex;
	struct member *members;
	int fd; /* of a wait set: an epoll of its members' descriptors */
};

static struct set *set_of(void *fid)
{
	return fid;
}

static int add(struct set *set, struct fid *fid)
{
	struct member *member;
	int error = -FI_EALREADY;

	pthread_mutex_lock(&set->mutex);
	DL_SEARCH_SCALAR(set->members, member, fid, fid);
	if (!member) {
		member = calloc(1, sizeof(*member));
		error = member ? 0 : -FI_ENOMEM;
	}
	if (!error) {
		member->fid = fid;
		DL_APPEND(set->members, member);
	}
	pthread_mutex_unlock(&set->mutex);
	return error;
}

static int take_out(struct set *set, const struct fid *fid)
{
	struct member *member;
	int error;

	pthread_mutex_lock(&set->mutex);
	DL_SEARCH_SCALAR(set->members, member, fid, fid);
	error = member ? 0 : -FI_EINVAL;
	if (member)
		DL_DELETE(set->members, member);
	pthread_mutex_unlock(&set->mutex);
	free(member);
	return error;
}

static int set_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct set *set = set_of(fid);

	if (set->members)
		return -FI_EBUSY;
	if (set->fd >= 0)
		close(set->fd);
	atomic_fetch_sub(set->parents_users, 1);
	free(set);
	return 0;
}

static struct set *create(atomic_size_t *parents_users, int fd)
{
	struct set *set = malloc(sizeof(*set));

	if (!set)
		return NULL;
	*set = (struct set){
		.parents_users = parents_users, .mutex = PTHREAD_MUTEX_INITIALIZER, .fd = fd};
	atomic_fetch_add(parents_users, 1);
	return set;
}

static bool has_news(struct member *member)
{
	uint64_t value = member->value, errors = member->errors;

	if (member->fid->fclass == FI_CLASS_CQ)
		return fi_cq_read((struct fid_cq *)member->fid, NULL, 0) != -FI_EAGAIN;
	member->value = fi_cntr_read((struct fid_cntr *)member->fid);
	member->errors = fi_cntr_readerr((struct fid_cntr *)member->fid);
	return member->value != value || member->errors != errors;
}

/* Each member goes to the end of the list when it is polled, so that a short array starves none. */
static int poll_poll(struct fid_poll *fid, void **contexts, int count)
{
	KEEL_UNCANCELLABLE;
	struct set *set = set_of(fid);
	struct member *member, *last;
	int found = 0;

	if (count < 0 || (count && !contexts))
		return -FI_EINVAL;
	pthread_mutex_lock(&set->mutex);
	last = set->members ? set->members->prev : NULL;
	for (member = NULL; member != last && found < count;) {
		member = set->members;
		DL_DELETE(set->members, member);
		DL_APPEND(set->members, member);
		if (has_news(member))
			contexts[found++] = member->fid->context;
	}
	pthread_mutex_unlock(&set->mutex);
	return found;
}

static atomic_size_t *users_of(struct fid *fid)
{
	if (fid && fid->fclass == FI_CLASS_CQ)
		return keel_cq_users(fid);
	return fid && fid->fclass == FI_CLASS_CNTR ? keel_counter_users(fid) : NULL;
}

static int poll_add(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	int error = flags || !users_of(member) ? -FI_EINVAL : add(set_of(fid), member);

	if (!error)
		atomic_fetch_add(users_of(member), 1);
	return error;
}

static int poll_del(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	int error = flags ? -FI_EINVAL : take_out(set_of(fid), member);

	if (!error)
		atomic_fetch_sub(users_of(member), 1);
	return error;
}

int keel_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		       struct fid_poll **result)
{
	static struct fi_ops fid_ops = KEEL_FID_OPS(set_close, keel_no_bind, keel_no_control);
	static struct fi_ops_poll ops = {sizeof(ops), poll_poll, poll_add, poll_del};
	struct set *set;

	if (!result || (attr && attr->flags))
		return -FI_EINVAL;
	set = create(&keel_domain_of(domain)->users, -1);
	if (!set)
		return -FI_ENOMEM;
	set->poll = (struct fid_poll){{FI_CLASS_POLL, NULL, &fid_ops}, &ops};
	*result = &set->poll;
	return 0;
}

int keel_wait_set_join(struct fid_wait *fid, struct fid *member, int fd)
{
	struct set *set = set_of(fid);
	/* An event queue's descriptor is readable for as long as it has events, and must not be
	 * read. */
	struct epoll_event event = {.events = EPOLLIN,
				    .data.fd = member->fclass == FI_CLASS_EQ ? -1 : fd};
	int error = fid && fid->fid.fclass == FI_CLASS_WAIT ? add(set, member) : -FI_EINVAL;

	if (error)
		return error;
	if (epoll_ctl(set->fd, EPOLL_CTL_ADD, fd, &event)) {
		error = -errno;
		take_out(set, member);
		return error;
	}
	/* A thread may be waiting on the set already. */
	keel_try_wait(member);
	return 0;
}

void keel_wait_set_leave(struct fid_wait *fid, const struct fid *member, int fd)
{
	if (fid && !take_out(set_of(fid), member))
		epoll_ctl(set_of(fid)->fd, EPOLL_CTL_DEL, fd, NULL);
}

int keel_wait_set_try_wait(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct set *set = set_of(fid);
	int result = 0;

	pthread_mutex_lock(&set->mutex);
	for (struct member *member = set->members; member && !result; member = member->next)
		result = keel_try_wait(member->fid);
	pthread_mutex_unlock(&set->mutex);
	return result;
}

/* Takes one member's signal. Returns 1, 0 after the timeout, or -1 after a signal handler. */
static int take_signal(const struct set *set, int timeout)
{
	struct epoll_event event;
	int ready = epoll_wait(set->fd, &event, 1, timeout);
	eventfd_t count;

	if (ready == 1 && event.data.fd >= 0)
		eventfd_read(event.data.fd, &count);
	return ready;
}

/* Arming would drop an fi_cq_signal() that has come since the last wait, so that is taken first. */
static int wait_wait(struct fid_wait *fid, int timeout)
{
	uint64_t deadline = keel_wait_deadline(timeout);
	int ready = take_signal(set_of(fid), 0);

	while (ready != 1 && !keel_wait_set_try_wait(&fid->fid)) {
		uint64_t left = deadline - MIN(keel_now(), deadline);

		ready = take_signal(set_of(fid),
				    timeout < 0 ? -1 : (int)howmany(left, KEEL_MILLISECOND));
		if (!ready)
			return -FI_ETIMEDOUT;
	}
	return 0;
}

static int wait_control(struct fid *fid, int command, void *argument)
{
	return keel_wait_control(set_of(fid)->fd, FI_WAIT_FD, command, argument);
}

int keel_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		       struct fid_wait **result)
{
	KEEL_UNCANCELLABLE;
	static struct fi_ops fid_ops = KEEL_FID_OPS(set_close, keel_no_bind, wait_control);
	static struct fi_ops_wait ops = {sizeof(ops), wait_wait};
	struct set *set;
	int fd;

	if (!attr || !result || attr->flags)
		return -FI_EINVAL;
	if (attr->wait_obj != FI_WAIT_UNSPEC && attr->wait_obj != FI_WAIT_FD &&
	    attr->wait_obj != FI_WAIT_YIELD)
		return -FI_ENOSYS;
	fd = epoll_create1(EPOLL_CLOEXEC);
	if (fd < 0)
		return -errno;
	set = create(&container_of(fabric, struct keel_fabric, fid)->users, fd);
	if (!set) {
		close(fd);
		return -FI_ENOMEM;
	}
	set->wait = (struct fid_wait){{FI_CLASS_WAIT, NULL, &fid_ops}, &ops};
	*result = &set->wait;
	return 0;
}
