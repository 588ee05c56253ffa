/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes the same-node link, and takes its calls. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "link/shm/shm.h"

#define SHORTAGE_PAUSE (50 * KEEL_MILLISECOND)
#define SCARCITY_PAUSE KEEL_MILLISECOND

struct keel_shm_caller {
	struct keel_shm_caller *prev, *next;
	struct keel_link *link;
	struct keel_watch socket;
};

static int dismiss_caller(struct keel_shm_caller *caller)
{
	int socket = caller->socket.fd;

	keel_service_unwatch(keel_link_service(caller->link), &caller->socket);
	DL_DELETE(caller->link->shm.callers, caller);
	free(caller);
	return socket;
}

static void caller_readable(struct keel_watch *watch)
{
	struct keel_shm_caller *caller = container_of(watch, struct keel_shm_caller, socket);
	struct keel_link *link = caller->link;
	struct keel_link_peer *peer = NULL;
	struct keel_shm_handshake hello;
	int fds[2], socket;
	ssize_t length = keel_shm_receive_handshake(watch->fd, &hello, fds);

	if (length == -EAGAIN)
		return;
	socket = dismiss_caller(caller);
	if (keel_shm_is_for_us(link, &hello, length) &&
	    (hello.step == KEEL_SHM_KNOCK || hello.step == KEEL_SHM_URGE)) {
		struct keel_link_peer *known = keel_map_get(&link->peers_by_id, hello.sender.id);

		if (known)
			keel_shm_notified(known, hello.step);
	} else if (keel_shm_is_for_us(link, &hello, length) && hello.step == KEEL_SHM_HELLO &&
		   powerof2(hello.ring_size) && hello.ring_size >= KEEL_SHM_SMALL_RING &&
		   hello.ring_size <= KEEL_SHM_LARGE_RING) {
		peer = keel_link_peer(link, &hello.sender);
	} else if (length > 0) {
		link->stats.dropped_packets++;
	}
	if (peer && !keel_link_is_gone(peer) && peer->rc.state == KEEL_RC_IDLE)
		keel_shm_answer_hello(peer, socket, &hello, fds);
	else
		close(socket);
	keel_shm_close_fds(fds);
}

static void resume_listening(struct keel_timer *timer)
{
	struct keel_link *link = container_of(timer, struct keel_link, shm.resume_listening);

	keel_service_watch(keel_link_service(link), &link->shm.listener);
}

static void pause_listening(struct keel_link *link, uint64_t pause)
{
	keel_service_unwatch(keel_link_service(link), &link->shm.listener);
	keel_timer_start(keel_link_service(link), &link->shm.resume_listening, pause);
}

static void listener_readable(struct keel_watch *watch)
{
	struct keel_link *link = container_of(watch, struct keel_link, shm.listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	struct keel_shm_caller *caller;

	if (fd < 0) {
		if (errno == EAGAIN || errno == ECONNABORTED)
			return;
		keel_shm_note_shortage(link, errno);
		pause_listening(link, SHORTAGE_PAUSE);
		return;
	}
	/* Otherwise a burst of callers could take the application's last descriptors. */
	if (keel_shm_descriptors_are_scarce(fd))
		pause_listening(link, SCARCITY_PAUSE);
	caller = keel_shm_partner(fd) < 0 ? NULL : malloc(sizeof(*caller));
	if (!caller) {
		close(fd);
		return;
	}
	*caller = (struct keel_shm_caller){.link = link, .socket = {fd, caller_readable}};
	DL_APPEND(link->shm.callers, caller);
	if (keel_service_watch(keel_link_service(link), &caller->socket))
		close(dismiss_caller(caller));
}

static int start_listening(struct keel_link *link)
{
	struct keel_shm *shm = &link->shm;
	struct keel_shm_inbox *inbox = keel_shm_map_segment(shm->inbox_fd, sizeof(*inbox));
	int result = inbox ? keel_shm_listen(&link->address) : -ENOMEM;

	if (result >= 0) {
		shm->listener = (struct keel_watch){result, listener_readable};
		result = keel_service_watch(keel_link_service(link), &shm->listener);
		if (result)
			close(shm->listener.fd);
	}
	if (!result)
		shm->inbox = inbox;
	else if (inbox)
		munmap(inbox, sizeof(*inbox));
	return result;
}

int keel_shm_open(struct keel_link *link)
{
	struct keel_shm *shm = &link->shm;
	int result;

	keel_shm_bell_init(shm);
	shm->resume_listening.expired = resume_listening;
	if (!link->domain->params.shm)
		return 0;
	shm->inbox_fd = keel_shm_create_segment(sizeof(struct keel_shm_inbox));
	result = shm->inbox_fd < 0 ? shm->inbox_fd : start_listening(link);
	shm->enabled = !result;
	if (!result) {
		shm->liveness.expired = keel_shm_check_liveness;
		keel_shm_check_liveness(&shm->liveness);
		return 0;
	}
	if (shm->inbox_fd >= 0)
		close(shm->inbox_fd);
	memset(link->address.socket, 0, sizeof(link->address.socket));
	keel_report("cannot set up shared memory: %s", strerror(-result));
	return link->domain->hca.port_count ? 0 : result;
}

void keel_shm_close(struct keel_link *link)
{
	struct keel_shm *shm = &link->shm;
	struct keel_shm_caller *caller, *next;

	if (!shm->enabled)
		return;
	DL_FOREACH_SAFE(shm->callers, caller, next)
		close(dismiss_caller(caller));
	keel_timer_cancel(keel_link_service(link), &shm->resume_listening);
	keel_timer_cancel(keel_link_service(link), &shm->liveness);
	keel_service_unwatch(keel_link_service(link), &shm->listener);
	shutdown(shm->listener.fd, SHUT_RDWR);
	close(shm->listener.fd);
	munmap(shm->inbox, sizeof(*shm->inbox));
	close(shm->inbox_fd);
}
