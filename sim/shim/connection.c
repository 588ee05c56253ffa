/* SPDX-License-Identifier: BSD-2-Clause */
/* This process's one socket to the daemon. Its hang-up tells the daemon of the process's end. */
#include "shim/shim.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int cancel_state;
static int daemon_fd = -1;
static unsigned int users;
static pid_t owner;

/* A thread cancelled between request and reply would leave the socket out of step. */
void connection_lock(void)
{
	int previous;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous);
	pthread_mutex_lock(&lock);
	cancel_state = previous;
}

void connection_unlock(void)
{
	int previous = cancel_state;

	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(previous, NULL);
}

/* The child must neither speak for its parent nor keep the parent's objects alive. */
static void leave_parent(void)
{
	if (daemon_fd >= 0)
		NEXT(close)(daemon_fd);
	daemon_fd = -1;
	users = 0;
	pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, leave_parent);
}

bool connection_is_mine(void)
{
	return __atomic_load_n(&owner, __ATOMIC_RELAXED) == getpid();
}

int connection_retain(void)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	struct ucred daemon;
	socklen_t size = sizeof(daemon);
	int error;

	if (users++)
		return 0;
	snprintf(address.sun_path, sizeof(address.sun_path), "%s/" SIM_SOCKET_NAME,
		 this_host()->root);
	errno = ENOTCONN;
	daemon_fd = this_host()->simulated ? socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1;
	if (daemon_fd < 0)
		goto fail;
	while (connect(daemon_fd, (struct sockaddr *)&address, sizeof(address)))
		if (errno != EINTR)
			goto fail;
	/* The daemon's DMA is cross-memory attach, which Yama may restrict. */
	if (!getsockopt(daemon_fd, SOL_SOCKET, SO_PEERCRED, &daemon, &size))
		prctl(PR_SET_PTRACER, daemon.pid, 0, 0, 0);
	__atomic_store_n(&owner, getpid(), __ATOMIC_RELAXED);
	return 0;
fail:
	error = errno;
	connection_release();
	return error;
}

void connection_release(void)
{
	if (--users)
		return;
	if (daemon_fd >= 0)
		NEXT(close)(daemon_fd);
	daemon_fd = -1;
}

static bool send_request(struct sim_request *request, const void *payload)
{
	struct iovec parts[] = {{request, sizeof(*request)}, {(void *)payload, request->length}};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = {.bytes = {0}};
	ssize_t sent;

	if (request->attached_fd >= 0) {
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
		control.header.cmsg_len = CMSG_LEN(sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &request->attached_fd, sizeof(int));
	}
	do
		sent = sendmsg(daemon_fd, &message, MSG_NOSIGNAL);
	while (sent < 0 && errno == EINTR);
	return sent == (ssize_t)(sizeof(*request) + request->length);
}

static bool receive_all(void *buffer, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t got = recv(daemon_fd, (char *)buffer + done, length - done, 0);

		if (got > 0)
			done += got;
		else if (!got || errno != EINTR)
			return false;
	}
	return true;
}

int connection_exchange(struct sim_request *request, const void *payload, struct sim_reply *reply,
			void **data)
{
	*data = NULL;
	request->host = this_host()->index;
	if (request->length > SIM_MAX_PAYLOAD)
		return E2BIG;
	if (!send_request(request, payload) || !receive_all(reply, sizeof(*reply)))
		return EIO;
	*data = calloc(1, reply->length + 1);
	if (!*data || !receive_all(*data, reply->length)) {
		shutdown(daemon_fd, SHUT_RDWR);
		return EIO;
	}
	return reply->error;
}
