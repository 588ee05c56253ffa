/* SPDX-License-Identifier: BSD-2-Clause */
/* What the simulator's own verbs tests share: two adapters, a and b, and traffic between them. */
#ifndef SIM_TEST_RIG_H
#define SIM_TEST_RIG_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#include "test/bed.h"

/* Unlike cr_assert_eq(), shows both values. */
#define assert_equal(actual, expected) \
	assert_equal_at(__FILE__, __LINE__, #actual, actual, expected)

#define BUFFER_SIZE (2 << 20)
#define QKEY 0x1234
#define GRH_SIZE 40
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

struct side {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t *buffer;
	int gid_index; /* -1: no routing header */
};

/* What a case may change before it makes or connects QPs. */
struct settings {
	int cq_size, depth, gid_index, hop_limit, pkey_index, access;
	bool srq;
	enum ibv_mtu mtu;
	uint32_t send_psn, receive_psn;
	uint8_t timeout, retries, rnr_retries, rnr_timer, reads, responder_reads;
};

extern struct settings settings;
extern struct side a, b;

void assert_equal_at(const char *file, int line, const char *text, long long actual,
		     long long expected);
double seconds(void);

void side_open(struct side *side, int adapter);
struct ibv_qp *qp_create(struct side *side, enum ibv_qp_type type);
struct ibv_ah_attr address_of(const struct side *from, const struct side *to);
int qp_move(struct ibv_qp *qp, enum ibv_qp_state state);
void qp_to_init(struct ibv_qp *qp);
void qp_to_rtr(struct ibv_qp *qp, struct ibv_ah_attr address, uint32_t remote_qp);
void qp_to_rts(struct ibv_qp *qp);
void qp_connect(struct side *side, const struct side *peer);
enum ibv_qp_state qp_state(struct ibv_qp *qp);
/* Opens a and b, and gives them new QPs; reconnect() does only the latter. */
void open_pair(enum ibv_qp_type type);
void reconnect(void);

void fill(uint8_t *bytes, size_t length, unsigned int seed);
bool holds(const uint8_t *bytes, size_t length, unsigned int seed);
struct ibv_sge piece(const struct side *side, size_t offset, size_t length);
void post_receive(struct side *side, struct ibv_sge sge, uint64_t id);
void post(struct side *side, struct ibv_send_wr request);
/* A signalled request from a to b, between the same offsets of their buffers. */
void post_to_b(enum ibv_wr_opcode opcode, size_t offset, size_t length, int flags);
void post_datagram(struct ibv_ah *address, uint32_t qkey, size_t length, uint32_t immediate);

struct ibv_wc expect(struct side *side, enum ibv_wc_status status);
void expect_nothing(struct side *side);
void expect_event(struct side *side, enum ibv_event_type type);
bool is_readable(int fd);

void wait_idle(void);
/* A time, as of seconds(), before which no timer of a later request can have started. */
double start_timing(void);
__attribute__((format(printf, 1, 2))) void control(const char *format, ...);
/* Returns the output, to be freed. */
char *run_control(const char *command);
uint64_t counter(const char *name);

/* The body of the case "threads", which launcher.bats also runs under the sanitizers. */
void post_from_threads(void);

#endif
