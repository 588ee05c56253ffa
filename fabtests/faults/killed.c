/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer is killed at each step of each protocol. The topic "killed" holds on either transport. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#include "handshake.h"
#include "killing.h"

#define LONG_MESSAGE (512 * KIB)
#define TAG 7

/* The body is a script for play(). */
#define SCENE(topic, title, mode, ...)                                                      \
	static void script_##title(struct scene *scene);                                    \
	CASE(topic, title, .ranks = KILLING_RANKS,                                          \
	     .environment = {SHORT_TIMEOUT, "FI_KEEL_ACK_TIMEOUT=10", __VA_ARGS__})         \
	{                                                                                   \
		play(SETUP(.caps = FI_RMA | FI_ATOMIC, .mr_mode = (mode)), script_##title); \
	}                                                                                   \
	static void script_##title(struct scene *scene)

static char memory[LONG_MESSAGE];

static void doomed_send(struct scene *scene, size_t length, uint64_t flags)
{
	const struct fi_msg_tagged call = {
		.msg_iov = &(struct iovec){memory, length},
		.iov_count = 1,
		.addr = scene->endpoint->peers[VICTIM],
		.tag = TAG,
		.context = doom(scene),
	};

	POST(fi_tsendmsg(scene->endpoint->ep, &call, flags));
}

static void doomed_receive(struct scene *scene)
{
	POST(fi_trecv(scene->endpoint->ep, memory, sizeof(memory), NULL,
		      scene->endpoint->peers[VICTIM], TAG, 0, doom(scene)));
}

static void await_counter(struct scene *scene, const char *name)
{
	step("waiting for %s", name);
	while (!counter(scene->endpoint, name))
		spin();
}

/* Returns once the survivor has seen the message begin, and has not matched it. */
static void victim_begins_message(struct scene *scene)
{
	uint64_t unexpected = counter(scene->endpoint, "unexpected_messages");

	quiet_barrier();
	if (rank == VICTIM)
		post_send(scene->endpoint, SURVIVOR, MESSAGE(.length = LONG_MESSAGE, .tag = TAG));
	quiet_barrier();
	while (rank == SURVIVOR && counter(scene->endpoint, "unexpected_messages") == unexpected)
		spin();
}

/* The region is never closed: one of its owners does not live to take part in that. */
static struct fi_rma_iov victim_memory(struct scene *scene)
{
	static struct region *region;

	region = region_share(scene->endpoint, LONG_MESSAGE, REMOTE_ACCESS);
	endpoint_own(scene->endpoint, &region->mr->fid);
	return region->remote[VICTIM];
}

static void doomed_rma(struct scene *scene, struct fi_rma_iov remote)
{
	struct fi_msg_rma call = {
		.msg_iov = &(struct iovec){memory, sizeof(memory)},
		.iov_count = 1,
		.addr = scene->endpoint->peers[VICTIM],
		.rma_iov = &remote,
		.rma_iov_count = 1,
		.context = doom(scene),
	};

	POST(fi_readmsg(scene->endpoint->ep, &call, 0));
	call.context = doom(scene);
	POST(fi_writemsg(scene->endpoint->ep, &call, FI_DELIVERY_COMPLETE));
}

/* Nothing is outstanding in the adapter, so only a probe can tell. */
SCENE(killed, while_idle, OFFSET_MODE, NULL)
{
	victim_connects(scene);
	victim_dies();
}

SCENE(killed, before_acknowledging, OFFSET_MODE, MANUAL_PROGRESS)
{
	victim_connects(scene);
	if (rank == SURVIVOR) {
		doomed_send(scene, 8, FI_DELIVERY_COMPLETE);
		doomed_send(scene, 20 * KIB, FI_DELIVERY_COMPLETE);
		await_counter(scene, "segmented_sends");
	}
	victim_dies();
}

SCENE(killed, with_its_queue_full, OFFSET_MODE, MANUAL_PROGRESS)
{
	victim_connects(scene);
	if (rank == SURVIVOR) {
		while (!fi_tinject(scene->endpoint->ep, memory, KIB, scene->endpoint->peers[VICTIM],
				   TAG))
			scene->doomed_injects[TAGGED_INJECT]++;
		doomed_send(scene, KIB, FI_TRANSMIT_COMPLETE);
	}
	victim_dies();
}

/* Those that it has consumed, and sends that have had their completion, give no entry. */
SCENE(killed, with_injects_unread, OFFSET_MODE, MANUAL_PROGRESS)
{
	static const size_t lengths[] = {0, 8, 100, 4 * KIB};
	const struct message *consumed = MESSAGE(.length = 8, .call = CALL_INJECT);
	fi_addr_t victim = scene->endpoint->peers[VICTIM];
	struct fi_rma_iov remote = victim_memory(scene);
	struct fid_ep *ep = scene->endpoint->ep;

	if (rank == SURVIVOR)
		send_message(scene->endpoint, VICTIM, consumed);
	else if (rank == VICTIM)
		receive_message(scene->endpoint, SURVIVOR, consumed);
	victim_connects(scene);
	for (size_t i = 0; rank == SURVIVOR && i < COUNT_OF(lengths); i++) {
		POST(fi_inject(ep, memory, lengths[i], victim));
		POST(fi_tinject(ep, memory, lengths[i], victim, TAG));
		POST(fi_tinjectdata(ep, memory, lengths[i], 1, victim, TAG));
		POST(fi_inject_write(ep, memory, lengths[i], victim, remote.addr, remote.key));
		POST(fi_inject_atomic(ep, memory, 1, victim, remote.addr, remote.key, FI_UINT64,
				      FI_SUM));
		send_message(scene->endpoint, VICTIM,
			     MESSAGE(.length = 8, .flags = FI_INJECT_COMPLETE | FI_COMPLETION));
		for (enum inject_kind kind = 0; kind < INJECT_KINDS; kind++)
			scene->doomed_injects[kind] += kind == TAGGED_INJECT ? 2 : 1;
	}
	victim_dies();
}

SCENE(killed, between_segments, OFFSET_MODE, "FI_KEEL_EAGER_LIMIT=512k", "FI_KEEL_SEND_WINDOW=8",
      MANUAL_PROGRESS)
{
	victim_connects(scene);
	victim_begins_message(scene);
	if (rank == SURVIVOR)
		doomed_receive(scene);
	if (rank == VICTIM)
		CHECK_EQUAL(counter(scene->endpoint, "segmented_sends"), 1);
	victim_dies();
}

SCENE(killed, before_matching_a_rendezvous, OFFSET_MODE, NULL)
{
	victim_connects(scene);
	if (rank == SURVIVOR) {
		doomed_send(scene, LONG_MESSAGE, 0);
		await_counter(scene, "rendezvous_sends");
	}
	victim_dies();
}

SCENE(killed, after_announcing_a_rendezvous, OFFSET_MODE, NULL)
{
	ssize_t result;

	victim_connects(scene);
	victim_begins_message(scene);
	victim_dies();
	if (rank != SURVIVOR)
		return;
	/* On the same node the loss may be known already, and then the call itself may fail. */
	result = fi_trecv(scene->endpoint->ep, memory, sizeof(memory), NULL,
			  scene->endpoint->peers[VICTIM], TAG, 0, doom(scene));
	CHECK(result != -FI_EAGAIN);
	scene->doomed_count -= result != 0;
}

SCENE(killed, before_serving_rma, OFFSET_MODE, MANUAL_PROGRESS)
{
	struct fi_rma_iov remote = victim_memory(scene);

	victim_connects(scene);
	if (rank == SURVIVOR) {
		doomed_rma(scene, remote);
		await_counter(scene, "rma_bytes");
	}
	victim_dies();
}

SCENE(killed, before_serving_an_atomic, OFFSET_MODE, MANUAL_PROGRESS)
{
	struct fi_rma_iov remote = victim_memory(scene);

	victim_connects(scene);
	if (rank == SURVIVOR) {
		POST(fi_fetch_atomic(scene->endpoint->ep, memory, 1, NULL, memory + 8, NULL,
				     scene->endpoint->peers[VICTIM], remote.addr, remote.key,
				     FI_UINT64, FI_SUM, doom(scene)));
		await_counter(scene, "atomics");
	}
	victim_dies();
}

SCENE(killed_on_fabric, during_a_rendezvous_read, OFFSET_MODE, NULL)
{
	victim_connects(scene);
	victim_begins_message(scene);
	if (rank == SURVIVOR) {
		control("lose-data 100 node%d", VICTIM);
		doomed_receive(scene);
		while (!fabric_counter("retries"))
			spin();
	}
	victim_dies();
}

SCENE(killed_on_fabric, during_a_rendezvous_copy, OFFSET_MODE, MANUAL_PROGRESS)
{
	victim_connects(scene);
	if (rank == VICTIM)
		control("fail-registrations 100");
	victim_begins_message(scene);
	if (rank == SURVIVOR) {
		control("fail-registrations 0");
		doomed_receive(scene);
		await_counter(scene, "rendezvous_copies");
	}
	victim_dies();
}

SCENE(killed_on_fabric, during_rma_by_adapter, VIRTUAL_MODE, NULL)
{
	struct fi_rma_iov remote = victim_memory(scene);

	victim_connects(scene);
	if (rank == SURVIVOR) {
		control("lose-data 100 node%d node%d", SURVIVOR, VICTIM);
		doomed_rma(scene, remote);
		await_counter(scene, "rma_by_adapter");
	}
	victim_dies();
}

SCENE(killed_on_fabric, during_a_recovery, OFFSET_MODE, NULL)
{
	victim_connects(scene);
	if (rank == SURVIVOR) {
		control("path-down node%d node%d", SURVIVOR, VICTIM);
		doomed_send(scene, 8, FI_DELIVERY_COMPLETE);
		while (!fabric_counter("error_cqes"))
			spin();
	}
	victim_dies();
	if (rank == SURVIVOR)
		control("heal");
}

static void die_in_handshake(struct scene *scene, int active, enum handshake_step last)
{
	scene->transfer = handshake_hold(scene->endpoint, active, SURVIVOR + VICTIM - active, last,
					 MESSAGE(.flags = FI_DELIVERY_COMPLETE, .may_fail = true));
	survivor_waits(scene);
	victim_dies();
	if (rank == SURVIVOR)
		control("heal");
}

SCENE(killed_on_fabric, before_any_contact, OFFSET_MODE, NULL)
{
	die_in_handshake(scene, SURVIVOR, NOTHING_ARRIVED);
}

/* On the fabric, one that was never connected may only be stopped. It takes a send to fail. */
static void send_after_waiting_in_vain(struct scene *scene)
{
	if (rank != SURVIVOR || options.sides[0].path == FI_KEEL_PATH_SHM)
		return;
	await_output("waits for a message from");
	progress();
	CHECK(!scene->doomed[0].completions);
	doomed_send(scene, 8, FI_DELIVERY_COMPLETE);
}

SCENE(killed_on_fabric, after_its_solicit, OFFSET_MODE, NULL)
{
	die_in_handshake(scene, VICTIM, SOLICIT_ARRIVED);
	send_after_waiting_in_vain(scene);
}

SCENE(killed_on_fabric, after_its_req, OFFSET_MODE, NULL)
{
	die_in_handshake(scene, SURVIVOR, REQ_ARRIVED);
}

SCENE(killed_on_fabric, after_its_rep, OFFSET_MODE, NULL)
{
	die_in_handshake(scene, VICTIM, REP_ARRIVED);
}

SCENE(killed_on_fabric, before_its_rtu, OFFSET_MODE, NULL)
{
	die_in_handshake(scene, SURVIVOR, REP_ARRIVED);
}

/* The survivor only ever waits for it, so nothing has asked for a connection. */
SCENE(killed, never_having_sent, OFFSET_MODE, NULL)
{
	victim_dies();
	survivor_waits(scene);
	send_after_waiting_in_vain(scene);
}
