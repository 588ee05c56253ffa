/* SPDX-License-Identifier: BSD-2-Clause */
/* The parts of the simulated adapters and fabric, each named after its file. */
#ifndef SIM_ADAPTER_H
#define SIM_ADAPTER_H

#include "adapter/objects.h"

/* dma.c. Reads happen at once; writes wait for dma_flush(), to share system calls. */
#define DMA_MAX_BUFFER (512 * 1024)

/* Queue memory: false if the process is gone or the memory is. */
bool dma_read(struct address_space *space, void *local, uint64_t address, size_t length);
bool dma_read_ranges(struct address_space *space, const struct dma_range *ranges, size_t count);
bool dma_write_now(struct address_space *space, void *local, uint64_t address, size_t length);
/* Payload: false only if the process is gone. */
bool dma_read_payload(struct address_space *space, const struct dma_range *ranges, size_t count);
/* Room for payload, valid until the next call and for writes queued before it. */
uint8_t *dma_buffer(size_t length);
void dma_write_payload(struct address_space *space, const void *local, uint64_t address,
		       size_t length);
void dma_write_cqe(struct address_space *space, const void *entry, uint64_t address, size_t length);
void dma_flush(void);
/* Flushes, and ends the life of the last dma_buffer(). */
void dma_finish(void);

/* events.c. *read_count rises when the event is read, and names it for event_withdraw(). */
void event_post(struct event_queue *queue, const void *data, size_t length, uint32_t *read_count);
int event_take(struct event_queue *queue, void *data, size_t *length);
void event_withdraw(struct event_queue *queue, const uint32_t *read_count);
void event_move(struct event_queue *from, struct event_queue *to, const uint32_t *read_count);
void event_clear(struct event_queue *queue);
void event_for_object(struct object *object, enum ibv_event_type type);
void event_for_adapter(struct adapter *adapter, enum ibv_event_type type, unsigned int port);

/* keys.c */
void key_assign(struct region *region);
void key_release(struct region *region);
/* Checks key, domain, bounds and access, and finds the address in the process. */
bool key_translate(const struct qp *qp, uint32_t key, uint64_t address, uint64_t length,
		   uint32_t access, uint64_t *translated);
/* Writes part of a message into a list of segments; with no data, only checks that it could. */
enum syndrome key_scatter(const struct qp *qp, const struct segment *segments, unsigned int count,
			  uint64_t offset, const uint8_t *data, size_t length);

/* doorbell.c: one or two send doorbell registers, each with two BlueFlame halves. */
#define BLUEFLAME_WORDS (BLUEFLAME_SIZE / 8)
#define DOORBELL_HISTORY 64

struct doorbell {
	LIST_ENTRY(doorbell) link;
	LIST_HEAD(, qp) qps;
	unsigned int qp_count;
	uint64_t *words;
	bool has_blueflame, rung;
	uint64_t header_mask; /* the bits of a WQE's first word that its copy must repeat */
	uint64_t remembered, remembered_before[2];
	uint64_t new_wqes;
	int halves;
	uint64_t seen[4][BLUEFLAME_WORDS];
	uint64_t history[DOORBELL_HISTORY][BLUEFLAME_WORDS];
};

struct doorbell *doorbell_find(struct context *context, size_t offset);
void doorbell_attach(struct qp *qp, size_t offset, int registers, bool has_blueflame,
		     uint64_t header_mask);
void doorbell_detach(struct qp *qp);
/* Takes what was stored to the register since the last time; false if nothing was. */
bool doorbell_collect(struct doorbell *doorbell);
bool doorbell_half_rung(const struct doorbell *doorbell, int half);
void doorbell_remember(struct qp *qp, const void *wqe, size_t length, bool first_of_batch);
/* complete: every WQE that could have been stored to the register has been fetched. */
void doorbell_judge(struct context *context, struct doorbell *doorbell, bool complete);
void doorbell_watch_arming(struct context *context, size_t offset);
bool doorbell_collect_arming(struct context *context);

/* send_queue.c */
struct request *request_create(const void *wqe, size_t size);
/* Returns the size of the remote address segment, or 0 if the opcode has none. */
size_t request_parse_remote(struct request *request, size_t offset, size_t size);
/* These return NULL, or what is wrong with the WQE. */
const char *request_check_opcode(const struct qp *qp, const struct request *request);
const char *request_parse_segments(struct request *request, size_t offset, size_t size,
				   bool split_inline);
void send_queue_add(struct qp *qp, struct request *request, const char *flaw);
bool send_queue_admits(struct qp *qp, uint32_t slots);
/* Lists the memory to read for part of a request and copies its inline parts; -1 on a bad key. */
int request_gather(const struct qp *qp, const struct request *request, uint64_t offset,
		   size_t length, uint8_t *buffer, struct dma_range *ranges);
void send_queue_complete(struct qp *qp, enum syndrome syndrome, const void *scattered);
void send_queue_discard(struct qp *qp);

/* receive_queue.c */
void receive_queue_init(struct receive_queue *queue, bool linked);
void receive_queue_destroy(struct receive_queue *queue);
bool receive_take(struct qp *qp, struct receive *receive);
void receive_release(struct qp *qp, const struct receive *receive);
void receive_complete(struct qp *qp, const struct receive *receive, struct completion *completion);

/* completion.c */
void completion_post(const struct completion *completion);
uint8_t completion_vendor_code(const struct completion *completion);
void completion_scramble(void *bytes, size_t length);
size_t completion_scatter_limit(const struct cq *cq);
void completion_check_arming(struct context *context);
void completion_announce(void);

/* qp_state.c */
const char *qp_name(const struct qp *qp);
void qp_enter_error(struct qp *qp);
void qp_fail(struct qp *qp, enum ibv_event_type event);
void qp_flush(struct qp *qp);
void qp_reset(struct qp *qp);

/* fabric.c */
extern uint64_t fabric_generation; /* rises whenever an address changes */

struct port *fabric_route(const struct port *source, const struct path *path);
struct port *fabric_route_qp(struct qp *qp);
bool fabric_carries(const struct port *source, const struct port *destination, size_t packet_size);
/* The MAC address of the RoCE port that has the GID; 0 if none has. */
uint64_t fabric_neighbour(const struct port *source, const struct in6_addr *gid);
uint64_t port_mac(const struct port *port);
/* The QP at a port that takes a packet, going by state, type and partition. */
struct qp *fabric_find_receiver(struct port *port, uint32_t number, enum ibv_qp_type type,
				uint16_t pkey);

/* wire.c: packets on their way from one port to another. */
#define MAX_SLOWDOWN 1000000
#define RETH_SIZE 16
#define DETH_SIZE 8

struct crossing {
	struct port *source, *destination; /* the latter is NULL if the address leads nowhere */
	unsigned int link;
	size_t bytes; /* with all headers */
	bool is_read_data;
};

/* How long a timer of the adapter runs, and the one-way latency, which is 0 without the clock. */
uint64_t wire_time(uint64_t modelled);
uint64_t wire_latency(const struct qp *qp);
/* bytes: the payload, and the headers that only some opcodes have. */
struct crossing wire_crossing(const struct qp *sender, const struct path *path,
			      struct port *destination, uint32_t packets, size_t bytes);
/* Books the links unless *arrival is set. True, and *arrival is 0 again, once it is due. */
bool wire_arrives(uint64_t *arrival, const struct crossing *crossing);
void wire_count(const struct crossing *crossing, bool received);

/* responder.c. A burst is a run of one message's packets, which cross or are lost together. */
struct burst {
	struct request *request;
	uint32_t psn, packets;
	uint64_t offset;
	size_t length;
	uint8_t *data;

	/* Of the sender, which may be gone when the burst arrives. */
	uint32_t source_qp, mtu;
	uint16_t source_lid;
	uint8_t service_level;
	unsigned int reads_outstanding;
};

static inline bool burst_ends_request(const struct burst *burst)
{
	return burst->request->opcode == OPCODE_READ ||
	       burst->offset + burst->length == burst->request->length;
}

enum answer_kind {
	ANSWER_NONE,
	ANSWER_ACK,
	ANSWER_RNR,
	ANSWER_SEQUENCE,
	ANSWER_FATAL
};

struct answer {
	enum answer_kind kind;
	uint32_t expected_psn;
	uint8_t rnr_timer;
	enum syndrome syndrome;
};

/* The signed distance between two 24-bit counters. */
static inline int32_t sequence_distance(uint32_t from, uint32_t to)
{
	return (int32_t)((to - from) << 8) >> 8;
}

struct answer responder_receive(struct qp *qp, struct responder *responder,
				const struct burst *burst);
/* Reads the data of a READ that was accepted earlier. */
struct answer responder_read(struct qp *qp, const struct burst *burst);

/* dc.c */
/* Connects to the target of the oldest request, or disconnects if there is none. */
void dc_follow_queue(struct qp *dci);
bool dc_is_connected_for(const struct qp *dci, const struct request *request);
void dc_disconnect(struct qp *dci);
void dc_close(struct dc_connection *connection);
void dc_drop_connections(struct qp *dct);
struct qp *dc_find_target(const struct dc_connection *connection, struct port *port);
struct answer dc_receive(struct dc_connection *connection, struct qp *dct,
			 const struct burst *burst);
struct path dc_return_path(const struct qp *dci, const struct qp *dct);
bool dc_answer_finds_way(const struct qp *dci, const struct qp *dct);

/* requester.c and datagram.c */
void requester_add(struct qp *qp, struct request *request);
void requester_run(struct qp *qp);
void datagram_run(struct qp *qp);
/* Delivers a datagram that was held back to reorder it; returns when to call again. */
uint64_t datagram_release_held(void);

/* engine.c */
struct engine {
	uint64_t now;
	uint64_t send_delay, read_delay;
	uint64_t slowdown; /* 0: there is no clock, and packets take no time */
	LIST_HEAD(, context) contexts;
};

extern struct engine engine;

void engine_ready(struct qp *qp);
/* delayed: the wait is the simulator's own, so the adapter does not count as idle. */
void engine_wake_at(struct qp *qp, uint64_t time, bool delayed);
void engine_set_slowdown(uint64_t factor);
void engine_forget(struct qp *qp);
/* One round of everything; returns whether any doorbell was rung or any QP had work. */
bool engine_pass(bool thorough);
void engine_catch_up(struct context *context);
void engine_publish(void);
uint64_t engine_next_deadline(void);
bool engine_idle(void);

/* faults.c */
enum packet_fault {
	FAULT_PATH_DOWN,
	FAULT_LOSE_DATA,
	FAULT_LOSE_ACKS,
	FAULT_LOSE_DC,
	FAULT_HOLD_DC,
	FAULT_DROP_UD,
	FAULT_DUPLICATE_UD,
	FAULT_REORDER_UD,
};

/* A set of ports: NULL members match anything. */
struct target {
	struct host *host;
	struct adapter *adapter;
	struct port *port;
};

void fault_seed(uint64_t seed);
bool target_matches(const struct target *target, const struct port *port);
void fault_set_rule(enum packet_fault fault, struct target from, struct target to, double percent);
void fault_clear_rules(void);
bool fault_strikes(enum packet_fault fault, const struct port *from, const struct port *to);
/* From half of the longest to all of it. */
uint64_t fault_pause(uint64_t longest);
void fault_set_registrations(double percent);
int fault_registration_error(void);
void fault_set_busy_firmware(struct target place, double percent);
void fault_set_delay(struct target place, enum delay kind, uint64_t nanoseconds);
bool fault_firmware_refuses(const struct adapter *adapter);
void fault_set_port_state(struct port *port, enum ibv_port_state state);
void fault_set_lid(struct port *port, uint16_t lid);
void fault_swap_gids(struct port *port, unsigned int first, unsigned int second);
bool fault_error_qp(struct qp *qp);
void fault_kill_adapter(struct adapter *adapter, bool silent);

/* late.c */
/* Whether the burst stays in the fabric, because a fault strikes it or struck one before it. */
bool late_holds(struct qp *dci, struct port *destination, const struct burst *burst);
/* Takes over the connection of a DCI that stops, if some of its requests are held. */
bool late_adopt(struct dc_connection *connection);
void late_fail_initiators(const struct target *from);
void late_release(const struct target *from);

/* schedule.c: faults at random times. */
enum scheduled_fault {
	SCHEDULE_PORT,
	SCHEDULE_PATH,
	SCHEDULE_DATA,
	SCHEDULE_ACKS,
	SCHEDULE_UD,
	SCHEDULE_QP,
	SCHEDULE_LID,
	SCHEDULE_ADAPTER,
	SCHEDULE_LATE,
	SCHEDULE_KINDS,
};

void schedule_seed(uint64_t seed);
/* kinds: a bit for each scheduled_fault. */
void schedule_start(uint64_t mean_gap, uint64_t mean_outage, unsigned int kinds);
void schedule_stop(void);
/* Starts and ends the faults that are due; returns when to call again. */
uint64_t schedule_run(void);
uint64_t schedule_fault_count(void);

#endif
