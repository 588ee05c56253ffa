/* SPDX-License-Identifier: BSD-2-Clause */
/* A same-node lane's handshake over a socket, and its end. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "transport/shm/fast.h"
#include "transport/shm/shm.h"

/* The active side chooses the ring size. Its rings for 128 peers then take under 4 MiB. */
#define LARGE_RING_LANES 8
#define RETRY_DELAY (10 * KEEL_MILLISECOND)
#define LONGEST_RETRY_DELAY (200 * KEEL_MILLISECOND)
/* How long a shortage is waited out if the fabric could serve instead. Otherwise it is for good. */
#define FALLBACK_DELAY KEEL_SECOND

enum side {
	ACTIVE_SIDE,
	PASSIVE_SIDE
};
enum {
	INBOX_FD,
	SEGMENT_FD
};

static bool map_rings(struct keel_lane *lane, int fd, uint32_t ring_size, enum side side)
{
	struct keel_shm_lane *shm = &lane->shm;
	struct keel_shm *all = &lane->interface->shm;
	size_t stride = ring_size + KEEL_SHM_OVERHANG;
	size_t other_side = keel_lane_is_loopback(lane) ? side : !side;
	const uint8_t *ring;

	shm->segment = keel_shm_map_segment(fd, keel_shm_segment_size(ring_size));
	if (!shm->segment)
		return false;
	shm->mask = ring_size - 1;
	shm->mine = &shm->segment->sides[side];
	shm->theirs = &shm->segment->sides[other_side];
	shm->send_ring = shm->segment->rings + other_side * stride;
	ring = shm->segment->rings + side * stride;
	shm->unpolled = (struct keel_shm_reader){(const void *)ring, keel_shm_mark(0), shm->mask,
						 ring, lane};
	shm->reader = &shm->unpolled;
	keel_shm_give_bit(all, shm);
	all->lane_count++;
	all->has_connected = true;
	atomic_store(&shm->mine->may_sleep, all->may_sleep);
	return true;
}

static bool map_inbox(struct keel_lane *lane, int fd, const struct keel_shm_handshake *theirs)
{
	struct keel_shm_inbox *inbox = keel_shm_map_segment(fd, sizeof(*inbox));

	if (!inbox)
		return false;
	lane->shm.their_inbox = inbox;
	lane->shm.their_doorbell = &inbox->doorbell[theirs->doorbell_bit >= KEEL_SHM_WORD_BITS];
	lane->shm.their_bit = UINT64_C(1) << theirs->doorbell_bit % KEEL_SHM_WORD_BITS;
	lane->shm.id_location = theirs->id_location;
	keel_party_identify(lane->remote, &theirs->identity);
	return true;
}

static void close_socket(struct keel_lane *lane)
{
	struct keel_watch *socket = &lane->shm.socket;

	if (!socket->readable)
		return;
	keel_service_unwatch(keel_interface_service(lane->interface), socket);
	/* A forked child may hold the descriptor too, and would hide the hang-up. */
	shutdown(socket->fd, SHUT_RDWR);
	close(socket->fd);
	socket->readable = NULL;
}

void keel_shm_count_injects(const struct keel_lane *lane, uint32_t counts[2])
{
	const struct keel_shm_lane *shm = &lane->shm;
	uint32_t position = atomic_load(&shm->theirs->consumed) & -KEEL_CACHE_LINE;

	while (shm->sent - position - 1 <= shm->mask) {
		const struct keel_shm_record *record =
			(const void *)(shm->send_ring + (position & shm->mask));

		counts[record->type & 1] += !!record->injected;
		position += keel_shm_record_size(record->length);
	}
}

void keel_shm_disconnect(struct keel_lane *lane)
{
	KEEL_UNCANCELLABLE;
	struct keel_shm_lane *shm = &lane->shm;

	if (shm->phase == KEEL_SHM_ACTIVE) {
		shm->acknowledged = atomic_load(&shm->theirs->consumed);
		keel_shm_abandon_transfers(lane);
		keel_shm_doorbell_remove(lane->interface, shm);
	}
	if (shm->segment) {
		lane->interface->shm.lane_count--;
		keel_shm_take_bit_back(&lane->interface->shm, shm);
		atomic_store(&shm->mine->closed, true);
		if (atomic_load(&shm->mine->detached) || atomic_load(&shm->theirs->detached))
			keel_shm_notify(lane, KEEL_SHM_KNOCK);
		munmap(shm->segment, keel_shm_segment_size(shm->mask + 1));
	}
	if (shm->their_inbox)
		munmap(shm->their_inbox, sizeof(struct keel_shm_inbox));
	close_socket(lane);
	keel_timer_cancel(keel_interface_service(lane->interface), &shm->retry);
	*shm = (struct keel_shm_lane){.acknowledged = shm->acknowledged,
				      .has_fallback = shm->has_fallback,
				      .short_since = shm->short_since};
}

/* `action` is what has failed with this errno, or NULL if the active side has only gone away. */
static void refuse(struct keel_lane *lane, const char *action, int error)
{
	keel_shm_disconnect(lane);
	lane->fault = action;
	lane->error = error;
	keel_lane_raise(lane, KEEL_LANE_REFUSED);
}

static void come_up(struct keel_lane *lane)
{
	lane->shm.phase = KEEL_SHM_MAPPED;
	keel_lane_raise(lane, KEEL_LANE_UP);
}

void keel_shm_activate(struct keel_lane *lane)
{
	KEEL_UNCANCELLABLE;
	struct keel_shm_lane *shm = &lane->shm;
	struct keel_shm *all = &lane->interface->shm;

	shm->phase = KEEL_SHM_ACTIVE;
	atomic_store(&shm->mine->may_sleep, all->may_sleep);
	lane->datapath = KEEL_DATAPATH_SHM;
	lane->traffic = &all->traffic;
	all->shortage = (struct keel_shortage){0};
	keel_shm_doorbell_add(lane->interface, shm);
	if (shm->socket.readable && keel_shm_descriptors_are_scarce(shm->socket.fd)) {
		atomic_store(&shm->mine->detached, true);
		close_socket(lane);
	}
}

static void connect_again(struct keel_timer *timer)
{
	struct keel_lane *lane = container_of(timer, struct keel_lane, shm.retry);

	keel_shm_connect(lane, lane->shm.has_fallback);
}

static void retry_later(struct keel_lane *lane)
{
	uint64_t waited = lane->shm.short_since ? keel_now() - lane->shm.short_since : 0;

	keel_shm_disconnect(lane);
	lane->shm.phase = KEEL_SHM_RETRYING;
	lane->shm.retry.expired = connect_again;
	keel_timer_start(keel_interface_service(lane->interface), &lane->shm.retry,
			 MIN(RETRY_DELAY + waited / 8, LONGEST_RETRY_DELAY));
}

/* For the active side. A shortage is waited out; any other error leaves only the fabric. */
static void fail(struct keel_lane *lane, const char *action, int error)
{
	if (!lane->shm.short_since)
		lane->shm.short_since = keel_now();
	if (!keel_shortage_explains(error) ||
	    (keel_now() - lane->shm.short_since >= FALLBACK_DELAY && error != EAGAIN &&
	     lane->shm.has_fallback)) {
		refuse(lane, action, error);
		return;
	}
	/* A peer that is slow to accept, or has a shortage of its own, says so itself. */
	if (error != EAGAIN && error != ENOBUFS)
		keel_shm_note_shortage(lane->interface, error);
	retry_later(lane);
}

static void read_answer(struct keel_lane *lane)
{
	struct keel_shm_handshake message;
	int fds[2];
	ssize_t length = keel_shm_receive_handshake(lane->shm.socket.fd, &message, fds);

	if (length == -EAGAIN)
		return;
	if (!keel_shm_is_for_us(lane->interface, &message, length) ||
	    message.sender.id != lane->remote->address.id) {
		refuse(lane, "the handshake", ECONNREFUSED);
	} else if (message.step == KEEL_SHM_CROSSED) {
		retry_later(lane);
	} else if (message.step == KEEL_SHM_BUSY) {
		fail(lane, "its part of the handshake", ENOBUFS);
	} else if (!map_inbox(lane, fds[INBOX_FD], &message)) {
		fail(lane, "mapping its memory", errno);
	} else {
		atomic_store(&lane->shm.mine->ready, true);
		keel_shm_notify(lane, KEEL_SHM_KNOCK);
		come_up(lane);
	}
	keel_shm_close_fds(fds);
}

static void hang_up(struct keel_lane *lane)
{
	close_socket(lane);
	lane->error = atomic_load(&lane->shm.theirs->closed) ? FI_ECONNRESET : FI_ECONNABORTED;
	keel_lane_raise(lane, KEEL_LANE_HUNG_UP);
}

void keel_shm_notified(struct keel_lane *lane, uint8_t step)
{
	if (lane->shm.phase == KEEL_SHM_WELCOME_SENT && atomic_load(&lane->shm.theirs->ready))
		come_up(lane);
	if (lane->shm.phase < KEEL_SHM_MAPPED)
		return;
	if (!lane->shm.socket.readable && atomic_load(&lane->shm.theirs->closed)) {
		hang_up(lane);
	} else if (step == KEEL_SHM_WAKE) {
		lane->interface->woken = true;
		keel_interface_notify(lane->interface);
	}
}

/* The peer's end of the socket has gone, or, with `dead`, its process. */
static void lose_socket(struct keel_lane *lane, bool dead)
{
	struct keel_shm_lane *shm = &lane->shm;

	keel_shm_notified(lane, KEEL_SHM_KNOCK);
	/* An active side that could not finish connects again, or we do once we need it. */
	if (shm->phase == KEEL_SHM_WELCOME_SENT)
		refuse(lane, NULL, 0);
	else if (!dead && !atomic_load(&shm->theirs->closed) && atomic_load(&shm->theirs->detached))
		close_socket(lane);
	else
		hang_up(lane);
}

static void socket_readable(struct keel_watch *watch)
{
	struct keel_lane *lane = container_of(watch, struct keel_lane, shm.socket);
	ssize_t length;
	uint8_t step;

	if (lane->shm.phase == KEEL_SHM_HELLO_SENT) {
		read_answer(lane);
		return;
	}
	length = recv(watch->fd, &step, 1, 0);
	if (length > 0)
		keel_shm_notified(lane, step);
	else if (!length || errno != EAGAIN)
		lose_socket(lane, false);
}

/* A forked child that outlives the peer keeps its sockets open, and hides the hang-up. */
static bool has_died(struct keel_lane *lane)
{
	struct keel_shm_lane *shm = &lane->shm;

	if (shm->pid > 0 && kill(shm->pid, 0) && errno == ESRCH)
		return true;
	return shm->phase == KEEL_SHM_ACTIVE && !shm->socket.readable &&
	       !keel_lane_is_loopback(lane) &&
	       (atomic_load(&shm->theirs->closed) ||
		keel_shm_notify(lane, KEEL_SHM_KNOCK) == -ECONNREFUSED);
}

void keel_shm_probe(struct keel_lane *lane)
{
	if (!has_died(lane))
		return;
	if (lane->shm.phase == KEEL_SHM_HELLO_SENT)
		refuse(lane, "the handshake", ESRCH);
	else
		lose_socket(lane, true);
}

/* The lane owns the descriptor from here on, also if this fails. */
static int adopt_socket(struct keel_lane *lane, int fd)
{
	lane->shm.socket = (struct keel_watch){fd, socket_readable};
	lane->shm.pid = keel_shm_partner(fd);
	if (lane->shm.pid < 0)
		return lane->shm.pid;
	return keel_service_watch(keel_interface_service(lane->interface), &lane->shm.socket);
}

static int send_hello(struct keel_lane *lane, int segment_fd)
{
	struct keel_shm_handshake hello = keel_shm_compose(lane, KEEL_SHM_HELLO);
	int fds[] = {[INBOX_FD] = lane->interface->shm.inbox_fd, [SEGMENT_FD] = segment_fd};
	int result = keel_shm_dial(&lane->remote->address);

	if (result >= 0)
		result = adopt_socket(lane, result);
	if (result)
		return result;
	lane->shm.phase = KEEL_SHM_HELLO_SENT;
	return keel_shm_send_handshake(lane->shm.socket.fd, &hello, fds, count_of(fds));
}

static int loop_back(struct keel_lane *lane)
{
	struct keel_shm_handshake own = keel_shm_compose(lane, KEEL_SHM_WELCOME);

	if (!map_inbox(lane, lane->interface->shm.inbox_fd, &own))
		return -errno;
	lane->shm.pid = getpid();
	come_up(lane);
	return 0;
}

void keel_shm_connect(struct keel_lane *lane, bool has_fallback)
{
	KEEL_UNCANCELLABLE;
	uint32_t ring_size = lane->interface->shm.lane_count < LARGE_RING_LANES
				     ? KEEL_SHM_LARGE_RING
				     : KEEL_SHM_SMALL_RING;
	int fd = keel_shm_create_segment(keel_shm_segment_size(ring_size));
	int result;

	lane->shm.has_fallback = has_fallback;
	if (fd < 0) {
		fail(lane, "creating shared memory", -fd);
		return;
	}
	if (map_rings(lane, fd, ring_size, ACTIVE_SIDE))
		result = keel_lane_is_loopback(lane) ? loop_back(lane) : send_hello(lane, fd);
	else
		result = -errno;
	close(fd);
	if (result)
		fail(lane, "connecting to its socket", -result);
}

/* A socket that is closed without an answer sends the active side to the fabric. */
bool keel_shm_accept(struct keel_lane *lane, struct keel_shm_request *request)
{
	struct keel_interface *interface = lane->interface;
	struct keel_shm_handshake answer = keel_shm_compose(lane, KEEL_SHM_CROSSED);
	int socket = request->socket, error;

	/* When two handshakes cross, that of the lower id stands. */
	if ((lane->shm.phase == KEEL_SHM_HELLO_SENT || lane->shm.phase == KEEL_SHM_RETRYING) &&
	    interface->self.address.id < lane->remote->address.id) {
		keel_shm_send_handshake(socket, &answer, NULL, 0);
		return true;
	}
	keel_shm_disconnect(lane);
	request->socket = -1;
	error = -adopt_socket(lane, socket);
	if (!error &&
	    !(map_rings(lane, request->fds[SEGMENT_FD], request->message.ring_size, PASSIVE_SIDE) &&
	      map_inbox(lane, request->fds[INBOX_FD], &request->message)))
		error = errno;
	if (!error) {
		answer = keel_shm_compose(lane, KEEL_SHM_WELCOME);
		error = -keel_shm_send_handshake(socket, &answer, &interface->shm.inbox_fd, 1);
	}
	if (keel_shortage_explains(error)) {
		answer.step = KEEL_SHM_BUSY;
		keel_shm_send_handshake(socket, &answer, NULL, 0);
		keel_shm_note_shortage(interface, error);
	}
	if (!error)
		lane->shm.phase = KEEL_SHM_WELCOME_SENT;
	return !error;
}
