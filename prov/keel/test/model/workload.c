/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Each node's application, which uses libfabric's calls only. It checks the content and order of
 * messages, that each operation completes once, and that no word of a write lands twice.
 */
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "model.h"

#define MOST_WORDS 2560
#define MOST_MESSAGES 4096
#define MOST_OPERATIONS 24
#define WRITE_SLOTS 2

#define MUST(call) CHECK(!(call), "%s has failed", #call)

enum kind {
	RECEIVE,
	SEND,
	INJECT,
	WRITE,
	READ,
	FETCH_ADD,
	KINDS
};

struct operation {
	struct operation *prev, *next;
	enum kind kind;
	const struct node *peer;
	uint64_t number; /* of a message or a fetch in its pair, of a receive in its node, or a slot
			  */
	size_t words;
	uint64_t data[];
};

/* What peers reach by RMA. The target takes each word of a write away as soon as it has landed. */
struct region {
	uint64_t constants[MOST_WORDS];
	uint64_t counters[MOST_NODES];
	uint64_t slots[MOST_NODES][WRITE_SLOTS][MOST_WORDS];
};

struct write {
	uint64_t seed; /* 0 while the slot is free */
	size_t words, landed;
	bool seen[MOST_WORDS];
};

/* The traffic from one node to another. */
static struct flow {
	uint32_t sent, received;
	uint16_t words[MOST_MESSAGES];
	uint32_t matched_by[MOST_MESSAGES]; /* the number of its receive, which counts from 1 */
	uint64_t fetches;
	struct write writes[WRITE_SLOTS];
} * flows[MOST_NODES][MOST_NODES];

static struct application {
	struct node *node;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_mr *mr;
	struct region *region;
	uint64_t key, region_address;
	struct keel_address address;
	fi_addr_t peers[MOST_NODES];
	struct operation *operations;
	int receives, most_receives, others;
	uint32_t receives_posted;
	int wanted[MOST_NODES]; /* operations that it has yet to start */
	struct keel_timer turn;
	uint64_t pause, computes_until;
	bool prefers_long;
} applications[MOST_NODES];

uint64_t operations_checked;

static struct flow *flow_of(const struct node *from, const struct node *to)
{
	struct flow **flow = &flows[from->index][to->index];

	if (!*flow)
		*flow = allocate(sizeof(**flow));
	return *flow;
}

static uint64_t word_of(uint64_t seed, size_t index)
{
	return (seed + index) * KEEL_HASH_MULTIPLIER | 1;
}

static void fill(uint64_t *words, size_t count, uint64_t seed)
{
	for (size_t i = 0; i < count; i++)
		words[i] = word_of(seed, i);
}

static bool holds(const uint64_t *words, size_t count, uint64_t seed)
{
	for (size_t i = 0; i < count; i++)
		if (words[i] != word_of(seed, i))
			return false;
	return true;
}

static uint64_t tag_of(const struct node *from, const struct node *to, uint64_t number)
{
	return ((uint64_t)from->index << 56) + ((uint64_t)to->index << 48) + (number << 16);
}

void workload_write_landed(const struct node *from, const struct node *to)
{
	struct region *region = applications[to->index].region;

	for (size_t slot = 0; slot < WRITE_SLOTS && region; slot++) {
		struct write *write = &flow_of(from, to)->writes[slot];
		uint64_t *words = region->slots[from->index][slot];

		for (size_t i = 0; i < write->words; i++) {
			if (!words[i])
				continue;
			CHECK(!write->seen[i] && words[i] == word_of(write->seed, i),
			      "word %zu of a write from node %d has landed twice on node %d", i,
			      from->index, to->index);
			write->seen[i] = true;
			write->landed++;
			words[i] = 0;
		}
	}
}

static void check_receive(const struct node *node, const struct operation *receive,
			  const struct fi_cq_err_entry *entry)
{
	uint64_t number = (uint32_t)(entry->tag >> 16);
	const struct node *from = &nodes[(entry->tag >> 56) % node_count];
	struct flow *flow = flow_of(from, node);

	CHECK(entry->tag == tag_of(from, node, number) && number < flow->sent,
	      "node %d got a message that nobody sent", node->index);
	CHECK(!flow->matched_by[number], "message %ju from node %d reached node %d twice",
	      (uintmax_t)number, from->index, node->index);
	flow->matched_by[number] = receive->number;
	flow->received++;
	for (uint32_t other = MAX(number, MOST_OPERATIONS) - MOST_OPERATIONS; other < flow->sent;
	     other++)
		CHECK(!flow->matched_by[other] ||
			      (other < number) == (flow->matched_by[other] < receive->number),
		      "messages from node %d to node %d are out of order", from->index,
		      node->index);
	if (entry->err)
		CHECK(may_be_lost(from, node), "a message from node %d to node %d is lost: %s",
		      from->index, node->index, fi_strerror(entry->err));
	else
		CHECK(entry->len == flow->words[number] * sizeof(uint64_t) &&
			      holds(receive->data, flow->words[number], entry->tag),
		      "a message from node %d to node %d has wrong bytes", from->index,
		      node->index);
}

static void check_success(const struct node *node, const struct operation *operation)
{
	struct flow *flow = flow_of(node, operation->peer);

	if (operation->kind == WRITE) {
		struct write *write = &flow->writes[operation->number];

		workload_write_landed(node, operation->peer);
		CHECK(write->landed == write->words || !applications[operation->peer->index].region,
		      "a write of node %d has completed before it had landed", node->index);
		write->seed = 0;
	} else if (operation->kind == READ) {
		CHECK(holds(operation->data, operation->words, operation->peer->index),
		      "node %d has read wrong bytes", node->index);
	} else if (operation->kind == FETCH_ADD) {
		CHECK(operation->data[0] == operation->number ||
			      (operation->data[0] < operation->number &&
			       may_be_lost(node, operation->peer)),
		      "an atomic of node %d was applied twice, or out of order", node->index);
	}
}

static bool may_fail(const struct node *node, const struct node *peer)
{
	return may_be_lost(node, peer) || peer->life != RUNNING;
}

static void complete(struct application *application, const struct fi_cq_err_entry *entry)
{
	const struct node *node = application->node;
	struct operation *operation;

	/* Only a lost inject has no context, and the loss of its peer has been checked. */
	if (entry->err && !entry->op_context)
		return;
	DL_FOREACH(application->operations, operation)
		if (operation == entry->op_context)
			break;
	CHECK(operation, "an operation of node %d has completed twice", node->index);
	if (operation->kind == RECEIVE)
		check_receive(node, operation, entry);
	else if (!entry->err)
		check_success(node, operation);
	else
		CHECK(may_fail(node, operation->peer) ||
			      (operation->kind == WRITE && entry->err == FI_EIO &&
			       has_lost_an_adapter(operation->peer)),
		      "an operation of kind %d from node %d to node %d has failed: %s",
		      operation->kind, node->index, operation->peer->index,
		      fi_strerror(entry->err));
	--*(operation->kind == RECEIVE ? &application->receives : &application->others);
	operations_checked++;
	DL_DELETE(application->operations, operation);
	/* A later use of the buffer then shows as wrong bytes, even without a sanitizer. */
	memset(operation->data, 0xee, operation->words * sizeof(uint64_t));
	free(operation);
}

static bool read_completions(struct application *application)
{
	struct fi_cq_tagged_entry entries[4];
	struct fi_cq_err_entry entry = {0};
	ssize_t count = fi_cq_read(application->cq, entries, 1 + random_below(count_of(entries)));

	if (count == -FI_EAVAIL) {
		CHECK(fi_cq_readerr(application->cq, &entry, 0) == 1, "an error entry is missing");
		complete(application, &entry);
	}
	for (ssize_t i = 0; i < count; i++) {
		memcpy(&entry, &entries[i], sizeof(entries[i]));
		complete(application, &entry);
	}
	return count != -FI_EAGAIN;
}

static struct operation *new_operation(enum kind kind, const struct node *peer, size_t words)
{
	struct operation *operation =
		reallocarray(NULL, 1, sizeof(*operation) + words * sizeof(uint64_t));

	CHECK(operation, "out of memory");
	*operation = (struct operation){.kind = kind, .peer = peer, .words = words};
	return operation;
}

static bool post_receive(struct application *application)
{
	struct operation *receive = new_operation(RECEIVE, NULL, MOST_WORDS);

	receive->number = ++application->receives_posted;
	if (fi_trecv(application->ep, receive->data, MOST_WORDS * sizeof(uint64_t), NULL,
		     FI_ADDR_UNSPEC, 0, UINT64_MAX, receive)) {
		free(receive);
		return false;
	}
	DL_APPEND(application->operations, receive);
	application->receives++;
	return true;
}

static ssize_t post_message(struct application *application, struct operation *send,
			    fi_addr_t address)
{
	static const uint64_t levels[] = {0, 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
					  FI_MATCH_COMPLETE};
	struct flow *flow = flow_of(application->node, send->peer);
	uint64_t tag = tag_of(application->node, send->peer, flow->sent);
	struct iovec buffer = {send->data, send->words * sizeof(uint64_t)};
	ssize_t result;

	fill(send->data, send->words, tag);
	flow->words[flow->sent] = send->words;
	if (send->kind == INJECT)
		result = fi_tinject(application->ep, send->data, buffer.iov_len, address, tag);
	else if (one_in(2))
		result = fi_tsend(application->ep, send->data, buffer.iov_len, NULL, address, tag,
				  send);
	else
		result = fi_tsendmsg(
			application->ep,
			&(struct fi_msg_tagged){&buffer, NULL, 1, address, tag, 0, send, 0},
			FI_COMPLETION | levels[random_below(count_of(levels))]);
	flow->sent += !result;
	return result;
}

static ssize_t post_access(struct application *application, struct operation *access,
			   fi_addr_t address)
{
	static const uint64_t one = 1;
	const struct application *target = &applications[access->peer->index];
	struct flow *flow = flow_of(application->node, access->peer);
	size_t length = access->words * sizeof(uint64_t), from = application->node->index;
	uint64_t base = target->region_address;
	struct write *write;
	ssize_t result;

	if (one_in(64))
		memory_unmap_elsewhere();
	if (access->kind == READ)
		return fi_read(application->ep, access->data, length, NULL, address, base,
			       target->key, access);
	if (access->kind == FETCH_ADD) {
		access->number = flow->fetches;
		result = fi_fetch_atomic(application->ep, &one, 1, NULL, access->data, NULL,
					 address, base + offsetof(struct region, counters[from]),
					 target->key, FI_UINT64, FI_SUM, access);
		flow->fetches += !result;
		return result;
	}
	access->number = random_below(WRITE_SLOTS);
	write = &flow->writes[access->number];
	if (write->seed)
		return -FI_EAGAIN;
	*write = (struct write){.seed = 1 + random_below(UINT64_MAX), .words = access->words};
	fill(access->data, access->words, write->seed);
	result = fi_write(application->ep, access->data, length, NULL, address,
			  base + offsetof(struct region, slots[from][access->number]), target->key,
			  access);
	write->seed = result ? 0 : write->seed;
	return result;
}

/* The sizes are those of short, inline, bounced, fragmented and rendezvous messages. */
static bool start_operation(struct application *application, const struct node *peer)
{
	static const size_t most_words[] = {2, 2, 24, 512, 1200, MOST_WORDS};
	enum kind kind = one_in(4) ? SEND : SEND + random_below(KINDS - SEND);
	size_t words =
		1 +
		random_below(most_words[random_below(kind == INJECT ? 4 : count_of(most_words))]);
	fi_addr_t *address = &application->peers[peer->index];
	struct operation *operation;
	ssize_t result;

	if (application->prefers_long && kind != INJECT && !one_in(4))
		words = MOST_WORDS - random_below(MOST_WORDS / 2);
	operation = new_operation(kind, peer, words);
	if (*address == FI_ADDR_NOTAVAIL)
		fi_av_insert(application->av, &applications[peer->index].address, 1, address, 0,
			     NULL);
	if (*address == FI_ADDR_NOTAVAIL)
		result = -FI_ENOMEM;
	else
		result = (kind <= INJECT ? post_message : post_access)(application, operation,
								       *address);
	note("node %d starts kind %d of %zu words to node %d: %zd", application->node->index, kind,
	     words, peer->index, result);
	if (result || kind == INJECT) {
		free(operation);
	} else {
		DL_APPEND(application->operations, operation);
		application->others++;
	}
	if (result == -FI_EAGAIN || result == -FI_ENOMEM)
		return false;
	CHECK(!result || may_fail(application->node, peer), "node %d cannot reach node %d: %s",
	      application->node->index, peer->index, fi_strerror(-result));
	application->wanted[peer->index]--;
	return true;
}

static void take_turn(struct keel_timer *event)
{
	struct application *application = container_of(event, struct application, turn);
	struct node *node = application->node;
	uint64_t now = keel_now(),
		 away_until = MAX(node->stopped_until, application->computes_until);
	bool worked = false;

	if (away_until > now) {
		event_start(event, away_until - now);
		return;
	}
	running = node;
	FOR_EACH_NODE(peer)
		if (application->wanted[peer->index] && application->others < MOST_OPERATIONS)
			worked |= start_operation(application, peer);
	if (application->receives < application->most_receives)
		worked |= post_receive(application);
	worked |= read_completions(application);
	running = NULL;
	/* A ring announces nothing to the model, so same-node peers are told to look. */
	FOR_EACH_NODE(peer)
		if (worked && peer->host == node->host)
			application_wake(peer);
	application->pause =
		worked ? KEEL_MICROSECOND : MIN(application->pause * 8, 2 * KEEL_SECOND);
	event_start(event, random_time(application->pause, 4 * application->pause));
}

void application_wake(const struct node *node)
{
	struct application *application = &applications[node->index];

	if (application->turn.due <= keel_now() + 32 * KEEL_MICROSECOND ||
	    keel_now() < MAX(node->stopped_until, application->computes_until))
		return;
	application->pause = 64 * KEEL_MICROSECOND;
	event_start(&application->turn, random_time(KEEL_MICROSECOND, 32 * KEEL_MICROSECOND));
}

void application_start_operation(struct node *node, const struct node *peer)
{
	struct application *application = &applications[node->index];

	if (flow_of(node, peer)->sent + application->wanted[peer->index] < MOST_MESSAGES - 1)
		application->wanted[peer->index]++;
	application_wake(node);
}

void application_prefer_long(const struct node *node)
{
	applications[node->index].prefers_long = true;
}

void application_compute(const struct node *node, uint64_t time)
{
	applications[node->index].computes_until = keel_now() + time;
}

void application_forget(struct node *node, const struct node *peer)
{
	struct application *application = &applications[node->index];
	fi_addr_t *address = &application->peers[peer->index];

	running = node;
	if (*address != FI_ADDR_NOTAVAIL)
		MUST(fi_av_remove(application->av, address, 1, 0));
	*address = FI_ADDR_NOTAVAIL;
	running = NULL;
}

void application_open(struct node *node)
{
	struct application *application = &applications[node->index];
	/* Keys that hold rkeys, grants, and grants with a guard. */
	static const int modes[] = {FI_MR_ALLOCATED | FI_MR_PROV_KEY,
				    FI_MR_ALLOCATED | FI_MR_PROV_KEY, FI_MR_ALLOCATED, 0};
	struct fi_domain_attr domain = {.threading = FI_THREAD_SAFE,
					.mr_mode = FI_MR_VIRT_ADDR |
						   modes[random_below(count_of(modes))]};
	struct fi_info info = {.caps = FI_TAGGED | FI_RMA | FI_ATOMIC, .domain_attr = &domain};
	size_t length = sizeof(application->address);

	*application = (struct application){.node = node,
					    .region = allocate(sizeof(struct region)),
					    .most_receives = 1 << random_below(4),
					    .turn.expired = take_turn,
					    .pause = KEEL_MICROSECOND};
	memset(application->peers, 0xff, sizeof(application->peers));
	fill(application->region->constants, MOST_WORDS, node->index);
	running = node;
	MUST(keel_fabric_open(&(struct fi_fabric_attr){0}, &application->fabric, NULL));
	MUST(fi_domain(application->fabric, &info, &application->domain, NULL));
	MUST(fi_av_open(application->domain, &(struct fi_av_attr){0}, &application->av, NULL));
	MUST(fi_cq_open(application->domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED},
			&application->cq, NULL));
	MUST(fi_endpoint(application->domain, &info, &application->ep, NULL));
	MUST(fi_ep_bind(application->ep, &application->av->fid, 0));
	MUST(fi_ep_bind(application->ep, &application->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(application->ep));
	MUST(fi_getname(&application->ep->fid, &application->address, &length));
	MUST(fi_mr_reg(application->domain, application->region, sizeof(struct region),
		       FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &application->mr, NULL));
	running = NULL;
	application->key = fi_mr_key(application->mr);
	application->region_address = (uintptr_t)application->region;
	event_start(&application->turn, KEEL_MICROSECOND);
}

void application_stop(struct node *node)
{
	event_cancel(&applications[node->index].turn);
}

void application_close(struct node *node)
{
	struct application *application = &applications[node->index];
	struct operation *operation, *next;
	bool may_lose = false;
	int result;

	application_stop(node);
	running = node;
	result = fi_close(&application->ep->fid);
	FOR_EACH_NODE(peer)
		may_lose |= peer != node && may_fail(node, peer);
	CHECK(!result || may_lose || may_be_lost(node, node), "closing node %d has failed: %s",
	      node->index, fi_strerror(-result));
	MUST(fi_close(&application->mr->fid));
	MUST(fi_close(&application->cq->fid));
	MUST(fi_close(&application->av->fid));
	MUST(fi_close(&application->domain->fid));
	MUST(fi_close(&application->fabric->fid));
	running = NULL;
	DL_FOREACH_SAFE(application->operations, operation, next)
		free(operation);
	free(application->region);
	application->region = NULL;
}

void workload_reset(void)
{
	for (int i = 0; i < MOST_NODES * MOST_NODES; i++) {
		free(flows[i / MOST_NODES][i % MOST_NODES]);
		flows[i / MOST_NODES][i % MOST_NODES] = NULL;
	}
}

/* What a node still waits for, in words, or NULL. A sender that has closed must deliver too. */
static const char *awaited_by(const struct node *node, const struct node **other)
{
	const struct application *application = &applications[node->index];
	const struct operation *operation;

	DL_FOREACH(application->operations, operation)
		if ((*other = operation->peer))
			return "an operation to";
	FOR_EACH_NODE(peer) {
		const struct flow *flow = flows[peer->index][node->index];

		*other = peer;
		if (application->wanted[peer->index])
			return "room to send to";
		if (flow && flow->received != flow->sent && !may_be_lost(peer, node))
			return "a message from";
	}
	return NULL;
}

bool workload_is_done(void)
{
	const struct node *other;

	FOR_EACH_NODE(node)
		if (node->life == RUNNING && awaited_by(node, &other))
			return false;
	return true;
}

void workload_report_hang(void)
{
	FOR_EACH_NODE(node) {
		const struct node *other;
		const char *what = node->life == RUNNING ? awaited_by(node, &other) : NULL;

		if (what)
			fail("node %d waits for ever for %s node %d", node->index, what,
			     other->index);
	}
	fail("a close never ends");
}
