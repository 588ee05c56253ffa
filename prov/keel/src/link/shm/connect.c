/* SPDX-License-Identifier: BSD-2-Clause */
/* Sets up and ends same-node connections. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "link/rc/rc.h"
#include "link/shm/ring.h"
#include "link/shm/shm.h"

/* Keeps an endpoint's share under 4 MiB with 128 peers. */
#define LARGE_RING_CONNECTIONS 8
#define RETRY_DELAY (10 * KEEL_MILLISECOND)
#define LONGEST_RETRY_DELAY (200 * KEEL_MILLISECOND)
/* A shortage is waited out for this long if the fabric could serve instead, and otherwise for good.
 */
#define SHORTAGE_PATIENCE KEEL_SECOND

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

static void close_socket(struct keel_link_peer *peer)
{
	struct keel_watch *socket = &peer->shm.socket;

	if (!socket->readable)
		return;
	keel_service_unwatch(keel_link_service(peer->link), socket);
	/* A forked child may hold the descriptor too, and would hide the hang-up. */
	shutdown(socket->fd, SHUT_RDWR);
	close(socket->fd);
	socket->readable = NULL;
}

static void count_lost_injects(struct keel_link_peer *peer)
{
	const struct keel_shm_connection *connection = &peer->shm;
	uint32_t position = atomic_load(&connection->theirs->consumed) & -KEEL_CACHE_LINE;

	while (connection->sent - position - 1 <= connection->mask) {
		const struct keel_shm_record *record =
			(const void *)(connection->send_ring + (position & connection->mask));

		peer->lost_injects[record->type & 1] += !!record->injected;
		position += keel_shm_record_size(record->length);
	}
}

void keel_shm_disconnect(struct keel_link_peer *peer)
{
	struct keel_shm_connection *connection = &peer->shm;
	bool connected = connection->state == KEEL_SHM_CONNECTED;

	connection->state = KEEL_SHM_IDLE;
	if (connected) {
		count_lost_injects(peer);
		keel_shm_abandon_moves(peer);
		keel_shm_bell_remove(peer->link, connection);
	}
	if (connection->channel) {
		peer->link->shm.connection_count--;
		keel_shm_take_bit_back(&peer->link->shm, connection);
		atomic_store(&connection->mine->closed, true);
		if (atomic_load(&connection->mine->detached) ||
		    atomic_load(&connection->theirs->detached))
			keel_shm_notify(peer, KEEL_SHM_KNOCK);
		munmap(connection->channel, keel_shm_channel_size(connection->mask + 1));
	}
	if (connection->their_inbox)
		munmap(connection->their_inbox, sizeof(struct keel_shm_inbox));
	close_socket(peer);
	keel_timer_cancel(keel_link_service(peer->link), &connection->retry);
	*connection = (struct keel_shm_connection){.acknowledged = connection->acknowledged,
						   .short_since = connection->short_since};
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

static void learn(struct keel_link_peer *peer, const struct keel_shm_handshake *theirs)
{
	keel_link_learn_identity(peer, &theirs->identity);
	peer->shm.id_location = theirs->id_location;
}

static void establish(struct keel_link_peer *peer)
{
	struct keel_shm_connection *connection = &peer->shm;

	connection->state = KEEL_SHM_CONNECTED;
	atomic_store(&connection->mine->may_sleep, peer->link->shm.may_sleep);
	peer->path = FI_KEEL_PATH_SHM;
	peer->link->shm.shortage = (struct keel_shortage){0};
	keel_shm_bell_add(peer->link, connection);
	keel_link_connected(peer);
	if (connection->socket.readable && keel_shm_descriptors_are_scarce(connection->socket.fd)) {
		atomic_store(&connection->mine->detached, true);
		close_socket(peer);
	}
}

struct keel_shm_handshake keel_shm_compose(struct keel_link_peer *peer, enum keel_shm_step step)
{
	struct keel_link *link = peer->link;

	return (struct keel_shm_handshake){
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = step,
		.bell_bit = peer->shm.bell_bit,
		.target_id = peer->address.id,
		.ring_size = peer->shm.mask + 1,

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
	uint64_t waited = peer->shm.short_since ? keel_now() - peer->shm.short_since : 0;

	keel_shm_disconnect(peer);
	peer->shm.state = KEEL_SHM_RETRYING;
	peer->shm.retry.expired = retry_expired;
	keel_timer_start(keel_link_service(peer->link), &peer->shm.retry,
			 MIN(RETRY_DELAY + waited / 8, LONGEST_RETRY_DELAY));
}

/* For a caller. A shortage is waited out; any other error leaves only the fabric. */
static void fail(struct keel_link_peer *peer, const char *action, int error)
{
	if (!peer->shm.short_since)
		peer->shm.short_since = keel_now();
	if (!keel_shortage_explains(error) ||
	    (keel_now() - peer->shm.short_since >= SHORTAGE_PATIENCE && error != EAGAIN &&
	     !keel_rc_obstacle(peer))) {
		give_up(peer, action, error);
		return;
	}
	/* A peer that is slow to take calls, or has a shortage of its own, says so itself. */
	if (error != EAGAIN && error != ENOBUFS)
		keel_shm_note_shortage(peer->link, error);
	retry_later(peer);
}

static void read_answer(struct keel_link_peer *peer)
{
	struct keel_shm_handshake message;
	int fds[2];
	ssize_t length = keel_shm_receive_handshake(peer->shm.socket.fd, &message, fds);

	if (length == -EAGAIN)
		return;
	if (!keel_shm_is_for_us(peer->link, &message, length) ||
	    message.sender.id != peer->address.id) {
		give_up(peer, "the handshake", ECONNREFUSED);
	} else if (message.step == KEEL_SHM_CROSSED) {
		retry_later(peer);
	} else if (message.step == KEEL_SHM_BUSY) {
		fail(peer, "its part of the handshake", ENOBUFS);
	} else if (!map_inbox(peer, fds[INBOX_FD], message.bell_bit)) {
		fail(peer, "mapping its memory", errno);
	} else {
		learn(peer, &message);
		atomic_store(&peer->shm.mine->ready, true);
		keel_shm_notify(peer, KEEL_SHM_KNOCK);
		establish(peer);
	}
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

void keel_shm_notified(struct keel_link_peer *peer, uint8_t step)
{
	if (peer->shm.state == KEEL_SHM_WELCOMED && atomic_load(&peer->shm.theirs->ready))
		establish(peer);
	if (peer->shm.state != KEEL_SHM_CONNECTED)
		return;
	if (!peer->shm.socket.readable && atomic_load(&peer->shm.theirs->closed))
		hang_up(peer);
	else if (step == KEEL_SHM_URGE)
		keel_link_urged(peer->link);
}

/* The peer's end of the socket has gone, or its process has. */
static void lose_socket(struct keel_link_peer *peer, bool dead)
{
	keel_shm_notified(peer, KEEL_SHM_KNOCK);
	if (peer->shm.state == KEEL_SHM_WELCOMED) {
		/* The caller could not finish. It calls again, or we do once we need it. */
		keel_shm_disconnect(peer);
		peer->state = FI_KEEL_PEER_IDLE;
	} else if (peer->shm.state != KEEL_SHM_CONNECTED) {
		return;
	} else if (!dead && !atomic_load(&peer->shm.theirs->closed) &&
		   (atomic_load(&peer->shm.theirs->detached) || !peer->shm.socket.readable)) {
		close_socket(peer);
	} else {
		hang_up(peer);
	}
}

static void socket_readable(struct keel_watch *watch)
{
	struct keel_link_peer *peer = container_of(watch, struct keel_link_peer, shm.socket);
	ssize_t length;
	uint8_t step;

	if (peer->shm.state == KEEL_SHM_CALLING) {
		read_answer(peer);
		return;
	}
	length = recv(watch->fd, &step, 1, 0);
	if (length > 0)
		keel_shm_notified(peer, step);
	else if (!length || errno != EAGAIN)
		lose_socket(peer, false);
}

/* A forked child that outlives the peer keeps its sockets open, and hides the hang-up. */
static bool has_died(struct keel_link_peer *peer)
{
	struct keel_shm_connection *connection = &peer->shm;

	if (connection->pid > 0 && kill(connection->pid, 0) && errno == ESRCH)
		return true;
	return connection->state == KEEL_SHM_CONNECTED && !connection->socket.readable &&
	       connection->mine != connection->theirs &&
	       (atomic_load(&connection->theirs->closed) ||
		keel_shm_notify(peer, KEEL_SHM_KNOCK) == -ECONNREFUSED);
}

void keel_shm_check_liveness(struct keel_timer *timer)
{
	struct keel_link *link = container_of(timer, struct keel_link, shm.liveness);
	struct keel_link_peer *peer;

	LL_FOREACH(link->peers, peer) {
		if (!has_died(peer))
			continue;
		if (peer->shm.state == KEEL_SHM_CALLING)
			give_up(peer, "the handshake", ESRCH);
		else
			lose_socket(peer, true);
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
	struct keel_shm_handshake hello = keel_shm_compose(peer, KEEL_SHM_HELLO);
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
	struct keel_shm_handshake own = keel_shm_compose(peer, KEEL_SHM_WELCOME);

	if (!map_inbox(peer, peer->link->shm.inbox_fd, own.bell_bit))
		return -errno;
	peer->shm.pid = getpid();
	learn(peer, &own);
	establish(peer);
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
	int result;

	if (fd < 0) {
		fail(peer, "creating shared memory", -fd);
		return;
	}
	if (map_channel(peer, fd, ring_size, CALLER))
		result = peer->address.id == link->address.id ? loop_back(peer) : call(peer, fd);
	else
		result = -errno;
	close(fd);
	if (result)
		fail(peer, "connecting to its socket", -result);
}

/* Takes over the socket. Closing it without a word sends the caller to the fabric. */
void keel_shm_answer_hello(struct keel_link_peer *peer, int socket,
			   const struct keel_shm_handshake *hello, const int fds[2])
{
	struct keel_link *link = peer->link;
	bool calling = peer->shm.state == KEEL_SHM_CALLING || peer->shm.state == KEEL_SHM_RETRYING;
	int error;
	struct keel_shm_handshake answer = keel_shm_compose(peer, KEEL_SHM_CROSSED);

	/* When calls cross, that of the lower id stands. */
	if (peer->shm.state == KEEL_SHM_CONNECTED ||
	    (calling && link->address.id < peer->address.id)) {
		keel_shm_send_handshake(socket, &answer, NULL, 0);
		close(socket);
		return;
	}
	keel_shm_disconnect(peer);
	error = -adopt_socket(peer, socket);
	if (!error && !(map_channel(peer, fds[CHANNEL_FD], hello->ring_size, CALLED) &&
			map_inbox(peer, fds[INBOX_FD], hello->bell_bit)))
		error = errno;
	if (!error) {
		answer = keel_shm_compose(peer, KEEL_SHM_WELCOME);
		error = -keel_shm_send_handshake(socket, &answer, &link->shm.inbox_fd, 1);
	}
	if (!error) {
		learn(peer, hello);
		peer->shm.state = KEEL_SHM_WELCOMED;
		peer->state = FI_KEEL_PEER_CONNECTING;
		return;
	}
	if (keel_shortage_explains(error)) {
		answer.step = KEEL_SHM_BUSY;
		keel_shm_send_handshake(socket, &answer, NULL, 0);
		keel_shm_note_shortage(link, error);
	}
	keel_shm_disconnect(peer);
	peer->state = FI_KEEL_PEER_IDLE;
}
