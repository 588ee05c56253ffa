/* SPDX-License-Identifier: BSD-2-Clause */
/* How memory grows with peers, with unexpected messages, and with peers that come and go. */
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "hub.h"
#include "measures.h"
#include "usage.h"

#define RC_PEERS 8 /* by default */
#define FLOODING_PEERS 4
#define STALLED_ROUNDS 200

static void print_figure(const char *name, double value)
{
	printf("figure %s %.1f\n", name, value);
}

/* A stack may set its queues up on first use, so the endpoint counts as idle with one peer. */
void measure_peers(const struct job *job)
{
	struct hub *hub = hub_open(job->program, job->stack, sizeof(uint64_t));
	double added = (double)job->count - 1;
	long allocated, pinned;

	hub_grow(hub, 1);
	pinned = adapter_counter("pinned_bytes");
	allocated = allocated_memory();
	hub_grow(hub, job->count);
	print_figure("idle_pinned", (double)pinned);
	print_figure("per_peer", (double)(allocated_memory() - allocated) / added);
	print_figure("pinned_per_peer", (double)(adapter_counter("pinned_bytes") - pinned) / added);
	print_figure("queue_pairs", (double)adapter_counter("live_qps"));
	hub_close(hub);
}

/* Addresses are measured apart. The commands are counted from when the endpoint has made its DC
 * target and its initiators. */
void measure_dc_peers(const struct job *job)
{
	struct hub *hub = hub_open(job->program, job->stack, sizeof(uint64_t));
	long allocated, heap, commands;
	double further = (double)(job->count - RC_PEERS);

	hub_insert(hub, job->count);
	hub_grow(hub, RC_PEERS);
	allocated = allocated_memory();
	heap = heap_in_use();
	hub_grow(hub, job->count / 4);
	commands = adapter_counter("commands");
	hub_grow(hub, job->count);
	print_figure("per_peer", (double)(allocated_memory() - allocated) / further);
	print_figure("heap_per_peer", (double)(heap_in_use() - heap) / further);
	print_figure("commands", (double)(adapter_counter("commands") - commands));
	hub_close(hub);
}

static void pass_message(struct endpoint *sender, struct endpoint *receiver, uint64_t sent)
{
	uint64_t received = ~sent;

	while (!account_receive(receiver,
				receiver->post_receive(receiver, &received, sizeof(received), 0)))
		poll_one(receiver);
	for (bool gone = false; !gone || sender->pending || receiver->pending;) {
		gone = gone || account_send(sender, sender->send(sender, &sent, sizeof(sent), 0));
		poll_one(sender);
		poll_one(receiver);
	}
	if (received != sent)
		errx(EXIT_FAILURE, "wrong data in message %ju", (uintmax_t)sent);
}

/* All ranks are endpoints of this process, so its share of the pages is the whole node's. */
void measure_local_ranks(const struct job *job)
{
	size_t count = job->count;
	struct endpoint **ranks = allocate(count * sizeof(struct endpoint *));
	struct address *addresses = allocate(count * sizeof(*addresses));

	for (size_t rank = 0; rank < count; rank++) {
		ranks[rank] = endpoint_open(job->stack, "inject", sizeof(uint64_t));
		endpoint_address(ranks[rank], &addresses[rank]);
	}
	for (size_t distance = 1; distance < count; distance++) {
		for (size_t from = 0; from < count; from++) {
			size_t to = (from + distance) % count;

			endpoint_connect(ranks[from], &addresses[to]);
			pass_message(ranks[from], ranks[to], from * count + to);
		}
	}
	print_figure("per_rank", (double)shared_memory() / (double)count);
	print_figure("mapped_per_rank", (double)mapped_shared_memory() / (double)count);
	for (size_t rank = 0; rank < count; rank++)
		endpoint_close(ranks[rank]);
	free(addresses);
	free(ranks);
}

/* Returns how many messages the senders have got rid of. The hub polls until it has them. */
static uint64_t be_flooded(struct hub *hub, uint64_t quota)
{
	uint64_t accepted = hub_ask(hub, (struct request){.kind = FLOOD, .end = quota});

	hub_poll(hub);
	for (int i = 0; i < WINDOW; i++)
		poll_one(hub->endpoint);
	return accepted;
}

static void take_flood(struct hub *hub, uint64_t quota, uint8_t *buffers)
{
	struct endpoint *endpoint = hub->endpoint;

	memset(buffers, 0, (size_t)WINDOW * FLOOD_MESSAGE_SIZE);
	for (size_t i = 0; i < WINDOW; i++)
		while (!account_receive(
			endpoint, endpoint->post_receive(endpoint, buffers + i * FLOOD_MESSAGE_SIZE,
							 FLOOD_MESSAGE_SIZE, 0)))
			poll_one(endpoint);
	do
		be_flooded(hub, quota);
	while (endpoint->pending);
	for (size_t i = 0; i < (size_t)WINDOW * FLOOD_MESSAGE_SIZE; i++)
		if (buffers[i] != FLOOD_BYTE)
			errx(EXIT_FAILURE, "wrong data in the flood");
}

/* The receiver polls, but posts nothing until the senders have finished or stand still. */
void measure_flood(const struct job *job)
{
	size_t windows = (job->count << 20) / FLOODING_PEERS / FLOOD_MESSAGE_SIZE / WINDOW + 1;
	struct hub *hub = hub_open(job->program, job->stack, FLOOD_MESSAGE_SIZE);
	uint8_t *buffers = allocate((size_t)WINDOW * FLOOD_MESSAGE_SIZE);
	uint64_t quota = windows * WINDOW, accepted = 0;
	long before;

	hub_grow(hub, FLOODING_PEERS);
	before = resident_memory();
	for (int stalled = 0; stalled < STALLED_ROUNDS;) {
		uint64_t now = be_flooded(hub, quota);

		stalled = now == accepted ? stalled + 1 : 0;
		accepted = now;
	}
	for (size_t i = 0; i < windows * FLOODING_PEERS; i++)
		take_flood(hub, quota, buffers);
	print_figure("growth", (double)(peak_resident_memory() - before));
	print_figure("sent_before_taking", (double)accepted * FLOOD_MESSAGE_SIZE);
	hub_close(hub);
	free(buffers);
}

/* One at a time: a backlog of visitors would measure how long the hub was kept from running. */
static void be_visited(struct hub *hub, size_t visits)
{
	struct pollfd answer = {.fd = hub->socket, .events = POLLIN};
	struct endpoint *endpoint = hub->endpoint;

	for (size_t visit = 0; visit < visits; visit++) {
		uint64_t data = UINT64_MAX;

		while (!account_receive(endpoint,
					endpoint->post_receive(endpoint, &data, sizeof(data), 0)))
			poll_one(endpoint);
		hub_tell(hub, (struct request){.kind = VISIT_AND_LEAVE});
		while (!poll(&answer, 1, 1) || endpoint->pending)
			poll_one(endpoint);
		hub_hear(hub);
		if (data)
			errx(EXIT_FAILURE, "wrong data from visitor %zu", visit);
	}
	/* The last visitor's queue pair may still be draining. */
	for (double end = seconds_now() + 2; seconds_now() < end; poll(NULL, 0, 1))
		poll_one(endpoint);
}

/* The hub never learns its visitors' addresses. A tenth as many come first, to fill its pools. */
void measure_cycles(const struct job *job)
{
	struct hub *hub = hub_open(job->program, job->stack, sizeof(uint64_t));
	long allocated, heap, descriptors, queue_pairs;

	be_visited(hub, job->count / 10);
	queue_pairs = adapter_counter("live_qps");
	descriptors = open_descriptors();
	allocated = allocated_memory();
	heap = heap_in_use();
	be_visited(hub, job->count);
	heap = heap_in_use() - heap;
	allocated = allocated_memory() - allocated;
	print_figure("growth", (double)allocated);
	print_figure("heap", (double)heap);
	print_figure("descriptors", (double)(open_descriptors() - descriptors));
	print_figure("queue_pairs", (double)(adapter_counter("live_qps") - queue_pairs));
	hub_close(hub);
}
