/* SPDX-License-Identifier: BSD-2-Clause */
/* Every call that sends or receives a message, at every protocol. */
#include <sys/mman.h>

#include <rdma/fi_tagged.h>

#include "harness.h"

#define TAG 0xfedcba9876543210
#define DATA 0x8123456789abcdef

static const struct message send_forms[] = {
	{.call = CALL_PLAIN},
	{.call = CALL_PLAIN, .data = DATA},
	{.call = CALL_VECTOR},
	{.call = CALL_MESSAGE},
	{.call = CALL_MESSAGE, .data = DATA},
	{.call = CALL_MESSAGE, .flags = FI_INJECT},
	{.call = CALL_MESSAGE, .flags = FI_INJECT, .data = DATA, .pieces = 2},
	{.call = CALL_INJECT},
	{.call = CALL_INJECT, .data = DATA},
};

static void add_every_form(struct plan *plan, const struct endpoint *endpoint, size_t length,
			   bool untagged)
{
	for (size_t form = 0; form < COUNT_OF(send_forms); form++) {
		struct message send = send_forms[form];
		bool injected = send.call == CALL_INJECT || (send.flags & FI_INJECT);

		if (injected && length > endpoint->info->tx_attr->inject_size)
			continue;
		send.length = length;
		send.untagged = untagged;
		for (enum call call = CALL_PLAIN; call <= CALL_MESSAGE; call++) {
			struct message receive;

			send.tag = TAG + plan->count;
			receive = receive_for(&send);
			receive.call = call;
			plan_add(plan, &send, &receive);
		}
	}
}

CASE(forms, every_call, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));
	struct samples samples = protocol_samples(endpoint);
	struct plan plan = {0};

	for (int untagged = 0; untagged <= 1; untagged++) {
		add_every_form(&plan, endpoint, 0, untagged);
		add_every_form(&plan, endpoint, endpoint->info->tx_attr->inject_size, untagged);
		for (size_t i = 0; i < samples.count; i++)
			add_every_form(&plan, endpoint, samples.lengths[i], untagged);
	}
	plan_run(&plan, endpoint);
}

static void add_vectors(struct plan *plan, size_t length, int gathered, int scattered)
{
	uint64_t choice = random_from(plan->count);
	struct message send = {
		.length = length,
		.untagged = choice & 1,
		.call = choice & 2 ? CALL_VECTOR : CALL_MESSAGE,
		.pieces = gathered,
	};
	struct message receive = {
		/* With room to spare, the message may end in any piece. */
		.length = choice & 4 ? length : 2 * length,
		.untagged = send.untagged,
		.call = choice & 8 ? CALL_VECTOR : CALL_MESSAGE,
		.pieces = scattered,
	};

	plan_add(plan, &send, &receive);
}

CASE(forms, vectors, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	int most_gathered = MIN(endpoint->info->tx_attr->iov_limit, MAX_PIECES);
	int most_scattered = MIN(endpoint->info->rx_attr->iov_limit, MAX_PIECES);
	struct samples samples = protocol_samples(endpoint);
	struct plan plan = {0};

	for (int gathered = 1; gathered <= most_gathered; gathered++) {
		for (int scattered = 1; scattered <= most_scattered; scattered++) {
			add_vectors(&plan, 0, gathered, scattered);
			for (size_t i = 0; i < samples.count; i++)
				add_vectors(&plan, samples.lengths[i], gathered, scattered);
		}
	}
	for (int repeat = 0; repeat < 8; repeat++) {
		add_vectors(&plan, 0, NO_PIECES, NO_PIECES);
		add_vectors(&plan, 0, NO_PIECES, 1);
		add_vectors(&plan, 0, 1, NO_PIECES);
	}
	plan_run(&plan, endpoint);
}

/* MPIs pass NULL for the buffer of an empty message, and for contexts that they do not need. */
static void move_nothing(struct endpoint *endpoint)
{
	struct transfer *receive = transfer_create(endpoint, MESSAGE(.tag = TAG));
	fi_addr_t peer = endpoint->peers[partner()];
	struct operation send = {0};

	step("NULL buffers and a NULL context");
	endpoint->remote_event = &send;
	POST(fi_trecv(endpoint->ep, NULL, 0, NULL, peer, TAG, 0, &receive->operation));
	POST(fi_tsend(endpoint->ep, NULL, 0, NULL, peer, TAG, NULL));
	finish_receive(receive, partner(), MESSAGE(.tag = TAG));
	await(&send);
	check_entry_flags(&send.entry, FI_SEND | FI_TAGGED);
	endpoint->remote_event = NULL;
}

CASE(forms, edge_values)
{
	static const uint64_t values[] = {0, 1, UINT32_MAX, 1ULL << 32, 1ULL << 63, UINT64_MAX};
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct plan plan = {0};

	/* A message without data follows each that has some, and must not inherit it. */
	for (size_t i = 0; i < COUNT_OF(values); i++) {
		plan_add(&plan,
			 MESSAGE(.length = 16, .tag = values[i], .data = values[i],
				 .flags = FI_REMOTE_CQ_DATA),
			 NULL);
		plan_add(&plan, MESSAGE(.length = 16, .tag = ~values[i]), NULL);
	}
	/* FI_MORE lets a provider hold work back only until a call without it. */
	for (int left = 8; left >= 0; left--)
		plan_add(&plan, MESSAGE(.length = 40, .flags = left ? FI_MORE : 0),
			 MESSAGE(.length = 40, .flags = left ? FI_MORE : 0));
	plan_run(&plan, endpoint);
	move_nothing(endpoint);
}

static void check_refused(struct endpoint *endpoint, const struct message *message,
			  ssize_t (*try_call)(struct transfer *transfer, int peer))
{
	struct transfer *transfer = transfer_create_outgoing(endpoint, message);
	ssize_t result = try_call(transfer, partner());

	if (result != -FI_EINVAL && result != -FI_EMSGSIZE)
		FAIL("call %d with %zu bytes in %d pieces returned %zd", message->call,
		     message->length, message->pieces, result);
	transfer_destroy(transfer);
}

CASE(forms, beyond_the_limits, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct fi_info *info = endpoint->info;

	greet_partner(endpoint);
	for (int untagged = 0; untagged <= 1; untagged++) {
		struct message big = {.untagged = untagged,
				      .length = info->tx_attr->inject_size + 1};
		struct message split = {.untagged = untagged, .length = 100};

		big.call = CALL_INJECT;
		check_refused(endpoint, &big, try_send);
		big.flags = FI_INJECT;
		check_refused(endpoint, &big, try_send);
		for (split.call = CALL_VECTOR; split.call <= CALL_MESSAGE; split.call++) {
			split.pieces = info->tx_attr->iov_limit + 1;
			check_refused(endpoint, &split, try_send);
			split.pieces = info->rx_attr->iov_limit + 1;
			check_refused(endpoint, &split, try_receive);
		}
		/* A refused call that left a trace would take this receive or this message. */
		batch_move(endpoint, 0, EXPECTED, MESSAGE(.untagged = untagged, .length = 50), NULL,
			   1);
	}
}

static void send_read_only(struct endpoint *endpoint, const struct message *message)
{
	void *memory = mmap(NULL, message->length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct operation send = {0};

	CHECK(memory != MAP_FAILED);
	pattern_fill(memory, message->length, message_seed(message), 0);
	CHECK_OK(mprotect(memory, message->length, PROT_READ));
	POST(fi_tsend(endpoint->ep, memory, message->length, NULL, endpoint->peers[partner()],
		      message->tag, &send));
	await(&send);
	CHECK_OK(munmap(memory, message->length));
}

CASE(forms, read_only_buffer, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct samples samples = protocol_samples(endpoint);
	uint64_t copies = on_keel() ? counter(endpoint, "rendezvous_copies") : 0;

	for (size_t i = 0; i < samples.count; i++) {
		const struct message message = {.length = samples.lengths[i]};
		struct transfer *receive = post_receive(endpoint, partner(), &message);

		step("%zu bytes", message.length);
		send_read_only(endpoint, &message);
		finish_receive(receive, partner(), &message);
	}
	/* A copy would hide that the buffer was registered for writing, and refused. */
	if (on_keel() && over_fabric(endpoint, partner()) && adapters_reach_buffers())
		CHECK_EQUAL(counter(endpoint, "rendezvous_copies"), copies);
}
