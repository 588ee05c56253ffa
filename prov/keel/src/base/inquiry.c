/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/inquiry.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"

#define BACKLOG 8

/*
 * The listener rests after each caller, so that no caller can keep the application from its lock.
 */
#define REST (20 * KEEL_MILLISECOND)
#define REST_IN_SHORTAGE KEEL_SECOND

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct keel_inquiry *all;

static void lock_list(void)
{
	pthread_mutex_lock(&mutex);
}

static void unlock_list(void)
{
	pthread_mutex_unlock(&mutex);
}

/* A child would keep its parent's names alive, with no thread to answer. */
static void close_in_child(void)
{
	for (; all; all = all->next) {
		close(all->listener.fd);
		all->listener.fd = -1;
	}
	unlock_list();
}

static void watch_forks(void)
{
	pthread_atfork(lock_list, unlock_list, close_in_child);
}

static bool is_own_user(int connection)
{
	struct ucred asker;
	socklen_t size = sizeof(asker);

	return !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &asker, &size) &&
	       asker.uid == geteuid();
}

static void send_file(int connection, int fd)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(fd))];
	} rights;
	uint8_t version = KEEL_INQUIRY_VERSION;
	struct msghdr message = {.msg_iov = &(struct iovec){&version, sizeof(version)},
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights)};

	memset(&rights, 0, sizeof(rights));
	rights.header.cmsg_len = CMSG_LEN(sizeof(fd));
	rights.header.cmsg_level = SOL_SOCKET;
	rights.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
	sendmsg(connection, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void reply(struct keel_inquiry *inquiry, int connection)
{
	int fd = memfd_create("keel-status", MFD_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "w");

	if (!file) {
		if (fd >= 0)
			close(fd);
		return;
	}
	inquiry->answer(inquiry, file);
	if (!fflush(file) && !ferror(file))
		send_file(connection, fd);
	fclose(file);
}

static void take_caller(struct keel_watch *watch)
{
	struct keel_inquiry *inquiry = container_of(watch, struct keel_inquiry, listener);
	int connection = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (connection >= 0) {
		if (is_own_user(connection))
			reply(inquiry, connection);
		close(connection);
	}
	keel_service_unwatch(inquiry->service, watch);
	keel_timer_start(inquiry->service, &inquiry->rest,
			 connection < 0 ? REST_IN_SHORTAGE : REST);
}

static void end_rest(struct keel_timer *timer)
{
	struct keel_inquiry *inquiry = container_of(timer, struct keel_inquiry, rest);

	if (keel_service_watch(inquiry->service, &inquiry->listener))
		keel_timer_start(inquiry->service, timer, REST_IN_SHORTAGE);
}

/* Containers can share the names and have equal pids. Returns a descriptor or a negative errno. */
static int start_listening(void)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	uint32_t number;
	int fd, length, error;

	if (getrandom(&number, sizeof(number), 0) < 0)
		return -errno;
	length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
			  KEEL_INQUIRY_PREFIX "%d-%08x", getpid(), number);
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fd >= 0 &&
	    !bind(fd, (struct sockaddr *)&name,
		  offsetof(struct sockaddr_un, sun_path) + 1 + length) &&
	    !listen(fd, BACKLOG))
		return fd;
	error = errno;
	if (fd >= 0)
		close(fd);
	return -error;
}

void keel_inquiry_open(struct keel_inquiry *inquiry, struct keel_service *service,
		       keel_inquiry_answer *answer)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int fd;

	pthread_once(&once, watch_forks);
	lock_list();
	fd = start_listening();
	*inquiry = (struct keel_inquiry){.listener = {MAX(fd, -1), take_caller},
					 .rest.expired = end_rest,
					 .service = service,
					 .answer = answer};
	if (fd >= 0)
		LL_PREPEND(all, inquiry);
	unlock_list();
	if (fd < 0) {
		KEEL_INFO("keel-doctor --pid will get no answer: %s\n", strerror(-fd));
		return;
	}
	keel_lock_acquire(service->lock);
	end_rest(&inquiry->rest);
	keel_lock_release(service->lock);
}

void keel_inquiry_close(struct keel_inquiry *inquiry)
{
	if (inquiry->listener.fd < 0)
		return;
	keel_lock_acquire(inquiry->service->lock);
	keel_timer_cancel(inquiry->service, &inquiry->rest);
	keel_service_unwatch(inquiry->service, &inquiry->listener);
	keel_lock_release(inquiry->service->lock);
	lock_list();
	LL_DELETE(all, inquiry);
	close(inquiry->listener.fd);
	unlock_list();
}
