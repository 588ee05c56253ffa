/* SPDX-License-Identifier: BSD-2-Clause */
/* The sockets over which same-node peers meet, pass segments and notice each other's end. */
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "transport/shm/shm.h"

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(2 * sizeof(int))];
};

/* An abstract name leaves no file behind. */
static socklen_t socket_name(struct sockaddr_un *name, const struct keel_address *address)
{
	*name = (struct sockaddr_un){.sun_family = AF_UNIX};
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "keel-%06x-%u",
			keel_address_socket(address), (unsigned int)address->context);
}

static int fail(int fd)
{
	int error = errno;

	close(fd);
	return -error;
}

int keel_shm_listen(struct keel_address *address)
{
	int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	struct sockaddr_un name;
	socklen_t length;

	if (fd < 0)
		return -errno;
	for (;;) {
		/* A scalable endpoint's contexts keep the number that its first one has drawn. */
		if (!address->context && getrandom(address->socket, sizeof(address->socket), 0) < 0)
			return fail(fd);
		address->socket[2] |= 0x80;
		length = socket_name(&name, address);
		if (!bind(fd, (struct sockaddr *)&name, length))
			return listen(fd, SOMAXCONN) ? fail(fd) : fd;
		if (errno != EADDRINUSE || address->context)
			return fail(fd);
	}
}

int keel_shm_dial(const struct keel_address *address)
{
	int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	struct sockaddr_un name;
	socklen_t length = socket_name(&name, address);

	if (fd < 0)
		return -errno;
	return connect(fd, (struct sockaddr *)&name, length) ? fail(fd) : fd;
}

pid_t keel_shm_partner(int socket)
{
	struct ucred partner;
	socklen_t size = sizeof(partner);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &partner, &size) ||
	    partner.uid != geteuid())
		return -EACCES;
	return partner.pid;
}

int keel_shm_send_handshake(int socket, const struct keel_shm_handshake *message, const int *fds,
			    size_t fd_count)
{
	struct iovec data = {(void *)message, sizeof(*message)};
	struct msghdr envelope = {.msg_iov = &data, .msg_iovlen = 1};
	union rights rights;

	if (fd_count) {
		memset(&rights, 0, sizeof(rights));
		rights.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&rights.header), fds, fd_count * sizeof(int));
		envelope.msg_control = &rights;
		envelope.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	return sendmsg(socket, &envelope, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

ssize_t keel_shm_receive_handshake(int socket, struct keel_shm_handshake *message, int fds[2])
{
	struct iovec data = {message, sizeof(*message)};
	union rights rights;
	struct msghdr envelope = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = sizeof(rights),
	};
	ssize_t length = recvmsg(socket, &envelope, MSG_CMSG_CLOEXEC);
	struct cmsghdr *header = length < 0 ? NULL : CMSG_FIRSTHDR(&envelope);

	fds[0] = fds[1] = -1;
	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
	return length < 0 ? -errno : length;
}

void keel_shm_close_fds(const int fds[2])
{
	for (int i = 0; i < 2; i++)
		if (fds[i] >= 0)
			close(fds[i]);
}
