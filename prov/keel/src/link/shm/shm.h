/* SPDX-License-Identifier: BSD-2-Clause */
/* The same-node link's control path. */
#ifndef KEEL_LINK_SHM_SHM_H
#define KEEL_LINK_SHM_SHM_H

#include "link/peer.h"

int keel_shm_open(struct keel_link *link);
void keel_shm_close(struct keel_link *link);
void keel_shm_connect(struct keel_link_peer *peer);

/* Frees whatever the connection holds, in any state. */
void keel_shm_disconnect(struct keel_link_peer *peer);

/* Ignores the ring from now on, and has the service thread end the connection. */
void keel_shm_reject(struct keel_link_peer *peer);

void keel_shm_arm(struct keel_link *link);
void keel_shm_urge(struct keel_link_peer *peer);
bool keel_shm_can_attach(struct keel_link_peer *peer);
void keel_shm_move(struct keel_link_peer *peer, struct keel_bulk *bulk);
void keel_shm_abandon_moves(struct keel_link_peer *peer);

/* Within the link: segments (segment.c). A new one's descriptor is returned, or -errno. */
int keel_shm_create_segment(size_t size);
void *keel_shm_map_segment(int fd, size_t size);
size_t keel_shm_channel_size(uint32_t ring_size);

/* Connections (connect.c). */
bool keel_shm_is_for_us(struct keel_link *link, const struct keel_shm_handshake *message,
			ssize_t length);
void keel_shm_answer_hello(struct keel_link_peer *peer, int socket,
			   const struct keel_shm_handshake *hello, const int fds[2]);
struct keel_shm_handshake keel_shm_compose(struct keel_link_peer *peer, enum keel_shm_step step);
/* Takes a KNOCK or an URGE from a connected peer. */
void keel_shm_notified(struct keel_link_peer *peer, uint8_t step);
void keel_shm_check_liveness(struct keel_timer *timer);

/* Telling peers and operators (notice.c). Notifying returns 0 or -errno. */
int keel_shm_notify(struct keel_link_peer *peer, enum keel_shm_step step);
void keel_shm_note_shortage(struct keel_link *link, int error);
/* Whether so many are open that keel should not keep this one, but leave it to the application. */
bool keel_shm_descriptors_are_scarce(int fd);

/* Sockets (socket.c). They return a descriptor, a length or 0, or else -errno. */
int keel_shm_listen(struct keel_address *address);
int keel_shm_dial(const struct keel_address *address);
int keel_shm_send_handshake(int socket, const struct keel_shm_handshake *message, const int *fds,
			    size_t fd_count);
ssize_t keel_shm_receive_handshake(int socket, struct keel_shm_handshake *message, int fds[2]);
void keel_shm_close_fds(const int fds[2]);

/* The other end's pid as we see it (0 if hidden), or -EACCES for another user. */
pid_t keel_shm_partner(int socket);

/* Which rings are polled (bell.c). */
void keel_shm_bell_init(struct keel_shm *shm);
void keel_shm_give_bit(struct keel_shm *shm, struct keel_shm_connection *connection);
void keel_shm_take_bit_back(struct keel_shm *shm, const struct keel_shm_connection *connection);
void keel_shm_bell_add(struct keel_link *link, struct keel_shm_connection *connection);
void keel_shm_bell_remove(struct keel_link *link, struct keel_shm_connection *connection);

extern const struct keel_shm_record keel_shm_no_record;

#endif
