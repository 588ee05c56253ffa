/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes the shm transport, and listens for processes on this node. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "transport/shm/fast.h"
#include "transport/shm/shm.h"

#define SHORTAGE_PAUSE (50 * KEEL_MILLISECOND)
#define SCARCITY_PAUSE KEEL_MILLISECOND

struct keel_shm_client {
	struct keel_shm_client *prev, *next;
	struct keel_interface *interface;
	struct keel_watch socket;
};

/* Returns its socket. */
static int free_client(struct keel_shm_client **list, struct keel_shm_client *client)
{
	int socket = client->socket.fd;

	keel_service_unwatch(keel_interface_service(client->interface), &client->socket);
	DL_DELETE(*list, client);
	free(client);
	return socket;
}

static void client_readable(struct keel_watch *watch)
{
	struct keel_shm_client *client = container_of(watch, struct keel_shm_client, socket);
	struct keel_interface *interface = client->interface;

	keel_service_unwatch(keel_interface_service(interface), watch);
	DL_DELETE(interface->shm.clients, client);
	DL_APPEND(interface->shm.readable_clients, client);
	keel_interface_notify(interface);
}

void keel_shm_answer_busy(struct keel_interface *interface, const struct keel_shm_request *request)
{
	struct keel_party sender = {.address = request->message.sender};
	struct keel_shm_handshake answer = keel_shm_compose(
		&(struct keel_lane){.interface = interface, .remote = &sender}, KEEL_SHM_BUSY);

	keel_shm_send_handshake(request->socket, &answer, NULL, 0);
	keel_shm_note_shortage(interface, ENOMEM);
}

void keel_shm_free_request(struct keel_shm_request *request)
{
	if (request->socket >= 0)
		close(request->socket);
	keel_shm_close_fds(request->fds);
}

static bool is_valid(const struct keel_shm_handshake *message)
{
	if (message->step != KEEL_SHM_HELLO)
		return message->step == KEEL_SHM_KNOCK || message->step == KEEL_SHM_WAKE;
	return message->ring_size == KEEL_SHM_SMALL_RING ||
	       message->ring_size == KEEL_SHM_LARGE_RING;
}

bool keel_shm_take_request(struct keel_interface *interface, struct keel_shm_request *request)
{
	struct keel_shm_client **clients = &interface->shm.readable_clients;

	while (*clients) {
		ssize_t length;

		request->socket = free_client(clients, *clients);
		length = keel_shm_receive_handshake(request->socket, &request->message,
						    request->fds);
		if (keel_shm_is_for_us(interface, &request->message, length) &&
		    is_valid(&request->message))
			return true;
		interface->stats.dropped_packets += length > 0;
		keel_shm_free_request(request);
	}
	return false;
}

static void resume_listening(struct keel_timer *timer)
{
	struct keel_interface *interface =
		container_of(timer, struct keel_interface, shm.resume_listening);

	keel_service_watch(keel_interface_service(interface), &interface->shm.listener);
}

static void pause_listening(struct keel_interface *interface, uint64_t pause)
{
	keel_service_unwatch(keel_interface_service(interface), &interface->shm.listener);
	keel_timer_start(keel_interface_service(interface), &interface->shm.resume_listening,
			 pause);
}

static void listener_readable(struct keel_watch *watch)
{
	struct keel_interface *interface = container_of(watch, struct keel_interface, shm.listener);
	struct keel_shm_client *client = malloc(sizeof(*client));
	int fd = client ? accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC) : -1;

	if (fd < 0) {
		if (errno != EAGAIN && errno != ECONNABORTED) {
			keel_shm_note_shortage(interface, errno);
			pause_listening(interface, SHORTAGE_PAUSE);
		}
		free(client);
		return;
	}
	/* Otherwise a burst of connections could take the application's last descriptors. */
	if (keel_shm_descriptors_are_scarce(fd))
		pause_listening(interface, SCARCITY_PAUSE);
	*client = (struct keel_shm_client){.interface = interface, .socket = {fd, client_readable}};
	DL_APPEND(interface->shm.clients, client);
	if (keel_shm_partner(fd) < 0)
		close(free_client(&interface->shm.clients, client));
	/*
	 * A HELLO follows its connection at once, so a socket that cannot be watched is read now.
	 */
	else if (keel_service_watch(keel_interface_service(interface), &client->socket))
		client_readable(&client->socket);
}

static int start_listening(struct keel_interface *interface)
{
	struct keel_shm *shm = &interface->shm;
	struct keel_shm_inbox *inbox = keel_shm_map_segment(shm->inbox_fd, sizeof(*inbox));
	int result = inbox ? keel_shm_listen(&interface->self.address) : -ENOMEM;

	if (result >= 0) {
		shm->listener = (struct keel_watch){result, listener_readable};
		result = keel_service_watch(keel_interface_service(interface), &shm->listener);
		if (result)
			close(shm->listener.fd);
	}
	if (!result)
		shm->inbox = inbox;
	else if (inbox)
		munmap(inbox, sizeof(*inbox));
	return result;
}

static int open_interface(struct keel_interface *interface)
{
	struct keel_shm *shm = &interface->shm;
	int result;

	keel_shm_doorbell_init(shm);
	shm->resume_listening.expired = resume_listening;
	if (!interface->resources->params.shared_memory ||
	    (interface->context.index && !keel_address_socket(&interface->context.first)))
		return 0;
	shm->inbox_fd = keel_shm_create_segment(sizeof(struct keel_shm_inbox));
	result = shm->inbox_fd < 0 ? shm->inbox_fd : start_listening(interface);
	shm->enabled = !result;
	if (!result)
		return 0;
	if (shm->inbox_fd >= 0)
		close(shm->inbox_fd);
	memset(interface->self.address.socket, 0, sizeof(interface->self.address.socket));
	keel_report("cannot set up shared memory: %s", strerror(-result));
	return interface->resources->hca.port_count ? 0 : result;
}

static void close_interface(struct keel_interface *interface)
{
	struct keel_shm *shm = &interface->shm;

	if (!shm->enabled)
		return;
	DL_CONCAT(shm->clients, shm->readable_clients);
	while (shm->clients)
		close(free_client(&shm->clients, shm->clients));
	keel_timer_cancel(keel_interface_service(interface), &shm->resume_listening);
	keel_service_unwatch(keel_interface_service(interface), &shm->listener);
	shutdown(shm->listener.fd, SHUT_RDWR);
	close(shm->listener.fd);
	munmap(shm->inbox, sizeof(*shm->inbox));
	close(shm->inbox_fd);
}

/* A peer that has gone writes no more, so its ring only has to be read to the end. */
static enum keel_flush flush_lane(struct keel_lane *lane KEEL_UNUSED, uint32_t *expected_psn)
{
	*expected_psn = KEEL_UNKNOWN_PSN;
	return KEEL_FLUSH_DONE;
}

static size_t backlog(struct keel_lane *lane)
{
	if (lane->shm.phase != KEEL_SHM_ACTIVE || !keel_shm_has_record(lane->shm.reader))
		return 0;
	keel_shm_mark_if_unread(lane->interface, &lane->shm);
	return KEEL_SHM_LARGE_RING / KEEL_CACHE_LINE;
}

const struct keel_transport keel_shm_transport = {
	.open = open_interface,
	.close = close_interface,
	.arm = keel_shm_arm,
	.lane_flush = flush_lane,
	.lane_close = keel_shm_disconnect,
	.backlog = backlog,
	.probe = keel_shm_probe,
};
