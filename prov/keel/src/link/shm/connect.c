/* SPDX-License-Identifier: BSD-2-Clause */
/* Sets up and ends same-node connections. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "link/shm/ring.h"
#include "link/shm/shm.h"

/* Keeps an endpoint's share under 4 MiB with 128 peers. */
#define LARGE_RING_CONNECTIONS 8
#define RETRY_DELAY (10 * KEEL_MILLISECOND)

enum side {
	CALLER,
	CALLED
};
enum {
	INBOX_FD,
	CHANNEL_FD
};

static bool map_channel(struct keel_link_peer *peer, int fd, uint32_t ring_size, enum side side)
{
	struct keel_shm_connection *connection = &peer->shm;
	struct keel_shm *shm = &peer->link->shm;
	size_t stride = ring_size + KEEL_SHM_OVERHANG;
	bool self = peer->address.id == peer->link->address.id;
	size_t other_side = self ? side : !side;

	connection->channel = keel_shm_map_segment(fd, keel_shm_channel_size(ring_size));
	if (!connection->channel)
		return false;
	connection->mask = ring_size - 1;
	connection->mine = &connection->channel->sides[side];
	connection->theirs = &connection->channel->sides[other_side];

	connection->send_ring = connection->channel->rings + other_side * stride;
	connection->unpolled = (struct keel_shm_reader){
		(const void *)(connection->channel->rings + side * stride), keel_shm_mark(0),
		connection->mask, connection->channel->rings + side * stride, peer};
	connection->reader = &connection->unpolled;
	keel_shm_give_bit(shm, connection);
	shm->connection_count++;
	shm->has_connected = true;
	atomic_store(&connection->mine->may_sleep, shm->may_sleep);
	return true;
}

static bool map_inbox(struct keel_link_peer *peer, int fd, uint8_t bell_bit)
{
	struct keel_shm_inbox *inbox = keel_shm_map_segment(fd, sizeof(*inbox));

	if (!inbox)
		return false;
	peer->shm.their_inbox = inbox;
	peer->shm.their_bell = bell_bit < KEEL_SHM_WORD_BITS ? &inbox->bell : &inbox->high_bell;
	peer->shm.their_bit = UINT64_C(1) << bell_bit % KEEL_SHM_WORD_BITS;
	return true;
}

void keel_shm_disconnect(struct keel_link_peer *peer)
{
	struct keel_shm_connection *connection = &peer->shm;
	bool connected = connection->state == KEEL_SHM_CONNECTED;

	keel_timer_cancel(keel_link_service(peer->link), &connection->retry);
	connection->state = KEEL_SHM_IDLE;
	if (connected) {
		keel_shm_abandon_moves(peer);
		keel_shm_bell_remove(peer->link, connection);
	}
	if (connection->channel) {
		peer->link->shm.connection_count--;
		keel_shm_take_bit_back(&peer->link->shm, connection);
		atomic_store(&connection->mine->closed, true);
		munmap(connection->channel, keel_shm_channel_size(connection->mask + 1));
	}
	if (connection->their_inbox)
		munmap(connection->their_inbox, sizeof(struct keel_shm_inbox));
	if (connection->socket.readable) {
		keel_service_unwatch(keel_link_service(peer->link), &connection->socket);
		/* A forked child may hold the descriptor too, and would hide the hang-up. */
		shutdown(connection->socket.fd, SHUT_RDWR);
		close(connection->socket.fd);
	}
	*connection = (struct keel_shm_connection){.acknowledged = connection->acknowledged};
}

static void give_up(struct keel_link_peer *peer, const char *action, int error)
{
	char reason[KEEL_MESSAGE_SIZE] = "";

	keel_append(reason, sizeof(reason), "it is on this node but %s failed (%s)", action,
		    strerror(error));
	KEEL_INFO("no shared memory with a peer: %s\n", reason);
	keel_shm_disconnect(peer);
	keel_link_fall_back(peer, reason);
}

static void establish(struct keel_link_peer *peer, const struct keel_shm_handshake *theirs)
{
	keel_link_learn_identity(peer, &theirs->identity);
	peer->shm.id_location = theirs->id_location;
	peer->shm.state = KEEL_SHM_CONNECTED;
	atomic_store(&peer->shm.mine->may_sleep, peer->link->shm.may_sleep);
	peer->path = FI_KEEL_PATH_SHM;
	keel_shm_bell_add(peer->link, &peer->shm, theirs->features);
	keel_link_connected(peer);
}

static struct keel_shm_handshake compose(struct keel_link_peer *peer, enum keel_shm_step step)
{
	struct keel_link *link = peer->link;

	return (struct keel_shm_handshake){
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = step,
		.bell_bit = peer->shm.bell_bit,
		.target_id = peer->address.id,
		.ring_size = peer->shm.mask + 1,
		.features = KEEL_SHM_HIGH_BELL,
		.id_location = (uintptr_t)&link->address.id,
		.sender = link->address,
		.identity = link->identity,
	};
}

bool keel_shm_is_for_us(struct keel_link *link, const struct keel_shm_handshake *message,
			ssize_t length)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];

	return length == sizeof(*message) && message->magic == KEEL_WIRE_MAGIC &&
	       message->version == KEEL_WIRE_VERSION && message->target_id == link->address.id &&
	       !keel_address_check(&message->sender, text);
}

static void retry_expired(struct keel_timer *timer)
{
	keel_shm_connect(container_of(timer, struct keel_link_peer, shm.retry));
}

static void retry_later(struct keel_link_peer *peer)
{
	keel_shm_disconnect(peer);
	peer->shm.state = KEEL_SHM_RETRYING;
	peer->shm.retry.expired = retry_expired;
	keel_timer_start(keel_link_service(peer->link), &peer->shm.retry, RETRY_DELAY);
}

static void read_answer(struct keel_link_peer *peer)
{
	struct keel_shm_handshake message;
	int fds[2];
	ssize_t length = keel_shm_receive_handshake(peer->shm.socket.fd, &message, fds);

	if (length == -EAGAIN)
		return;
	if (!keel_shm_is_for_us(peer->link, &message, length) ||
	    message.sender.id != peer->address.id)
		give_up(peer, "the handshake", ECONNREFUSED);
	else if (message.step == KEEL_SHM_CROSSED)
		retry_later(peer);
	else if (!map_inbox(peer, fds[INBOX_FD], message.bell_bit))
		give_up(peer, "mapping its memory", errno);
	else
		establish(peer, &message);
	keel_shm_close_fds(fds);
}

static void hang_up(struct keel_link_peer *peer)
{
	struct keel_link *link = peer->link;
	bool closed;

	/* What it sent before it left is still delivered. */
	while (keel_shm_has_record(peer->shm.reader)) {
		keel_shm_queue_if_unread(link, &peer->shm);
		if (!link->progress(link))
			break;
	}
	closed = atomic_load(&peer->shm.theirs->closed);
	if (!closed && !link->closing)
		keel_link_explain(peer, "it exited or was killed without closing its endpoint");
	keel_shm_disconnect(peer);
	keel_link_gone(peer, closed ? FI_ECONNRESET : FI_ECONNABORTED);
}

static void socket_readable(struct keel_watch *watch)
{
	struct keel_link_peer *peer = container_of(watch, struct keel_link_peer, shm.socket);
	ssize_t length;
	char wake_up;

	if (peer->shm.state == KEEL_SHM_CALLING) {
		read_answer(peer);
		return;
	}
	length = recv(watch->fd, &wake_up, 1, 0);
	if (!length || (length < 0 && errno != EAGAIN))
		hang_up(peer);
}

/* A forked child that outlives the peer keeps its socket open, and hides the hang-up. */
void keel_shm_check_liveness(struct keel_timer *timer)
{
	struct keel_link *link = container_of(timer, struct keel_link, shm.liveness);
	struct keel_link_peer *peer;

	LL_FOREACH(link->peers, peer) {
		if (peer->shm.pid <= 0 || !kill(peer->shm.pid, 0) || errno != ESRCH)
			continue;
		if (peer->shm.state == KEEL_SHM_CONNECTED)
			hang_up(peer);
		else
			give_up(peer, "the handshake", ESRCH);
	}
	keel_timer_start(keel_link_service(link), timer, keel_link_probe_interval(link));
}

static void reject_expired(struct keel_timer *timer)
{
	struct keel_link_peer *peer = container_of(timer, struct keel_link_peer, shm.retry);

	keel_shm_disconnect(peer);
	keel_link_gone(peer, FI_EIO);
}

void keel_shm_reject(struct keel_link_peer *peer)
{
	peer->shm.reader->next_record = &keel_shm_no_record;
	peer->shm.retry.expired = reject_expired;
	keel_timer_start(keel_link_service(peer->link), &peer->shm.retry, 0);
}

/* The connection owns the descriptor from here on, also if this fails. */
static int adopt_socket(struct keel_link_peer *peer, int fd)
{
	peer->shm.socket = (struct keel_watch){fd, socket_readable};
	peer->shm.pid = keel_shm_partner(fd);
	if (peer->shm.pid < 0)
		return peer->shm.pid;
	return keel_service_watch(keel_link_service(peer->link), &peer->shm.socket);
}

static int call(struct keel_link_peer *peer, int channel_fd)
{
	struct keel_shm_handshake hello = compose(peer, KEEL_SHM_HELLO);
	int fds[] = {[INBOX_FD] = peer->link->shm.inbox_fd, [CHANNEL_FD] = channel_fd};
	int result = keel_shm_dial(&peer->address);

	if (result >= 0)
		result = adopt_socket(peer, result);
	if (result)
		return result;
	peer->shm.state = KEEL_SHM_CALLING;
	return keel_shm_send_handshake(peer->shm.socket.fd, &hello, fds, count_of(fds));
}

static int loop_back(struct keel_link_peer *peer)
{
	struct keel_shm_handshake own = compose(peer, KEEL_SHM_WELCOME);

	if (!map_inbox(peer, peer->link->shm.inbox_fd, own.bell_bit))
		return -ENOMEM;
	peer->shm.pid = getpid();
	establish(peer, &own);
	return 0;
}

void keel_shm_connect(struct keel_link_peer *peer)
{
	KEEL_UNCANCELLABLE;
	struct keel_link *link = peer->link;
	uint32_t ring_size = link->shm.connection_count < LARGE_RING_CONNECTIONS
				     ? KEEL_SHM_LARGE_RING
				     : KEEL_SHM_SMALL_RING;
	int fd = keel_shm_create_segment(keel_shm_channel_size(ring_size));
	int result = -ENOMEM;

	if (fd < 0) {
		give_up(peer, "creating shared memory", -fd);
		return;
	}
	if (map_channel(peer, fd, ring_size, CALLER))
		result = peer->address.id == link->address.id ? loop_back(peer) : call(peer, fd);
	close(fd);
	/* Its backlog is full, or too many descriptors are in flight. */
	if (result == -EAGAIN || result == -ETOOMANYREFS)
		retry_later(peer);
	else if (result)
		give_up(peer, "connecting to its socket", -result);
}

/* Takes over the socket. Closing it without a word sends the caller to the fabric. */
void keel_shm_answer_hello(struct keel_link_peer *peer, int socket,
			   const struct keel_shm_handshake *hello, const int fds[2])
{
	struct keel_link *link = peer->link;
	bool calling = peer->shm.state != KEEL_SHM_IDLE;
	struct keel_shm_handshake answer = compose(peer, KEEL_SHM_CROSSED);

	/* When calls cross, that of the lower id stands. */
	if (peer->shm.state == KEEL_SHM_CONNECTED ||
	    (calling && link->address.id < peer->address.id)) {
		keel_shm_send_handshake(socket, &answer, NULL, 0);
		close(socket);
		return;
	}
	keel_shm_disconnect(peer);
	if (!adopt_socket(peer, socket) &&
	    map_channel(peer, fds[CHANNEL_FD], hello->ring_size, CALLED) &&
	    map_inbox(peer, fds[INBOX_FD], hello->bell_bit)) {
		answer = compose(peer, KEEL_SHM_WELCOME);
		if (!keel_shm_send_handshake(socket, &answer, &link->shm.inbox_fd, 1)) {
			establish(peer, hello);
			return;
		}
	}
	if (calling)
		give_up(peer, "sharing memory", errno);
	else
		keel_shm_disconnect(peer);
}
