/* SPDX-License-Identifier: BSD-2-Clause */
/* A raw peer on the same node: the active side of the handshake, and the writer of one ring. */
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "raw_peer.h"
#include "transport/shm/fast.h"
#include "transport/shm/shm.h"

#define RING_SIZE KEEL_SHM_SMALL_RING

struct raw_shm {
	int socket;
	struct keel_shm_segment *segment;
	struct keel_shm_inbox *their_inbox;
	uint8_t doorbell_bit;
	uint32_t sent;
};

struct keel_shm_handshake raw_shm_hello(const struct endpoint *endpoint)
{
	return (struct keel_shm_handshake){
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = KEEL_SHM_HELLO,
		.target_id = address_in(endpoint, 0)->id,
		.ring_size = RING_SIZE,
		.sender = *address_in(endpoint, 1),
	};
}

struct raw_shm *raw_shm_connect(const struct endpoint *endpoint)
{
	struct keel_shm_handshake message = raw_shm_hello(endpoint);
	size_t size = keel_shm_segment_size(RING_SIZE);
	int fds[] = {keel_shm_create_segment(sizeof(struct keel_shm_inbox)),
		     keel_shm_create_segment(size)};
	struct raw_shm *raw = allocate(sizeof(*raw));

	CHECK((raw->segment = keel_shm_map_segment(fds[1], size)));
	CHECK((raw->socket = keel_shm_dial(address_in(endpoint, 0))) >= 0);
	CHECK_OK(keel_shm_send_handshake(raw->socket, &message, fds, COUNT_OF(fds)));
	keel_shm_close_fds(fds);

	CHECK_RETURNS(poll(&(struct pollfd){.fd = raw->socket, .events = POLLIN}, 1, -1), 1);
	CHECK_RETURNS(keel_shm_receive_handshake(raw->socket, &message, fds), sizeof(message));
	CHECK_EQUAL(message.step, KEEL_SHM_WELCOME);
	CHECK((raw->their_inbox = keel_shm_map_segment(fds[0], sizeof(*raw->their_inbox))));
	keel_shm_close_fds(fds);
	raw->doorbell_bit = message.doorbell_bit;
	atomic_store(&raw->segment->sides[0].ready, true);
	CHECK_RETURNS(send(raw->socket, &(uint8_t){KEEL_SHM_KNOCK}, 1, 0), 1);
	return raw;
}

void raw_shm_close(struct raw_shm *raw)
{
	CHECK_OK(munmap(raw->their_inbox, sizeof(*raw->their_inbox)));
	CHECK_OK(munmap(raw->segment, keel_shm_segment_size(RING_SIZE)));
	close(raw->socket);
	free(raw);
}

void raw_shm_send_packet(struct raw_shm *raw, uint8_t type, const void *body, size_t length)
{
	uint8_t *their_ring = raw->segment->rings + RING_SIZE + KEEL_SHM_OVERHANG;
	struct keel_shm_record *record = (void *)(their_ring + raw->sent);
	uint32_t mark = keel_shm_mark(raw->sent);

	raw->sent += keel_shm_record_size(length);
	CHECK_THAT(raw->sent, <, RING_SIZE);
	record->type = type;
	record->length = length;
	memcpy(record->body, body, length);
	atomic_store(&record->mark, mark);
	atomic_fetch_or(&raw->their_inbox->doorbell[raw->doorbell_bit / KEEL_SHM_WORD_BITS],
			UINT64_C(1) << raw->doorbell_bit % KEEL_SHM_WORD_BITS);
}

void raw_shm_acknowledge(struct raw_shm *raw)
{
	atomic_uint *consumed = &raw->segment->sides[0].consumed;
	const struct keel_shm_record *record = (const void *)(raw->segment->rings + *consumed);

	CHECK_EQUAL(record->mark, keel_shm_mark(*consumed));
	*consumed += keel_shm_record_size(record->length);
}
