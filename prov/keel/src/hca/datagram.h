/* SPDX-License-Identifier: BSD-2-Clause */
/* A port's UD queue pair, which carries handshakes. It always goes through libibverbs. */
#ifndef KEEL_HCA_DATAGRAM_H
#define KEEL_HCA_DATAGRAM_H

#include "hca/ah_cache.h"

/* Fits the smallest MTU. */
#define KEEL_DATAGRAM_SIZE 256

#define KEEL_DATAGRAM_SENDS 64
_Static_assert(KEEL_DATAGRAM_SENDS < KEEL_AH_ENTRIES, "some entry must have no send in flight");

struct keel_datagram_port {
	const struct keel_port *port;
	struct ibv_comp_channel *channel; /* readable when a datagram has arrived */
	struct ibv_cq *send_cq, *receive_cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t *buffers;
	struct keel_ah_cache ah_cache;
	struct keel_ah_entry *sends[KEEL_DATAGRAM_SENDS]; /* NULL unless in flight */
	unsigned int next_send;
	int repair_error; /* the errno of a failed repair; nothing is sent until one succeeds */
};

/* The caller reports errors. */
int keel_datagram_open(struct keel_datagram_port *datagrams, struct keel_hca *hca,
		       const struct keel_port *port);
void keel_datagram_close(struct keel_datagram_port *datagrams);

/* Resets the queue pair and brings it up under the same number, if it has failed or `anyway`. */
void keel_datagram_repair(struct keel_datagram_port *datagrams, bool anyway);

bool keel_datagram_has_room(struct keel_datagram_port *datagrams);

/* The cached address handle for a port, valid until the next call here. NULL if there is none. */
struct ibv_ah *keel_datagram_handle(struct keel_datagram_port *datagrams,
				    const struct keel_port_address *remote);

/* A datagram that cannot be sent is dropped, like one that the fabric loses. */
void keel_datagram_send(struct keel_datagram_port *datagrams,
			const struct keel_port_address *remote, uint32_t qp_number,
			const void *data, size_t length);

/* Takes the channel's event and asks for the next. Then receive until nothing is left. */
void keel_datagram_rearm(struct keel_datagram_port *datagrams);

/* Returns the length, or -FI_EAGAIN. */
ssize_t keel_datagram_receive(struct keel_datagram_port *datagrams,
			      uint8_t data[KEEL_DATAGRAM_SIZE]);

#endif
