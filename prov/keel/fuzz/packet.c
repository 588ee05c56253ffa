/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Arbitrary packets among the true ones of an endpoint that talks to itself. Whatever arrives,
 * memory outside the buffers stays untouched, and each accepted operation completes once.
 */
#include "core/dispatch.h"
#include "fuzz.h"
#include "proto/peer.h"

#define MOST_ACTIONS 24
#define REGION_SIZE 20000
#define SELF 0

enum action {
	RAW_PACKET,
	SMALL_WORDS_PACKET, /* ids, keys, lengths and offsets that are likely to fit */
	PROGRESS,
	SEND,
	RECEIVE,
	WRITE,
	READ,
	FETCH,
	ACTIONS,
};

struct operation {
	void *buffer;
	unsigned int completions;
	bool accepted;
};

/* No small word is an id, so those with their top bit set stand for the ids in use. */
static void put_in_ids(const struct keel_engine *engine, uint8_t *body, size_t length)
{
	for (size_t place = 0; place < length && engine->ops.capacity; place += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, body + place, sizeof(word));
		if (word > INT16_MAX)
			memcpy(body + place, &engine->ops_by_index[word % engine->ops.capacity]->id,
			       sizeof(word));
	}
}

static void send_packet(struct keel_endpoint *endpoint, struct input *input, bool small_words)
{
	uint8_t type = take_byte(input), count = take_byte(input), *body;
	size_t given = small_words ? count % 16 * sizeof(uint64_t) : count, length;
	struct keel_endpoint_peer *peer;
	bool with_ids = small_words && count / 16 % 2;
	uint16_t padding;

	take(input, &padding, sizeof(padding));
	length = MIN(given + padding, KEEL_MAX_BODY);
	keel_lock_acquire(keel_engine_lock(endpoint->engine));
	REQUIRE(!keel_endpoint_resolve(endpoint, SELF, &peer));
	body = keel_peer_is_open(&peer->core) ? keel_packet_reserve(peer, length) : NULL;
	if (body) {
		memset(body, 0, length);
		for (size_t place = 0; place < given; place += small_words ? sizeof(uint64_t) : 1)
			take(input, body + place, small_words ? sizeof(uint16_t) : 1);
		if (with_ids)
			put_in_ids(endpoint->engine, body, given);
		keel_peer_commit(KEEL_DATAPATH_SHM, &endpoint->worker, &peer->core, body, type,
				 length, false);
	}
	keel_lock_release(keel_engine_lock(endpoint->engine));
}

static void post(struct fid_ep *ep, enum action action, struct operation *operation,
		 struct input *input)
{
	static const uint8_t operands[UINT8_MAX + 1];
	uint8_t tag = take_byte(input) % 4;
	uint16_t length;
	ssize_t result;
	void *buffer;

	take(input, &length, sizeof(length));
	if (action == FETCH)
		length = 1 + length % sizeof(operands);
	buffer = operation->buffer = calloc(1, length);
	if (action == SEND)
		result = tag ? fi_tsend(ep, buffer, length, NULL, SELF, tag, operation)
			     : fi_send(ep, buffer, length, NULL, SELF, operation);
	else if (action == RECEIVE)
		result = tag ? fi_trecv(ep, buffer, length, NULL, SELF, tag, tag / 3, operation)
			     : fi_recv(ep, buffer, length, NULL, FI_ADDR_UNSPEC, operation);
	else if (action == WRITE)
		result = fi_write(ep, buffer, length, NULL, SELF, 0, tag, operation);
	else if (action == READ)
		result = fi_read(ep, buffer, length, NULL, SELF, 0, tag, operation);
	else
		result = fi_fetch_atomic(ep, operands, length, NULL, buffer, NULL, SELF, 0, tag,
					 FI_UINT8, FI_SUM, operation);
	operation->accepted = !result;
}

/* A buffer is freed with its completion, so that any later use of it shows. */
static void read_completions(struct fid_cq *cq)
{
	for (;;) {
		struct fi_cq_err_entry entry = {0};
		ssize_t count = fi_cq_read(cq, &entry, 1);
		struct operation *operation;

		if (count == -FI_EAGAIN)
			return;
		if (count == -FI_EAVAIL)
			count = fi_cq_readerr(cq, &entry, 0);
		REQUIRE(count == 1);
		operation = entry.op_context;
		if (!operation)
			continue;
		REQUIRE(operation->accepted && !operation->completions++);
		free(operation->buffer);
		operation->buffer = NULL;
	}
}

static void connect_to_self(struct station *station)
{
	struct keel_endpoint *endpoint = station->endpoint;
	struct keel_endpoint_peer *peer;

	REQUIRE(fi_av_insert(station->av, &endpoint->worker.interface.self.address, 1, NULL, 0,
			     NULL) == 1);
	keel_lock_acquire(keel_engine_lock(endpoint->engine));
	REQUIRE(!keel_endpoint_resolve(endpoint, SELF, &peer));
	keel_peer_need(&peer->core);
	REQUIRE(keel_peer_shares_memory(&peer->core));
	/* A remote iov names the peer's own memory, which here would be the fuzzer's. */
	peer->core.lane.shm.cma = KEEL_SHM_CMA_REFUSED;
	keel_lock_release(keel_engine_lock(endpoint->engine));
}

void fuzz_packet(struct input *input)
{
	struct operation operations[MOST_ACTIONS] = {0};
	void *region = calloc(1, REGION_SIZE);
	struct station station;
	struct fid_mr *mr;

	station_open(&station);
	connect_to_self(&station);
	REQUIRE(!fi_mr_reg(fuzz_domain(), region, REGION_SIZE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			   0, 0, &mr, NULL));
	for (int i = 0; i < MOST_ACTIONS && input->left; i++) {
		enum action action = take_byte(input) % ACTIONS;

		if (action == PROGRESS)
			read_completions(station.cq);
		else if (action < PROGRESS)
			send_packet(station.endpoint, input, action == SMALL_WORDS_PACKET);
		else
			post(station.ep, action, &operations[i], input);
	}
	read_completions(station.cq);
	station_stop(&station);
	for (int i = 0; i < MOST_ACTIONS; i++)
		if (operations[i].accepted)
			fi_cancel(&station.ep->fid, &operations[i]);
	read_completions(station.cq);
	station_close(&station);
	REQUIRE(!fi_close(&mr->fid));
	for (int i = 0; i < MOST_ACTIONS; i++) {
		REQUIRE(operations[i].completions == operations[i].accepted);
		free(operations[i].buffer);
	}
	free(region);
}
