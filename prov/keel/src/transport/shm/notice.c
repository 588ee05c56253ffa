/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Messages to a same-node peer's service thread. Where descriptors are scarce a lane keeps no
 * socket, and each KNOCK or WAKE is a short connection to the peer's listener.
 */
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/thread.h"
#include "transport/shm/shm.h"

#define RETRY_DELAY (10 * KEEL_MILLISECOND)

struct keel_shm_handshake keel_shm_compose(struct keel_lane *lane, enum keel_shm_step step)
{
	const struct keel_party *self = &lane->interface->self;

	return (struct keel_shm_handshake){
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = step,
		.doorbell_bit = lane->shm.doorbell_bit,
		.target_id = lane->remote->address.id,
		.ring_size = lane->shm.mask + 1,
		.id_location = (uintptr_t)&self->address.id,
		.sender = self->address,
		.identity = self->identity,
	};
}

bool keel_shm_is_for_us(const struct keel_interface *interface,
			const struct keel_shm_handshake *message, ssize_t length)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];

	return length == sizeof(*message) && message->magic == KEEL_WIRE_MAGIC &&
	       message->version == KEEL_WIRE_VERSION &&
	       message->target_id == interface->self.address.id &&
	       !keel_address_check(&message->sender, text);
}

bool keel_shm_descriptors_are_scarce(int fd)
{
	struct rlimit limit;

	/* The kernel hands out the lowest free number, so at least this many are open. */
	return !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)fd >= limit.rlim_cur / 2;
}

void keel_shm_note_shortage(struct keel_interface *interface, int error)
{
	bool descriptors = error == EMFILE || error == ENFILE || error == ETOOMANYREFS;

	if (keel_shortage_lasts(&interface->shm.shortage))
		keel_report("%s (pid %u) waits to connect to a peer on this node: %s; %s",
			    interface->self.identity.host, interface->self.identity.pid,
			    strerror(error),
			    descriptors ? "raise ulimit -n"
					: "check the free memory and its limits");
}

static void knock_again(struct keel_timer *timer)
{
	keel_shm_notify(container_of(timer, struct keel_lane, shm.retry), KEEL_SHM_KNOCK);
}

int keel_shm_notify(struct keel_lane *lane, enum keel_shm_step step)
{
	KEEL_UNCANCELLABLE;
	struct keel_shm_lane *shm = &lane->shm;
	struct keel_shm_handshake notice;
	int fd, result;

	if (shm->socket.readable && !atomic_load(&shm->theirs->detached))
		return send(shm->socket.fd, &(uint8_t){step}, 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0
			       ? -errno
			       : 0;
	notice = keel_shm_compose(lane, step);
	result = fd = keel_shm_dial(&lane->remote->address);
	if (fd >= 0) {
		result = keel_shm_send_handshake(fd, &notice, NULL, 0);
		close(fd);
	}
	if (keel_shortage_explains(-result) && !shm->retry.due) {
		shm->retry.expired = knock_again;
		keel_timer_start(keel_interface_service(lane->interface), &shm->retry, RETRY_DELAY);
	}
	return result;
}
