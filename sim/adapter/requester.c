/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sending half of an RC QP, and a DCI: go-back-N, with the timers of the InfiniBand
 * specification. A burst is read, delivered and answered in one step. Under the clock a burst is
 * one packet, that step comes when it arrives, and what the answer brings about waits for the way
 * back. A READ is accepted in order but moves its data later, so what follows it unfenced gets
 * there first.
 */
#include "adapter/adapter.h"

#define BURST_BYTES (64 * 1024)
#define TURN_BYTES (4 * BURST_BYTES)
#define TURN_BURSTS 32
#define WINDOW_PACKETS 4096
#define RNR_RETRY_FOR_EVER 7

/* Codes 1 to 31 run 0.01, 0.02, 0.03, 0.04, 0.06, 0.08 ms and so on; 0 comes after 31. */
static uint64_t rnr_delay(unsigned int code)
{
	if (code == 1)
		return 10 * MICROSECOND;
	code = code ? code : 32;
	return (code % 2 ? 15 : 10) * MICROSECOND << code / 2;
}

static uint32_t packets_for(const struct qp *qp, uint64_t length)
{
	return length ? howmany(length, qp_mtu(qp)) : 1;
}

static size_t burst_limit(const struct qp *qp)
{
	return engine.slowdown ? qp_mtu(qp) : BURST_BYTES;
}

static uint32_t psn_of(const struct qp *qp, uint64_t packet)
{
	return (qp->attributes.sq_psn + packet) & PSN_MASK;
}

void requester_add(struct qp *qp, struct request *request)
{
	struct requester *requester = &qp->requester;

	request->first_packet = requester->numbered;
	if (request->opcode != OPCODE_NOP && !request->error)
		requester->numbered += packets_for(qp, request->length);
	request->end_packet = requester->numbered;
	if (!requester->cursor) {
		requester->cursor = request;
		requester->cursor_packet = request->first_packet;
	}
}

static void fail_oldest(struct qp *qp, enum syndrome syndrome)
{
	send_queue_complete(qp, syndrome, NULL);
	qp_enter_error(qp);
}

static void retire(struct qp *qp, struct request *request, const void *scattered)
{
	struct requester *requester = &qp->requester;

	/* An ACK may pass the cursor after a rewind. */
	if (requester->cursor == request) {
		requester->cursor = TAILQ_NEXT(request, link);
		requester->cursor_packet = request->end_packet;
	}
	send_queue_complete(qp, SYNDROME_NONE, scattered);
}

/* Completions come in posting order, and a request that fails waits for those before it. */
static void complete_finished(struct qp *qp)
{
	struct request *request;

	while (qp->state == IBV_QPS_RTS && (request = TAILQ_FIRST(&qp->send_queue.requests))) {
		if (request->error)
			fail_oldest(qp, request->error);
		else if (request->opcode != OPCODE_READ &&
			 request->end_packet <= qp->requester.acknowledged &&
			 request->answered_at <= engine.now)
			retire(qp, request, NULL);
		else
			return;
	}
}

static void rewind_to(struct qp *qp, uint64_t packet)
{
	struct request *request;

	TAILQ_FOREACH(request, &qp->send_queue.requests, link)
		if (request->end_packet > packet || request->error)
			break;
	qp->requester.cursor = request;
	qp->requester.cursor_packet = request ? MAX(packet, request->first_packet) : packet;
	qp->requester.timeout_at = 0;
}

static void note_progress(struct requester *requester)
{
	requester->retries = requester->rnr_retries = 0;
	requester->timeout_at = 0;
	requester->probing = false;
}

static void retry_from(struct qp *qp, uint64_t packet)
{
	if (qp->requester.retries++ == qp->attributes.retry_cnt) {
		complete_finished(qp);
		if (qp->state == IBV_QPS_RTS && !TAILQ_EMPTY(&qp->send_queue.requests))
			fail_oldest(qp, SYNDROME_RETRY_EXCEEDED);
		return;
	}
	qp_adapter(qp)->counters[COUNT_RETRIES]++;
	rewind_to(qp, packet);
}

/* An RC peer sends its answers where its own attributes say, which need not be back here. */
static bool answer_arrives(const struct qp *qp, struct qp *peer, size_t packet_size)
{
	bool comes_here = qp->dc_role ? dc_answer_finds_way(qp, peer)
				      : peer->attributes.dest_qp_num == qp->number &&
						fabric_route_qp(peer) == qp->port;

	return comes_here && fabric_carries(peer->port, qp->port, packet_size);
}

static struct qp *find_peer(struct qp *qp, size_t packet_size)
{
	struct port *port = fabric_route_qp(qp);

	if (!fabric_carries(qp->port, port, packet_size))
		return NULL;
	if (qp->dc_role)
		return dc_find_target(qp->connection, port);
	return fabric_find_receiver(port, qp->attributes.dest_qp_num, IBV_QPT_RC, qp_pkey(qp));
}

static bool is_send(const struct request *request)
{
	return request->opcode == OPCODE_SEND || request->opcode == OPCODE_SEND_IMMEDIATE;
}

/* A READ has a PSN for each packet of its data, but is one packet itself. */
static uint32_t packets_sent(const struct burst *burst)
{
	return burst->request->opcode == OPCODE_READ ? 1 : burst->packets;
}

static struct crossing crossing_of(struct qp *qp, const struct burst *burst)
{
	return wire_crossing(qp, &qp->path, fabric_route_qp(qp), packets_sent(burst),
			     burst->length +
				     (burst->offset || is_send(burst->request) ? 0 : RETH_SIZE));
}

static bool goes_missing(struct qp *qp, const struct qp *peer, const struct burst *burst)
{
	return fault_strikes(FAULT_LOSE_DATA, qp->port, peer->port) ||
	       (qp->dc_role && (fault_strikes(FAULT_LOSE_DC, qp->port, peer->port) ||
				late_holds(qp, peer->port, burst)));
}

static struct answer transmit(struct qp *qp, struct burst *burst)
{
	struct qp *peer = find_peer(qp, MIN(burst->length, qp_mtu(qp)));
	struct crossing crossing = crossing_of(qp, burst);
	struct answer answer;
	bool lost;

	burst->source_qp = qp->number;
	burst->source_lid = qp->port->lid;
	burst->service_level = qp->path.service_level;
	burst->mtu = qp_mtu(qp);
	burst->reads_outstanding = qp->requester.reads_outstanding;
	lost = !peer || goes_missing(qp, peer, burst);
	qp_adapter(qp)->counters[COUNT_WIRE_PACKETS] += packets_sent(burst);
	wire_count(&crossing, !lost);
	if (lost)
		return (struct answer){.kind = ANSWER_NONE};
	answer = qp->dc_role ? dc_receive(qp->connection, peer, burst)
			     : responder_receive(peer, &peer->responder, burst);
	if (!answer_arrives(qp, peer, 0) || fault_strikes(FAULT_LOSE_ACKS, peer->port, qp->port))
		return (struct answer){.kind = ANSWER_NONE};
	return answer;
}

/* An answer that names a packet which is not outstanding is dropped. */
static bool acknowledge(struct qp *qp, uint32_t expected_psn)
{
	struct requester *requester = &qp->requester;
	int32_t advance = sequence_distance(psn_of(qp, requester->acknowledged), expected_psn);

	if (advance < 0 || requester->acknowledged + advance > requester->sent)
		return false;
	requester->acknowledged += advance;
	if (advance)
		note_progress(requester);
	return true;
}

/* Returns whether the bursts behind this one should still go. */
static bool take_answer(struct qp *qp, struct request *request, const struct answer *answer)
{
	struct requester *requester = &qp->requester;

	if (answer->kind == ANSWER_FATAL) {
		request->error = answer->syndrome;
		requester->acknowledged = MAX(requester->acknowledged, request->first_packet);
		rewind_to(qp, request->first_packet);
		return false;
	}
	if (answer->kind == ANSWER_NONE || !acknowledge(qp, answer->expected_psn))
		return true;
	if (answer->kind == ANSWER_ACK) {
		request->read_accepted = true;
		request->answered_at = engine.now + wire_latency(qp);
		return true;
	}
	/* The NAK has to come back, and the next try to get there. */
	requester->resume_at = engine.now + 2 * wire_latency(qp);
	if (answer->kind == ANSWER_SEQUENCE) {
		retry_from(qp, requester->acknowledged);
		return false;
	}
	if (qp->attributes.rnr_retry != RNR_RETRY_FOR_EVER &&
	    requester->rnr_retries++ == qp->attributes.rnr_retry)
		request->error = SYNDROME_RNR_EXCEEDED;
	/* An RNR NAK shows that the peer is there. */
	requester->retries = 0;
	requester->resume_at += wire_time(rnr_delay(answer->rnr_timer));
	requester->probing = true;
	rewind_to(qp, requester->acknowledged);
	return false;
}

static bool read_precedes(const struct qp *qp, const struct request *request)
{
	const struct request *earlier = TAILQ_FIRST(&qp->send_queue.requests);

	while (earlier != request && earlier->opcode != OPCODE_READ)
		earlier = TAILQ_NEXT(earlier, link);
	return earlier != request;
}

/* new_reads: READs that are planned for this turn and not yet counted as outstanding. */
static bool awaits_reads(const struct qp *qp, const struct request *request, unsigned int new_reads)
{
	unsigned int reads = qp->requester.reads_outstanding + new_reads;

	if (request->fenced && reads && read_precedes(qp, request))
		return true;
	return request->opcode == OPCODE_READ && !request->read_sent &&
	       reads >= MAX(qp->attributes.max_rd_atomic, 1u);
}

static bool may_start(const struct qp *qp, const struct request *request, unsigned int new_reads)
{
	return !request->error && request->not_before <= engine.now &&
	       !awaits_reads(qp, request, new_reads) &&
	       (!qp->dc_role || dc_is_connected_for(qp, request));
}

/* Whether the burst starts a SEND that has to leave room for other QPs after its first packet. */
static bool pauses_after(const struct qp *qp, const struct burst *burst)
{
	return qp->port->fabric->interleave && !engine.slowdown && is_send(burst->request) &&
	       !burst->offset && burst->request->length > qp_mtu(qp);
}

struct turn {
	struct burst bursts[TURN_BURSTS];
	unsigned int count;
	size_t bytes;
};

static void plan_turn(const struct qp *qp, struct turn *turn)
{
	const struct requester *requester = &qp->requester;
	unsigned int most = requester->probing || engine.slowdown ? 1 : TURN_BURSTS, new_reads = 0;
	struct request *request = requester->cursor;
	uint64_t packet = requester->cursor_packet;

	turn->count = turn->bytes = 0;
	while (request && turn->count < most && turn->bytes < TURN_BYTES &&
	       packet < requester->acknowledged + WINDOW_PACKETS &&
	       may_start(qp, request, new_reads)) {
		struct burst *burst = &turn->bursts[turn->count++];

		*burst = (struct burst){.request = request};
		if (request->opcode == OPCODE_READ || request->opcode == OPCODE_NOP) {
			packet = request->first_packet;
			burst->packets = request->end_packet - packet;
			new_reads += request->opcode == OPCODE_READ && !request->read_sent;
		} else {
			burst->offset = (packet - request->first_packet) * qp_mtu(qp);
			burst->length = MIN(request->length - burst->offset, burst_limit(qp));
			if (pauses_after(qp, burst)) {
				burst->length = qp_mtu(qp);
				most = turn->count;
			}
			burst->packets = packets_for(qp, burst->length);
		}
		burst->psn = psn_of(qp, packet);
		turn->bytes += burst->length;
		packet += burst->packets;
		if (packet == request->end_packet)
			request = TAILQ_NEXT(request, link);
	}
}

/* Buffers are read now, as they are sent, and again if they are sent again. */
static bool load_turn(struct qp *qp, struct turn *turn)
{
	static struct dma_range ranges[TURN_BURSTS * MAX_SEND_SEGMENTS];
	uint8_t *buffer = dma_buffer(turn->bytes);
	size_t range_count = 0;

	for (unsigned int i = 0; i < turn->count; i++) {
		struct burst *burst = &turn->bursts[i];
		int added = request_gather(qp, burst->request, burst->offset, burst->length, buffer,
					   ranges + range_count);

		if (added < 0) {
			burst->request->error = SYNDROME_LOCAL_PROTECTION;
			turn->count = i;
			break;
		}
		burst->data = buffer;
		buffer += burst->length;
		range_count += added;
	}
	return dma_read_payload(qp_space(qp), ranges, range_count);
}

/* Gives the peer time to act on what overtook a READ, so that a missing fence shows. */
static void hold_overtaken_reads(struct qp *qp, const struct request *overtaker)
{
	struct request *request = TAILQ_FIRST(&qp->send_queue.requests);

	for (; request != overtaker; request = TAILQ_NEXT(request, link)) {
		if (request->opcode == OPCODE_READ && !request->read_overtaken) {
			request->read_overtaken = true;
			request->not_before = engine.now + engine.read_delay;
		}
	}
}

static bool turn_arrives(struct qp *qp, const struct turn *turn)
{
	struct crossing crossing;

	if (!turn->count || turn->bursts->request->opcode == OPCODE_NOP) {
		qp->requester.arrival = 0;
		return turn->count;
	}
	crossing = crossing_of(qp, turn->bursts);
	return wire_arrives(&qp->requester.arrival, &crossing);
}

static void send_turn(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	struct turn turn;

	plan_turn(qp, &turn);
	if (!turn_arrives(qp, &turn) || !load_turn(qp, &turn))
		return;
	for (unsigned int i = 0; i < turn.count; i++) {
		struct burst *burst = &turn.bursts[i];
		struct request *request = burst->request;
		struct answer answer;

		requester->cursor_packet =
			request->first_packet + burst->offset / qp_mtu(qp) + burst->packets;
		requester->sent = MAX(requester->sent, requester->cursor_packet);
		if (requester->cursor_packet == request->end_packet)
			requester->cursor = TAILQ_NEXT(request, link);
		if (request->opcode == OPCODE_NOP)
			continue;
		if (request->opcode == OPCODE_READ) {
			requester->reads_outstanding += !request->read_sent;
			request->read_sent = true;
		} else if (requester->reads_outstanding && !engine.slowdown) {
			hold_overtaken_reads(qp, request);
		}
		if (pauses_after(qp, burst))
			request->not_before =
				engine.now + fault_pause(qp->port->fabric->interleave);
		answer = transmit(qp, burst);
		/* A QP that is connected to itself may just have failed as the responder. */
		if (qp->state != IBV_QPS_RTS) {
			request->refusal = answer.syndrome;
			return;
		}
		if (!take_answer(qp, request, &answer))
			return;
	}
}

static void finish_read(struct qp *qp, struct request *request, const void *scattered)
{
	struct request *next = qp->requester.cursor;

	/* A request that has waited for this READ sets out only now. */
	if (next && awaits_reads(qp, next, 0))
		next->not_before = MAX(next->not_before, engine.now + wire_latency(qp));
	qp->requester.reads_outstanding--;
	retire(qp, request, scattered);
}

/* Moves one burst of the oldest request, which is a READ, unless it is still on the wire. */
static void pull_read_data(struct qp *qp, struct request *request)
{
	struct burst burst = {.request = request, .offset = request->read_bytes};
	bool in_cqe = qp->scatter_reads && request->signalled && request->length &&
		      request->length <= completion_scatter_limit(qp->send_cq);
	struct qp *peer = find_peer(qp, 0);
	struct answer answer = {.kind = ANSWER_NONE};

	burst.length = MIN(request->length - burst.offset, burst_limit(qp));
	burst.packets = packets_for(qp, burst.length);
	if (peer && answer_arrives(qp, peer, MIN(burst.length, qp_mtu(qp)))) {
		struct path path = qp->dc_role ? dc_return_path(qp, peer) : peer->path;
		struct crossing crossing =
			wire_crossing(peer, &path, qp->port, burst.packets, burst.length);

		crossing.is_read_data = true;
		if (!wire_arrives(&qp->requester.read_arrival, &crossing))
			return;
		burst.data = dma_buffer(burst.length);
		if (!fault_strikes(FAULT_LOSE_DATA, peer->port, qp->port))
			answer = responder_read(peer, &burst);
		wire_count(&crossing, answer.kind == ANSWER_ACK);
	}
	qp->requester.read_arrival = 0;
	if (answer.kind != ANSWER_ACK) {
		request->error = answer.syndrome;
		request->refusal = peer == qp ? answer.syndrome : SYNDROME_NONE;
		request->read_accepted = false;
		return;
	}
	request->error = key_scatter(qp, request->segments, request->segment_count, burst.offset,
				     in_cqe ? NULL : burst.data, burst.length);
	if (request->error)
		return;
	request->read_bytes += burst.length;
	note_progress(&qp->requester);
	if (request->read_bytes == request->length)
		finish_read(qp, request, in_cqe ? burst.data : NULL);
}

static struct request *oldest_accepted_read(const struct qp *qp)
{
	struct request *request = TAILQ_FIRST(&qp->send_queue.requests);

	if (qp->state != IBV_QPS_RTS || !request || request->opcode != OPCODE_READ)
		return NULL;
	return request->read_accepted ? request : NULL;
}

static uint64_t read_due(const struct qp *qp, const struct request *read)
{
	return MAX(MAX(read->not_before, read->answered_at), qp->requester.read_arrival);
}

static void read_turn(struct qp *qp)
{
	uint64_t bytes = 0;

	for (int i = 0; i < TURN_BURSTS && bytes < TURN_BYTES; i++) {
		struct request *request = oldest_accepted_read(qp);

		if (!request || read_due(qp, request) > engine.now)
			return;
		bytes += MIN(request->length - request->read_bytes, BURST_BYTES);
		pull_read_data(qp, request);
		complete_finished(qp);
	}
}

static void check_timeout(struct qp *qp)
{
	const struct request *oldest = TAILQ_FIRST(&qp->send_queue.requests);
	struct requester *requester = &qp->requester;

	if (!oldest || !requester->timeout_at || requester->timeout_at > engine.now)
		return;
	retry_from(qp,
		   oldest->opcode == OPCODE_READ ? oldest->first_packet : requester->acknowledged);
}

static bool awaits_answer(const struct qp *qp)
{
	const struct request *oldest = TAILQ_FIRST(&qp->send_queue.requests);

	if (oldest->opcode == OPCODE_READ)
		return oldest->read_sent && !oldest->read_accepted;
	return qp->requester.acknowledged < qp->requester.sent &&
	       qp->requester.resume_at <= engine.now;
}

static void schedule(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	const struct request *read = oldest_accepted_read(qp), *next = requester->cursor;
	const struct request *oldest = TAILQ_FIRST(&qp->send_queue.requests);

	if (!awaits_answer(qp) || !qp->attributes.timeout)
		requester->timeout_at = 0;
	else if (!requester->timeout_at)
		requester->timeout_at =
			engine.now + wire_time(UINT64_C(4096) << qp->attributes.timeout);
	if (requester->timeout_at)
		engine_wake_at(qp, requester->timeout_at, false);
	if (read)
		engine_wake_at(qp, read_due(qp, read), true);
	else if (oldest->answered_at > engine.now)
		engine_wake_at(qp, oldest->answered_at, true);
	if (!next)
		return;
	if (requester->resume_at > engine.now)
		engine_wake_at(qp, requester->resume_at, false);
	else if (MAX(next->not_before, requester->arrival) > engine.now)
		engine_wake_at(qp, MAX(next->not_before, requester->arrival), true);
	else if (requester->cursor_packet < requester->acknowledged + WINDOW_PACKETS &&
		 may_start(qp, next, 0))
		engine_ready(qp);
}

static void follow_queue(struct qp *qp)
{
	if (qp->state == IBV_QPS_RTS && qp->dc_role)
		dc_follow_queue(qp);
}

void requester_run(struct qp *qp)
{
	read_turn(qp);
	follow_queue(qp);
	if (qp->state == IBV_QPS_RTS)
		check_timeout(qp);
	if (qp->state == IBV_QPS_RTS && qp->requester.resume_at <= engine.now)
		send_turn(qp);
	complete_finished(qp);
	follow_queue(qp);
	if (qp->state == IBV_QPS_RTS && !TAILQ_EMPTY(&qp->send_queue.requests))
		schedule(qp);
}
