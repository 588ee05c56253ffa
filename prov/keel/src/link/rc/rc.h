/* SPDX-License-Identifier: BSD-2-Clause */
/* The RC link's control path. */
#ifndef KEEL_LINK_RC_RC_H
#define KEEL_LINK_RC_RC_H

#include "link/peer.h"

int keel_rc_watch_adapters(struct keel_link_domain *domain);
int keel_rc_open(struct keel_link *link);
void keel_rc_close(struct keel_link *link);

/* Why no pair of ports could work, or NULL. */
const char *keel_rc_obstacle(const struct keel_link_peer *peer);
void keel_rc_connect(struct keel_link_peer *peer);

/* Drains the connection, and then reports the peer as gone with this error. */
void keel_rc_end(struct keel_link_peer *peer, int error);

/* Opens a parked connection again. */
void keel_rc_reopen(struct keel_link_peer *peer);

/* See keel_link_flush(). */
bool keel_rc_flush(struct keel_link_peer *peer, bool courteous);

/* Frees whatever the connection holds at once, for an endpoint that closes. */
void keel_rc_disconnect(struct keel_link_peer *peer);

void keel_rc_move(struct keel_link_peer *peer, struct keel_bulk *bulk);

/* Within the link: rails (rail.c). */
int keel_rc_open_rail(struct keel_link *link, const struct keel_port *port);
void keel_rc_count_shortage(struct keel_rc_rail *rail);
void keel_rc_close_rails(struct keel_link *link);
int keel_rc_create_qp(struct keel_link_peer *peer);
void keel_rc_destroy_qp(struct keel_link_peer *peer);

/* Writes the ports' present locations into the endpoint's address (ports.c). */
void keel_rc_publish_ports(struct keel_link *link);

/* Adapters' events (events.c). */
#define KEEL_RC_PORT_DOWN "its port went down"

void keel_rc_refresh_ports(struct keel_link_domain *domain, const struct keel_adapter *adapter);
void keel_rc_adapter_failed(struct keel_link_domain *domain, struct keel_adapter *adapter,
			    const char *how);

/* Firmware (firmware.c). A command that began at `start` has returned this errno. */
void keel_rc_command_failed(struct keel_link_domain *domain, struct keel_adapter *adapter,
			    int error, uint64_t start);
/* Repairs a port's handshake queues, or notes a repair that was refused, so that it is repeated. */
void keel_rc_repair_port(struct keel_rc_port *port, bool anyway);
void keel_rc_watch_repair(const struct keel_rc_port *port);
/* Firmware that hangs raises no event and completes nothing, so it has to be asked. */
void keel_rc_check_firmware(struct keel_link_domain *domain, const struct keel_port *port);

/* Pairs of ports (paths.c): all that might work, the best first; those to try now, in order. */
size_t keel_rc_list_paths(const struct keel_link_peer *peer,
			  struct keel_rc_path paths[KEEL_RC_MAX_PATHS]);
size_t keel_rc_usable_paths(const struct keel_link_peer *peer,
			    struct keel_rc_path paths[KEEL_RC_MAX_PATHS]);
bool keel_rc_is_away(const struct keel_rc_connection *connection);
void keel_rc_ping_home(struct keel_link_peer *peer);
uint64_t keel_rc_ping_interval(const struct keel_rc_connection *connection);
void keel_rc_pong_arrived(struct keel_link_peer *peer, const struct keel_rc_path *path);

/* Gives up a call's turn, or its place in the queue for one (calls.c). */
void keel_rc_end_call(struct keel_link_peer *peer);

/* Handshakes (handshake.c, answers.c). */
void keel_rc_call(struct keel_link_peer *peer);
void keel_rc_handshake_arrived(struct keel_rc_port *port, const struct keel_rc_handshake *message,
			       size_t length);
void keel_rc_send_step(struct keel_link_peer *peer, const struct keel_rc_path *path,
		       enum keel_rc_step step);
void keel_rc_send_in_epoch(struct keel_link_peer *peer, const struct keel_rc_path *path,
			   enum keel_rc_step step, uint32_t epoch);
void keel_rc_reconnect(struct keel_link_peer *peer);

/* A port has come up: a handshake need not wait out its pause. */
void keel_rc_hurry(struct keel_link_peer *peer);

/* Faults (recovery.c). `fault` is NULL if the path is not to blame. */
void keel_rc_recover(struct keel_link_peer *peer, const char *fault);
void keel_rc_note_fault(struct keel_rc_connection *connection, const char *fault);
void keel_rc_park(struct keel_link_peer *peer);
void keel_rc_resume(struct keel_link_peer *peer);

/* When a peer is given up (liveness.c). */
void keel_rc_path_works(struct keel_rc_connection *connection);
/* Leaves so much time out of the present attempt, for which the peer is not to blame. */
void keel_rc_excuse(struct keel_rc_connection *connection, uint64_t time);
/* For a queue pair that has been drained: notes whether it carried anything. */
void keel_rc_judge_path(struct keel_link_peer *peer);
/* True if the attempt to reach the peer has ended: it is given up, or nothing needs it. */
bool keel_rc_out_of_patience(struct keel_link_peer *peer);
void keel_rc_check_liveness(struct keel_timer *timer);

/* The cap on queue pairs (capacity.c). */
void keel_rc_reset_capacity(struct keel_link *link);
void keel_rc_lower_capacity(struct keel_rc *rc);
bool keel_rc_has_capacity(const struct keel_rc *rc, bool to_offer);
void keel_rc_count_qp(struct keel_link_peer *peer, bool created);
void keel_rc_defer(struct keel_link_peer *peer, const struct keel_rc_path *path,
		   const struct keel_rc_handshake *message);
void keel_rc_forget_deferred(struct keel_link_peer *peer);

/* Messages (diagnosis.c). */
void keel_rc_report_recovery(struct keel_link_peer *peer, const char *after);
void keel_rc_explain_silence(struct keel_link_peer *peer, uint64_t since);
void keel_rc_name_awaited(struct keel_link_peer *peer);

/* Bulk moves (bulk.c). Posting returns false if the send queue held something back. */
bool keel_rc_post_chunks(struct keel_rc_connection *connection);
void keel_rc_complete_chunks(struct keel_rc_connection *connection);
void keel_rc_blame_chunk(struct keel_rc_connection *connection, uint16_t end, int error);

/* After a drain: fails the bulks that were blamed, or all with `error`, and rewinds the reads. */
void keel_rc_rewind_bulks(struct keel_rc_connection *connection, int error);
/* Rewinds the writes to where the peer says they stopped. True if any had got further. */
bool keel_rc_rewind_writes(struct keel_rc_connection *connection, struct keel_rc_receipt receipt);

/* Requests without a sequence number (send.c). False if the send queue is full. */
bool keel_rc_send_control(struct keel_rc_connection *connection, uint8_t type);
void keel_rc_post_transfer(struct keel_rc_connection *connection,
			   const struct keel_transfer *transfer);
void keel_rc_send_probe(struct keel_rc_connection *connection);
/* Whether the peer must get something that lies behind this position of the send queue. */
bool keel_rc_owes_after(const struct keel_rc_connection *connection, uint32_t position);

static inline struct keel_rc_port *keel_rc_port_of(const struct keel_link_peer *peer)
{
	return &peer->link->rc.ports[peer->rc.path.local];
}

static inline bool keel_rc_has_usable_path(const struct keel_link_peer *peer)
{
	struct keel_rc_path paths[KEEL_RC_MAX_PATHS];

	return keel_rc_usable_paths(peer, paths);
}

/* Changes with every packet. */
static inline uint32_t keel_rc_activity(const struct keel_rc_connection *connection)
{
	return (uint32_t)connection->sent << 16 | connection->received;
}

#endif
