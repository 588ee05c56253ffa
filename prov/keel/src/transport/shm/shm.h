/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm transport: a pair of rings for each peer on this node, and CMA for transfers. */
#ifndef KEEL_TRANSPORT_SHM_SHM_H
#define KEEL_TRANSPORT_SHM_SHM_H

#include "transport/transport.h"

extern const struct keel_transport keel_shm_transport;

/* What a process on this node has sent to the listener. */
struct keel_shm_request {
	struct keel_shm_handshake message;
	int socket; /* -1 once a lane has taken it over */
	int fds[2];
};

/* listener.c. Each request that is taken must be freed. */
bool keel_shm_take_request(struct keel_interface *interface, struct keel_shm_request *request);
void keel_shm_answer_busy(struct keel_interface *interface, const struct keel_shm_request *request);
void keel_shm_free_request(struct keel_shm_request *request);

/* connect.c. Connecting raises KEEL_LANE_REFUSED, or KEEL_LANE_UP, and then it is activated. */
void keel_shm_connect(struct keel_lane *lane, bool has_fallback);
/* Answers a HELLO, on a lane that is zeroed or connecting. False if no handshake goes on. */
bool keel_shm_accept(struct keel_lane *lane, struct keel_shm_request *request);
void keel_shm_activate(struct keel_lane *lane);
void keel_shm_disconnect(struct keel_lane *lane);
/* Takes a KNOCK or a WAKE from the lane's peer. */
void keel_shm_notified(struct keel_lane *lane, uint8_t step);
void keel_shm_probe(struct keel_lane *lane);
/* Adds the injects that the peer has not consumed: the untagged, and the tagged. */
void keel_shm_count_injects(const struct keel_lane *lane, uint32_t counts[2]);

/* cma.c */
bool keel_shm_has_cma(struct keel_lane *lane);
void keel_shm_transfer(struct keel_lane *lane, struct keel_transfer *transfer);
/* Moves the next slice of the oldest long transfer. */
void keel_shm_continue_transfer(struct keel_interface *interface);
void keel_shm_abandon_transfers(struct keel_lane *lane);

/* socket.c. These return a descriptor, a length or 0, or else -errno. */
int keel_shm_listen(struct keel_address *address);
int keel_shm_dial(const struct keel_address *address);
int keel_shm_send_handshake(int socket, const struct keel_shm_handshake *message, const int *fds,
			    size_t fd_count);
ssize_t keel_shm_receive_handshake(int socket, struct keel_shm_handshake *message, int fds[2]);
void keel_shm_close_fds(const int fds[2]);
/* The other end's pid as we see it (0 if hidden), or -EACCES for another user. */
pid_t keel_shm_partner(int socket);

/* notice.c. Notifying sends a KNOCK or a WAKE, and returns 0 or -errno. */
struct keel_shm_handshake keel_shm_compose(struct keel_lane *lane, enum keel_shm_step step);
bool keel_shm_is_for_us(const struct keel_interface *interface,
			const struct keel_shm_handshake *message, ssize_t length);
int keel_shm_notify(struct keel_lane *lane, enum keel_shm_step step);
void keel_shm_note_shortage(struct keel_interface *interface, int error);
/* Whether so many are open that keel should not keep this one, but leave it to the application. */
bool keel_shm_descriptors_are_scarce(int fd);

/* segment.c. A new segment's descriptor is returned, or -errno. */
int keel_shm_create_segment(size_t size);
void *keel_shm_map_segment(int fd, size_t size);
size_t keel_shm_segment_size(uint32_t ring_size);

/* doorbell.c */
extern const struct keel_shm_record keel_shm_no_record;
void keel_shm_doorbell_init(struct keel_shm *shm);
void keel_shm_give_bit(struct keel_shm *shm, struct keel_shm_lane *lane);
void keel_shm_take_bit_back(struct keel_shm *shm, const struct keel_shm_lane *lane);
void keel_shm_doorbell_add(struct keel_interface *interface, struct keel_shm_lane *lane);
void keel_shm_doorbell_remove(struct keel_interface *interface, struct keel_shm_lane *lane);
void keel_shm_arm(struct keel_interface *interface);

#endif
