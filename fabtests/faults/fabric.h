/* SPDX-License-Identifier: BSD-2-Clause */
/* The simulated fabric, as a case sees it. Rank N runs on the host nodeN. */
#ifndef FAULTS_FABRIC_H
#define FAULTS_FABRIC_H

#include "harness.h"

/* For a case's environment: the adapter gives a packet up after a few milliseconds. */
#define QUICK_RETRIES "FI_KEEL_ACK_TIMEOUT=8", "FI_KEEL_RETRY_COUNT=2"

/* For a case's environment. It leaves a busy machine time for a handshake. */
#define SHORT_TIMEOUT "FI_KEEL_PEER_TIMEOUT=2"
#define SHORT_TIMEOUT_SECONDS 2

/* A command of keel-sim ctl, which must succeed. */
void control(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* One of the lines of keel-sim ctl counters, such as live_qps or node0/mlx5_0/wqes. */
uint64_t fabric_counter(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * A number from keel-sim ctl connections, such as mtu, for the one queue pair that leads from this
 * rank's host to the peer's. Waits for any recovery to connect it.
 */
uint64_t qp_attribute(int peer, const char *name);

/* Returns when the simulated adapters, if there are any, have done all that they can. */
void wait_for_idle_adapters(void);

/* The name of a host's adapter: the topologies hold mlx5 or mlx4, as the run asks. */
const char *adapter_name(int index);

/* Requires that the peer is reached from this adapter and port. */
void check_port(struct endpoint *endpoint, int peer, int adapter, unsigned int port);
bool uses_port(struct endpoint *endpoint, int peer, int adapter, unsigned int port);

/* All ranks: a barrier after which the command has taken effect. */
#define CONTROL_TOGETHER(...) (barrier(), rank ? (void)0 : control(__VA_ARGS__), barrier())

/* All ranks, on two hosts with two adapters each: until a "heal", only the first ones can meet. */
void cut_second_adapters_off(void);

/* Drives progress for so long. */
void spin_for(double seconds);

/* Drives progress until the rank has printed the text. */
void await_output(const char *text);

/* Partners: each sends the other a message that must be delivered, and none may have been lost. */
void check_partner_answers(struct endpoint *endpoint);

#endif
