/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The test transport's lanes. They behave as RC queue pairs do: requests reach the responder in
 * order, acknowledgements can lag or be lost, a write lands MTU by MTU, and a request that is on
 * the wire can still land after its queue pair has gone. connectionless.c has how DC differs.
 */
#include <stdlib.h>

#include "lanes.h"

#define SPARE_SLOTS 3
#define SIGNAL_INTERVAL 4
#define RECEIVE_BUFFERS 12
#define RETRY_TIME (400 * KEEL_MILLISECOND)

/* A request of a failed queue pair that is still on the wire. */
struct straggler {
	struct keel_timer arrival;
	struct straggler *prev, *next;
	struct route route;
	struct request request;
};

struct cqe {
	struct cqe *prev, *next;
	int kind, error;
	bool timed_out, found_closed;
	uint32_t number, sender_id, end, length;
	_Alignas(8) uint8_t data[];
};

struct qp qps[MOST_QPS];

static struct straggler *stragglers;
static struct cqe *cqs[MOST_NODES];
static int buffers_in_use[MOST_NODES];
static bool corrupts[MOST_NODES][MOST_NODES];

static struct cqe *add_cqe_at(int port, uint32_t number, int kind, uint32_t length)
{
	struct cqe *cqe = allocate(sizeof(*cqe) + length);
	const struct node *node = node_at(port);

	*cqe = (struct cqe){.kind = kind, .number = number, .length = length};
	DL_APPEND(cqs[node->index], cqe);
	application_wake(node);
	return cqe;
}

static struct cqe *add_cqe(const struct qp *qp, int kind)
{
	return add_cqe_at(qp->route.from, qp->route.number, kind, 0);
}

static struct qp *responder_for(const struct route *route)
{
	struct qp *qp = &qps[route->remote_number];

	return qp->lane && qp->state == CONNECTED && qp->route.from == route->to &&
			       qp->route.remote_number == route->number
		       ? qp
		       : NULL;
}

enum outcome {
	UNANSWERED,
	NOT_READY,
	REFUSED,
	PART,
	WHOLE
};

static enum outcome receive(const struct route *route, const struct request *request)
{
	int from = node_at(route->from)->index, to = node_at(route->to)->index;
	struct cqe *cqe;

	if (buffers_in_use[to] == RECEIVE_BUFFERS)
		return NOT_READY;
	buffers_in_use[to]++;
	cqe = add_cqe_at(route->to, route->remote_number, KEEL_COMPLETION_RECEIVED,
			 request->length);
	cqe->sender_id = route->sender_id;
	if (route->sender_id && !connectionless_receiver(route->sender_id))
		episode_packet_came_late(node_at(route->from));
	memcpy(cqe->data, request->data, request->length);
	if (corrupts[from][to])
		cqe->data[offsetof(struct keel_header, type)] = KEEL_FIRST_SESSION_TYPE - 1;
	return WHOLE;
}

static uint32_t psns_for(const struct route *route, uint32_t length)
{
	return MAX(howmany(length, route->mtu), 1);
}

static bool is_answered(const struct route *route)
{
	return route->sender_id ? connectionless_target_answers(route) : !!responder_for(route);
}

static enum outcome move_bytes(const struct route *route, struct request *request)
{
	const struct keel_adapter *adapter =
		node_at(route->to)->interface->ports[route->to % MOST_ADAPTERS]->adapter;
	uint32_t burst = route->mtu << random_below(5),
		 length = MIN(request->length - request->moved, burst);
	uint8_t *memory;

	if (!length)
		return WHOLE;
	memory = memory_at(adapter, request->rkey, request->remote + request->moved, length);
	if (!memory)
		return REFUSED;
	if (request->opcode == READ) {
		memcpy(request->data + request->moved, memory, length);
	} else {
		memcpy(memory, request->data + request->moved, length);
		workload_write_landed(node_at(route->from), node_at(route->to));
	}
	request->moved += length;
	return request->moved == request->length ? WHOLE : PART;
}

/* The responder carries out a send, or some packets of an RDMA request. */
static enum outcome deliver(const struct route *route, struct request *request)
{
	struct qp *responder = route->sender_id ? NULL : responder_for(route);
	uint32_t before = request->moved;
	enum outcome outcome;

	if (!is_answered(route) ||
	    (responder &&
	     ((responder->expected_psn - request->psn - before / route->mtu) & KEEL_PSN_MASK)))
		return UNANSWERED;
	if (request->opcode == GUARD)
		request->found_closed = !connectionless_receiver(route->sender_id);
	outcome = request->opcode == SEND ? receive(route, request) : move_bytes(route, request);
	if (responder && outcome >= PART)
		responder->expected_psn += psns_for(route, request->moved - before);
	return outcome;
}

/* Some are about to wrap. Those are so few that an older lane's straggler would often fit. */
static uint32_t first_psn(void)
{
	return KEEL_PSN_MASK - random_below(one_in(16) && !stragglers ? 64 : KEEL_PSN_MASK);
}

static void free_straggler(struct straggler *straggler)
{
	event_cancel(&straggler->arrival);
	DL_DELETE(stragglers, straggler);
	free(straggler);
}

static void straggler_arrives(struct keel_timer *event)
{
	struct straggler *straggler = container_of(event, struct straggler, arrival);

	if (fabric_carries(straggler->route.to, straggler->route.to))
		deliver(&straggler->route, &straggler->request);
	free_straggler(straggler);
}

static void leave_straggler(const struct qp *qp)
{
	const struct request *request = &qp->requests[qp->delivered % SEND_QUEUE];
	struct straggler *straggler;

	if (qp->state != CONNECTED || qp->delivered == qp->posted || request->opcode == READ ||
	    !request->length || one_in(2))
		return;
	straggler = allocate(sizeof(*straggler) + request->length);
	*straggler = (struct straggler){
		.arrival.expired = straggler_arrives, .route = qp->route, .request = *request};
	straggler->request.data = memcpy(straggler + 1, request->data, request->length);
	DL_APPEND(stragglers, straggler);
	event_start(&straggler->arrival, random_time(KEEL_MICROSECOND, KEEL_SECOND));
}

static void flush_requests(struct qp *qp, int error, bool timed_out)
{
	for (; qp->completed != qp->posted && !qp->lane->adapter->dead; error = timed_out = 0) {
		struct cqe *cqe = add_cqe(qp, KEEL_COMPLETION_FAILED);

		cqe->end = ++qp->completed;
		cqe->error = error;
		cqe->timed_out = timed_out;
	}
}

static void fail_qp(struct qp *qp, int error, bool timed_out)
{
	if (qp->state == FAILED)
		return;
	leave_straggler(qp);
	qp->state = FAILED;
	qp->first_failed = qp->completed;
	event_cancel(&qp->turn);
	flush_requests(qp, error, timed_out);
	if (qp->lane->adapter->dead)
		return;
	qp->lane->fault = NULL;
	keel_lane_raise(qp->lane, KEEL_LANE_FAILED);
}

static void complete_delivered(struct qp *qp)
{
	while (qp->completed != qp->delivered) {
		const struct request *request = &qp->requests[qp->completed++ % SEND_QUEUE];
		struct cqe *cqe = request->signalled ? add_cqe(qp, KEEL_COMPLETION_SENT) : NULL;

		qp->found_closed |= request->found_closed;
		if (cqe) {
			cqe->end = qp->completed;
			cqe->found_closed = qp->found_closed;
		}
	}
}

static void take_turn(struct keel_timer *event)
{
	struct qp *qp = container_of(event, struct qp, turn);
	struct request *request = &qp->requests[qp->delivered % SEND_QUEUE];
	bool there = fabric_carries(qp->route.from, qp->route.to);
	bool answered =
		there && fabric_carries(qp->route.to, qp->route.from) && is_answered(&qp->route);
	enum outcome outcome = UNANSWERED;
	uint64_t delay = random_time(KEEL_MICROSECOND, 16 * KEEL_MICROSECOND);

	if (qp->delivered != qp->posted) {
		if (request->opcode >= READ ? answered : there)
			outcome = deliver(&qp->route, request);
		answered &= outcome != UNANSWERED;
	}
	qp->delivered += outcome == WHOLE;
	if (answered) {
		qp->last_answer = keel_now();
		if (outcome == REFUSED || one_in(2))
			complete_delivered(qp);
	}
	if (answered && outcome == REFUSED)
		fail_qp(qp, FI_EACCES, false);
	else if (keel_now() - qp->last_answer > RETRY_TIME)
		fail_qp(qp, 0, true);
	else if (qp->completed != qp->posted)
		event_start(event, outcome == NOT_READY || (!answered && outcome < PART)
					   ? 2000 * delay
					   : delay);
}

uint16_t lanes_post(const struct keel_lane *lane, struct request request)
{
	struct qp *qp = lane->state;
	struct request *slot = &qp->requests[qp->posted % SEND_QUEUE];

	CHECK(qp->posted - qp->reaped < SEND_QUEUE, "a send queue has overflowed");
	CHECK(qp->state != INITIAL, "a request was posted on a lane that is not connected");
	CHECK(!qp->wait.due, "a request was posted without an initiator");
	CHECK(!qp->sender_id || request.opcode != WRITE, "a write was posted that could land late");
	if (slot->opcode == SEND)
		free(slot->data);
	*slot = request;
	slot->signalled |= qp->posted % SIGNAL_INTERVAL == SIGNAL_INTERVAL - 1;
	slot->psn = qp->next_psn;
	qp->next_psn += request.opcode == SEND ? 1 : psns_for(&qp->route, request.length);
	if (qp->posted++ == qp->completed)
		qp->last_answer = keel_now();
	if (qp->state == FAILED)
		flush_requests(qp, 0, false);
	else if (!qp->turn.due)
		event_start(&qp->turn, KEEL_MICROSECOND);
	return qp->posted;
}

static void post_send(const struct keel_lane *lane, const struct keel_header *header,
		      uint32_t length, bool optional)
{
	CHECK(!lane->index, "a packet was posted on a bulk lane");
	lanes_post(lane, (struct request){SEND, optional, header->type == KEEL_SESSION_DREQ,
					  .length = length,
					  .data = memcpy(allocate(length), header, length)});
}

static uint32_t room(const struct keel_lane *lane)
{
	const struct qp *qp = lane->state;

	return qp->wait.due ? 0 : SEND_QUEUE - (qp->posted - qp->reaped);
}

static bool has_room(struct keel_lane *lane)
{
	return room(lane) > SPARE_SLOTS;
}

static void post_packet(struct keel_lane *lane, const struct keel_tx_packet *packet)
{
	post_send(lane, &packet->header, packet->length, false);
}

static bool post_control(struct keel_lane *lane, struct keel_header header, bool optional)
{
	if (!room(lane))
		return false;
	post_send(lane, &header, sizeof(header), optional);
	return true;
}

static uint16_t post_rdma(struct keel_lane *lane, struct keel_transfer *transfer, uint32_t length,
			  uint32_t rkey)
{
	uint8_t *local = transfer->bounce ? transfer->bounce->body : transfer->local;

	transfer->psn = ((struct qp *)lane->state)->next_psn;
	return lanes_post(lane,
			  (struct request){transfer->write ? WRITE : READ, .signalled = true,
					   .rkey = rkey, .length = length,
					   .data = local + transfer->posted,
					   .remote = transfer->remote.address + transfer->posted});
}

static uint16_t post_short(struct keel_lane *lane, struct keel_transfer *transfer,
			   const struct keel_rdma *rdma, bool signalled)
{
	transfer->psn = ((struct qp *)lane->state)->next_psn;
	return lanes_post(lane,
			  (struct request){rdma->opcode == IBV_WR_RDMA_WRITE ? WRITE : READ,
					   .signalled = signalled, .rkey = rdma->rkey,
					   .length = rdma->length, .data = (uint8_t *)rdma->local,
					   .remote = rdma->remote});
}

static uint16_t post_flush(struct keel_lane *lane)
{
	return lanes_post(lane, (struct request){READ, .signalled = true});
}

static void probe(struct keel_lane *lane)
{
	if (has_room(lane))
		lanes_post(lane, (struct request){WRITE, .optional = true, .signalled = true});
}

static enum keel_delivery delivery(const struct keel_lane *lane)
{
	const struct qp *qp = lane->state;
	uint32_t known = qp->state == FAILED ? MIN(qp->first_failed, qp->reaped) : qp->reaped;

	if (known == qp->posted)
		return KEEL_DELIVERED_ALL;
	for (uint32_t i = known; i != qp->posted; i++)
		if (qp->posted - i > SEND_QUEUE || !qp->requests[i % SEND_QUEUE].optional)
			return KEEL_DELIVERED_PART;
	return KEEL_DELIVERED_REQUIRED;
}

static uint32_t next_psn(const struct keel_lane *lane)
{
	return ((const struct qp *)lane->state)->next_psn;
}

/* As adapters may, it hands out a number again at once. PSNs start near their wrap-around. */
static int lane_open(struct keel_lane *lane)
{
	struct qp *qp = qps;

	if (keel_lane_port(lane)->adapter->dead)
		return -ENODEV;
	if (is_short(SHORT_OF_QUEUE_PAIRS))
		return -ENOMEM;
	while (qp->lane || qp->parked_id)
		CHECK(++qp < qps + MOST_QPS, "queue pairs are leaking");
	*qp = (struct qp){.lane = lane,
			  .route = {port_number(running, lane->ports.local),
				    lane->ports.contact.port_address.lid - 1, qp - qps, 0, 0, 0},
			  .next_psn = first_psn(),
			  .turn.expired = take_turn};
	lane->state = qp;
	lane->datapath = KEEL_DATAPATH_TABLE;
	lane->address = (struct keel_lane_address){qp->route.number, qp->next_psn, 0, lane->index};
	return 0;
}

static int lane_connect(struct keel_lane *lane, const struct keel_lane_address *theirs)
{
	struct qp *qp = lane->state;

	if (is_short(SHORT_OF_FIRMWARE))
		return -EBUSY;
	if (qp->state != INITIAL)
		return -EINVAL;
	qp->state = CONNECTED;
	qp->route.remote_number = theirs->qp_number;
	qp->route.mtu = keel_mtu_bytes(lane->mtu);
	qp->expected_psn = theirs->first_psn;
	return 0;
}

static enum keel_flush lane_flush(struct keel_lane *lane, uint32_t *expected_psn)
{
	struct qp *qp = lane->state;
	bool started = qp->flushing;

	*expected_psn = KEEL_UNKNOWN_PSN;
	if (lane->adapter->dead)
		return KEEL_FLUSH_DONE;
	if (is_short(SHORT_OF_FIRMWARE))
		return KEEL_FLUSH_REFUSED;
	fail_qp(qp, 0, false);
	flush_requests(qp, 0, false);
	qp->flushing = true;
	*expected_psn = qp->expected_psn & KEEL_PSN_MASK;
	return started ? KEEL_FLUSH_DONE : KEEL_FLUSH_UNDER_WAY;
}

void lanes_release(struct qp *qp)
{
	leave_straggler(qp);
	event_cancel(&qp->turn);
	event_cancel(&qp->wait);
	for (size_t i = 0; i < SEND_QUEUE; i++)
		if (qp->requests[i].opcode == SEND)
			free(qp->requests[i].data);
	qp->lane = NULL;
	qp->parked_id = qp->sender_id = 0;
}

static void lane_close(struct keel_lane *lane)
{
	lanes_release(lane->state);
}

static struct cqe **cq_of(const struct keel_interface *interface)
{
	return &cqs[((struct node *)interface->state)->index];
}

static bool has_completion(struct keel_interface *interface)
{
	return *cq_of(interface);
}

static size_t backlog(struct keel_lane *lane)
{
	return has_completion(lane->interface) ? RECEIVE_BUFFERS + MOST_QPS * SEND_QUEUE : 0;
}

/* NULL for a completion that is left over from a queue pair that has gone. */
static struct keel_lane *lane_for(const struct keel_interface *interface, const struct cqe *cqe)
{
	const struct qp *qp =
		cqe->sender_id ? connectionless_receiver(cqe->sender_id) : &qps[cqe->number];
	struct keel_lane *lane = qp ? qp->lane : NULL;

	return lane && lane->interface == interface ? lane : NULL;
}

static struct keel_lane *peek_packet(struct keel_interface *interface,
				     const struct keel_header **header, uint32_t *length)
{
	const struct cqe *cqe = *cq_of(interface);

	*header = (const void *)cqe->data;
	*length = cqe->length;
	return cqe->kind == KEEL_COMPLETION_RECEIVED ? lane_for(interface, cqe) : NULL;
}

static void consume(struct keel_interface *interface)
{
	struct cqe **cq = cq_of(interface), *cqe = *cq;

	buffers_in_use[cq - cqs] -= cqe->kind == KEEL_COMPLETION_RECEIVED;
	DL_DELETE(*cq, cqe);
	free(cqe);
}

static void take_completion(struct keel_interface *interface, struct keel_completion *completion)
{
	const struct cqe *cqe = *cq_of(interface);
	const struct qp *receiver = connectionless_receiver(cqe->sender_id);

	if (receiver && receiver->parked_id) {
		*completion = (struct keel_completion){KEEL_COMPLETION_PARKED,
						       .parked_id = receiver->parked_id};
		return;
	}
	interface->stats.late_packets += cqe->sender_id && !receiver;
	*completion = (struct keel_completion){cqe->kind,
					       .lane = lane_for(interface, cqe),
					       .position = cqe->end,
					       .is_request = cqe->kind == KEEL_COMPLETION_FAILED,
					       .error = cqe->error,
					       .timed_out = cqe->timed_out};
	if (!completion->lane)
		completion->kind = KEEL_COMPLETION_IGNORED;
	else if (cqe->kind == KEEL_COMPLETION_RECEIVED)
		memcpy(&completion->header, cqe->data, sizeof(completion->header));
	else
		qps[cqe->number].reaped = cqe->end;
	if (completion->kind == KEEL_COMPLETION_SENT && cqe->found_closed)
		completion->kind = KEEL_COMPLETION_FAILED;
	else if (completion->kind == KEEL_COMPLETION_SENT && completion->lane->connectionless)
		connectionless_went_idle(&qps[cqe->number]);
	if (cqe->timed_out)
		strcpy(completion->fault, "transport retry counter exceeded");
	consume(interface);
}

void lanes_close_cq(const struct node *node)
{
	struct straggler *straggler, *next;

	for (struct qp *qp = qps; qp < qps + MOST_QPS; qp++) {
		CHECK(!qp->lane || qp->lane->interface != node->interface,
		      "node %d has leaked a queue pair", node->index);
		if (qp->parked_id && node_at(qp->route.from) == node)
			lanes_release(qp);
	}
	while (cqs[node->index])
		consume(node->interface);
	DL_FOREACH_SAFE(stragglers, straggler, next)
		if (node_at(straggler->route.to) == node ||
		    !node_at(straggler->route.to)->interface)
			free_straggler(straggler);
	for (int from = 0; from < MOST_NODES; from++)
		corrupts[from][node->index] = false;
}

void lanes_fail_between(const struct node *node, const struct node *peer)
{
	for (struct qp *qp = qps; qp < qps + MOST_QPS; qp++)
		if (qp->lane && node_at(qp->route.from) == node && node_at(qp->route.to) == peer)
			fail_qp(qp, 0, false);
}

void lanes_fail_on(const struct node *node, unsigned int adapter)
{
	connectionless_fail_port(port_number(node, adapter));
	for (struct qp *qp = qps; qp < qps + MOST_QPS; qp++)
		if (qp->lane && qp->route.from == port_number(node, adapter))
			fail_qp(qp, 0, false);
}

void lanes_corrupt(const struct node *from, const struct node *to)
{
	corrupts[from->index][to->index] = true;
}

void lanes_add_functions(struct keel_transport *transport)
{
	transport->lane_open = lane_open;
	transport->lane_connect = lane_connect;
	transport->lane_flush = lane_flush;
	transport->lane_close = lane_close;
	transport->backlog = backlog;
	transport->probe = probe;
	transport->delivery = delivery;
	transport->next_psn = next_psn;
	transport->post_control = post_control;
	transport->post_rdma = post_rdma;
	transport->post_short = post_short;
	transport->post_flush = post_flush;
	transport->has_room = has_room;
	transport->post = post_packet;
	transport->has_completion = has_completion;
	transport->peek_packet = peek_packet;
	transport->consume_packet = consume;
	transport->take_completion = take_completion;
	connectionless_add_to(transport);
}
