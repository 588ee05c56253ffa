/* SPDX-License-Identifier: BSD-2-Clause */
#include "workload.h"

#include <rdma/fi_atomic.h>

#include "trace.h"

#define STEPS 12 /* in a round, from each rank to each other */
#define LONGEST (160 * KIB)
#define FENCE_TAG 0x66656e6365

enum kind {
	SEND,
	WRITE,
	READ,
	FETCH_ADD,
	COMPARE_SWAP,
	INJECT_ADD,
	ADD_TO_TOTAL,
};

/* Each rank's region. Those who write to it have a part each. */
struct window {
	uint64_t total;		     /* all add to it */
	uint64_t tallies[MAX_RANKS]; /* one rank each, which can therefore predict it */
	unsigned char readable[LONGEST];
	unsigned char slots[][STEPS][LONGEST];
};

/* Both ends derive it from the round, the pair of ranks and its place. */
struct step {
	enum kind kind;
	struct message message;
	uint64_t amount;
	struct transfer *transfer;
	struct operation atomic;
	uint64_t before, after, fetched;
	bool announced; /* a write's CQ data has arrived */
};

struct workload {
	struct operation remote_writes; /* first, so that its handler finds the rest */
	struct endpoint *endpoint;
	struct region *region;
	struct window *window;
	uint64_t round, operations;
	bool adapters_die;
	bool inject_in_doubt;
	struct step outgoing[MAX_RANKS][STEPS], incoming[MAX_RANKS][STEPS];
	uint64_t tallies_there[MAX_RANKS], tallies_here[MAX_RANKS], total_here;
};

#define FOR_EACH_PEER(peer)                           \
	for (int(peer) = 0; (peer) < ranks; (peer)++) \
		if ((peer) != rank)

static size_t draw_length(uint64_t *state)
{
	/* Inline, eager, segmented and rendezvous. */
	static const size_t limits[] = {24, 24, 200, 4 * KIB, 4 * KIB, 30 * KIB, LONGEST, LONGEST};
	size_t limit = limits[random_next(state) % COUNT_OF(limits)];

	return 1 + random_next(state) % limit;
}

static struct step draw_step(const struct workload *workload, int from, int to, int index)
{
	static const enum kind kinds[] = {SEND,	     SEND,	   SEND,       SEND,
					  SEND,	     WRITE,	   WRITE,      READ,
					  FETCH_ADD, COMPARE_SWAP, INJECT_ADD, ADD_TO_TOTAL};
	static const uint64_t levels[] = {0, 0, 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
	uint64_t serial = ((workload->round * MAX_RANKS + from) * MAX_RANKS + to) * STEPS + index;
	uint64_t state = random_from(serial);
	struct step drawn = {.kind = kinds[random_next(&state) % COUNT_OF(kinds)]};
	struct message *message = &drawn.message;

	drawn.amount = 1 + random_next(&state) % UINT32_MAX;
	message->length = draw_length(&state);
	if (drawn.kind == READ)
		return drawn;
	message->seed = serial;
	message->flags = levels[random_next(&state) % COUNT_OF(levels)];
	if (!message->flags && random_next(&state) % 2)
		message->call = inject_if_possible(workload->endpoint, message->length);
	else if (message->flags)
		message->pieces = 1 + random_next(&state) % 3;
	if (random_next(&state) % 3 == 0)
		message->data = serial + 1;
	if (drawn.kind == SEND) {
		message->untagged = random_next(&state) % 4 == 0;
		message->tag = message->untagged ? 0 : serial;
	}
	return drawn;
}

static void check_in_doubt(const struct fi_cq_err_entry *entry)
{
	CHECK_EQUAL(entry->err, FI_EIO);
	check_entry_flags(entry, FI_RMA | FI_WRITE);
}

/* Also takes the error entries of injects. */
static void on_remote_write(struct operation *operation, const struct fi_cq_err_entry *entry,
			    fi_addr_t source)
{
	struct workload *workload = (struct workload *)operation;
	uint64_t serial = entry->data - 1;
	int from = serial / STEPS / MAX_RANKS % MAX_RANKS, index = serial % STEPS;
	struct step *write = &workload->incoming[from][index];

	(void)source;
	if (entry->err) {
		check_in_doubt(entry);
		workload->inject_in_doubt = true;
		return;
	}
	CHECK_EQUAL(write->kind, WRITE);
	CHECK_EQUAL(entry->data, write->message.data);
	CHECK(!write->announced);
	write->announced = true;
	pattern_check(workload->window->slots[from][index], write->message.length,
		      message_seed(&write->message), 0);
}

static struct target target_at(const struct workload *workload, int peer, const void *place,
			       size_t length)
{
	size_t offset = (const unsigned char *)place - workload->region->bytes;

	return target_in(workload->region, peer, offset, length, 1);
}

static void post_atomic(struct workload *workload, int peer, struct step *step)
{
	struct window *window = workload->window;
	uint64_t *word = step->kind == ADD_TO_TOTAL ? &window->total : &window->tallies[rank];
	struct fi_rma_iov remote = target_at(workload, peer, word, sizeof(*word)).pieces[0];
	fi_addr_t address = workload->endpoint->peers[peer];
	struct fid_ep *ep = workload->endpoint->ep;

	if (step->kind == ADD_TO_TOTAL) {
		POST(fi_atomic(ep, &step->amount, 1, NULL, address, remote.addr, remote.key,
			       FI_UINT64, FI_SUM, &step->atomic));
		return;
	}
	step->before = workload->tallies_there[peer];
	step->after = workload->tallies_there[peer] += step->amount;
	if (step->kind == INJECT_ADD)
		POST(fi_inject_atomic(ep, &step->amount, 1, address, remote.addr, remote.key,
				      FI_UINT64, FI_SUM));
	else if (step->kind == FETCH_ADD)
		POST(fi_fetch_atomic(ep, &step->amount, 1, NULL, &step->fetched, NULL, address,
				     remote.addr, remote.key, FI_UINT64, FI_SUM, &step->atomic));
	else
		POST(fi_compare_atomic(ep, &step->after, 1, NULL, &step->before, NULL,
				       &step->fetched, NULL, address, remote.addr, remote.key,
				       FI_UINT64, FI_CSWAP, &step->atomic));
}

static size_t read_offset(const struct step *read)
{
	return read->amount % (LONGEST - read->message.length + 1);
}

static void post_outgoing(struct workload *workload, int peer, int index)
{
	struct step *step = &workload->outgoing[peer][index];
	struct window *window = workload->window;
	size_t length = step->message.length;
	struct target target;

	if (step->kind == SEND) {
		step->transfer = post_send(workload->endpoint, peer, &step->message);
	} else if (step->kind == WRITE) {
		target = target_at(workload, peer, window->slots[rank][index], length);
		step->transfer = post_write(workload->endpoint, &target, &step->message);
		step->transfer->operation.may_fail = workload->adapters_die;
	} else if (step->kind == READ) {
		target = target_at(workload, peer, window->readable + read_offset(step), length);
		step->transfer = post_read(workload->endpoint, &target, &step->message);
	} else {
		post_atomic(workload, peer, step);
	}
	workload->operations++;
}

/* They take any tag, so a message that is lost, repeated or overtaken lands in the wrong one. */
static void post_receives(struct workload *workload, int peer)
{
	for (int index = 0; index < STEPS; index++) {
		struct step *step = &workload->incoming[peer][index];
		struct message receive = receive_for(&step->message);

		receive.ignore = UINT64_MAX;
		if (step->kind == SEND)
			step->transfer = post_receive(workload->endpoint, peer, &receive);
	}
}

static bool receives_first(const struct workload *workload, int peer)
{
	return (workload->round + peer) % 2;
}

void workload_post(struct workload *workload)
{
	workload->round++;
	step("round %ju: posting", (uintmax_t)workload->round);
	FOR_EACH_PEER(peer) {
		for (int index = 0; index < STEPS; index++) {
			workload->outgoing[peer][index] = draw_step(workload, rank, peer, index);
			workload->incoming[peer][index] = draw_step(workload, peer, rank, index);
		}
		if (receives_first(workload, peer))
			post_receives(workload, peer);
	}
	barrier();
	for (int index = 0; index < STEPS; index++)
		FOR_EACH_PEER(peer)
			post_outgoing(workload, peer, index);
	FOR_EACH_PEER(peer)
		if (!receives_first(workload, peer))
			post_receives(workload, peer);
}

static void write_again(struct workload *workload, int peer, int index)
{
	transfer_destroy(workload->outgoing[peer][index].transfer);
	post_outgoing(workload, peer, index);
}

/* keel does not repeat a write that is in doubt. An application that knows better may. */
static void await_transfer(struct workload *workload, int peer, int index)
{
	for (struct step *out = &workload->outgoing[peer][index];;) {
		await(&out->transfer->operation);
		if (!out->transfer->operation.entry.err)
			return;
		check_in_doubt(&out->transfer->operation.entry);
		write_again(workload, peer, index);
	}
}

/* An inject's error entry does not say which it was. Those with CQ data go as packets. */
static void repeat_injected_writes(struct workload *workload)
{
	workload->inject_in_doubt = false;
	FOR_EACH_PEER(peer) {
		for (int index = 0; index < STEPS; index++) {
			const struct step *out = &workload->outgoing[peer][index];

			if (out->kind == WRITE && out->message.call == CALL_INJECT &&
			    !out->message.data)
				write_again(workload, peer, index);
		}
	}
}

static void await_steps(struct workload *workload, int peer)
{
	for (int index = 0; index < STEPS; index++) {
		struct step *out = &workload->outgoing[peer][index];
		struct step *in = &workload->incoming[peer][index];

		step("round %ju: step %d to rank %d, kind %d, %zu bytes",
		     (uintmax_t)workload->round, index, peer, out->kind, out->message.length);
		if (out->transfer && !out->transfer->operation.silent)
			await_transfer(workload, peer, index);
		else if (!out->transfer && out->kind != INJECT_ADD)
			await(&out->atomic);
		step("round %ju: step %d from rank %d, kind %d, %zu bytes",
		     (uintmax_t)workload->round, index, peer, in->kind, in->message.length);
		if (in->kind == SEND)
			await(&in->transfer->operation);
		while (in->kind == WRITE && in->message.data && !in->announced)
			spin();
	}
}

/* Once these have arrived, so has everything that completes silently or early. */
static void exchange_fences(struct workload *workload)
{
	const struct message fence = {.tag = FENCE_TAG, .seed = workload->round, .flags = FI_FENCE};
	struct transfer *sends[MAX_RANKS] = {0};

	step("round %ju: fences", (uintmax_t)workload->round);
	FOR_EACH_PEER(peer)
		sends[peer] = post_send(workload->endpoint, peer, &fence);
	FOR_EACH_PEER(peer) {
		receive_message(workload->endpoint, peer, &fence);
		finish_send(sends[peer]);
	}
}

static void check_outgoing(struct step *step, int peer)
{
	if (step->kind == SEND) {
		finish_send(step->transfer);
	} else if (step->kind == WRITE) {
		finish_write(step->transfer);
	} else if (step->kind == READ) {
		pattern_check(step->transfer->buffer.pieces[0].iov_base, step->message.length, peer,
			      read_offset(step));
		transfer_finish(step->transfer, FI_RMA | FI_READ);
	} else if (step->kind == FETCH_ADD || step->kind == COMPARE_SWAP) {
		CHECK_EQUAL(step->fetched, step->before);
	}
}

/* A slot is wiped after use, so that a write which lands again later shows. */
static void check_incoming(struct workload *workload, int peer, int index)
{
	struct step *step = &workload->incoming[peer][index];
	unsigned char *slot = workload->window->slots[peer][index];
	size_t written = step->kind == WRITE ? step->message.length : 0;

	pattern_check(slot, written, message_seed(&step->message), 0);
	buffer_clear(&(struct buffer){.memory = slot, .memory_size = written});
	untouched_check(slot, LONGEST);
	if (step->kind == SEND)
		finish_receive(step->transfer, peer, &step->message);
	else if (step->kind == ADD_TO_TOTAL)
		workload->total_here += step->amount;
	else if (step->kind != WRITE && step->kind != READ)
		workload->tallies_here[peer] += step->amount;
}

/* Contexts stay alive until all ranks are done, so that a second completion is seen as one. */
void workload_complete(struct workload *workload)
{
	FOR_EACH_PEER(peer)
		await_steps(workload, peer);
	exchange_fences(workload);
	while (sum_over_ranks(workload->inject_in_doubt)) {
		if (workload->inject_in_doubt)
			repeat_injected_writes(workload);
		exchange_fences(workload);
	}
	FOR_EACH_PEER(peer) {
		for (int index = 0; index < STEPS; index++) {
			step("round %ju: checking step %d with rank %d", (uintmax_t)workload->round,
			     index, peer);
			check_outgoing(&workload->outgoing[peer][index], peer);
			check_incoming(workload, peer, index);
		}
		CHECK_EQUAL(word_at(&workload->window->tallies[peer]),
			    workload->tallies_here[peer]);
	}
	CHECK_EQUAL(word_at(&workload->window->total), workload->total_here);
}

void workload_round(struct workload *workload)
{
	workload_post(workload);
	workload_complete(workload);
}

static struct workload *workload_open(int mr_mode)
{
	const struct setup setup = {
		.caps = FI_RMA | FI_ATOMIC | FI_FENCE,
		.order = ATOMIC_ORDERS,
		.mr_mode = mr_mode,
	};
	struct workload *workload = allocate(sizeof(*workload));
	struct window *window;

	workload->endpoint = endpoint_start(&setup);
	workload->endpoint->remote_event = &workload->remote_writes;
	workload->remote_writes.on_entry = on_remote_write;
	workload->region =
		region_share(workload->endpoint, sizeof(*window) + ranks * sizeof(window->slots[0]),
			     REMOTE_ACCESS);
	window = workload->window = (struct window *)workload->region->bytes;
	memory_set(window, 0, offsetof(struct window, readable));
	pattern_fill(window->readable, LONGEST, rank, 0);
	return workload;
}

struct workload *workload_start(int mr_mode)
{
	struct workload *workload = workload_open(mr_mode);

	workload_round(workload);
	return workload;
}

struct workload *workload_start_on_first_choice(int mr_mode)
{
	struct workload *workload = workload_open(mr_mode);

	connect_on_first_choice(workload->endpoint);
	workload_round(workload);
	return workload;
}

void workload_expect_dying_adapters(struct workload *workload)
{
	workload->adapters_die = workload->remote_writes.may_fail = true;
}

void workload_finish(struct workload *workload)
{
	CHECK_EQUAL(counter(workload->endpoint, "peers_lost"), 0);
	region_destroy(workload->region);
	workload->endpoint->remote_event = NULL;
	free(workload);
}

struct endpoint *workload_endpoint(const struct workload *workload)
{
	return workload->endpoint;
}

uint64_t workload_operations(const struct workload *workload)
{
	return workload->operations;
}
