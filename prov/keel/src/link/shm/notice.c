/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wakes a same-node peer's service thread. Where descriptors are scarce a connection has no socket,
 * and each notice is a short call to the peer's listener.
 */
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/thread.h"
#include "link/shm/shm.h"

#define RETRY_DELAY (10 * KEEL_MILLISECOND)

bool keel_shm_descriptors_are_scarce(int fd)
{
	struct rlimit limit;

	/* The kernel hands out the lowest free number, so at least this many are open. */
	return !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)fd >= limit.rlim_cur / 2;
}

void keel_shm_note_shortage(struct keel_link *link, int error)
{
	bool descriptors = error == EMFILE || error == ENFILE || error == ETOOMANYREFS;

	if (keel_shortage_lasts(&link->shm.shortage))
		keel_report("%s (pid %u) waits to connect to a peer on this node: %s; %s",
			    link->identity.host, link->identity.pid, strerror(error),
			    descriptors ? "raise ulimit -n"
					: "check the free memory and its limits");
}

static void notify_again(struct keel_timer *timer)
{
	keel_shm_notify(container_of(timer, struct keel_link_peer, shm.retry), KEEL_SHM_KNOCK);
}

int keel_shm_notify(struct keel_link_peer *peer, enum keel_shm_step step)
{
	KEEL_UNCANCELLABLE;
	struct keel_shm_connection *connection = &peer->shm;
	struct keel_shm_handshake notice;
	int fd, result;

	if (connection->socket.readable && !atomic_load(&connection->theirs->detached))
		return send(connection->socket.fd, &(uint8_t){step}, 1,
			    MSG_DONTWAIT | MSG_NOSIGNAL) < 0
			       ? -errno
			       : 0;
	notice = keel_shm_compose(peer, step);
	result = fd = keel_shm_dial(&peer->address);
	if (fd >= 0) {
		result = keel_shm_send_handshake(fd, &notice, NULL, 0);
		close(fd);
	}
	if (keel_shortage_explains(-result) && !connection->retry.due) {
		/* A full backlog is the peer's shortage. */
		if (result != -EAGAIN)
			keel_shm_note_shortage(peer->link, -result);
		connection->retry.expired = notify_again;
		keel_timer_start(keel_link_service(peer->link), &connection->retry, RETRY_DELAY);
	}
	if (!result)
		peer->link->shm.shortage.since = 0;
	return result;
}

void keel_shm_urge(struct keel_link_peer *peer)
{
	if (peer->shm.mine != peer->shm.theirs)
		keel_shm_notify(peer, KEEL_SHM_URGE);
}
