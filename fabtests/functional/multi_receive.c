/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_MULTI_RECV: messages are packed into a buffer until too little of it is left. */
#include "harness.h"

#define MINIMUM (16 * KIB)
#define BUFFER_SIZE (100 * KIB)
#define BUFFERS 8
#define MESSAGES 60
#define ALIGNMENT_ALLOWED 64

struct slab {
	struct transfer *transfer;
	size_t used; /* up to the end of the last message in it */
	bool released;
};

static struct slab slabs[BUFFERS];
static const char *places[MESSAGES];
static size_t slab_of[MESSAGES], received;

static struct message numbered(size_t index)
{
	static const size_t lengths[] = {0, 1, 77, 3000, 12000, MINIMUM};

	return (struct message){.untagged = true,
				.length = lengths[index * 5 % 7 % COUNT_OF(lengths)],
				.seed = index,
				.data = index + 1};
}

static void take_message(size_t which, const struct fi_cq_err_entry *entry)
{
	struct slab *slab = &slabs[which];
	size_t offset = (char *)entry->buf - (char *)slab->transfer->buffer.pieces[0].iov_base;
	size_t index = entry->data - 1;
	struct message sent;

	CHECK(index < MESSAGES && !places[index]);
	sent = numbered(index);
	check_entry_flags(entry, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA);
	CHECK_EQUAL(entry->len, sent.length);
	CHECK_THAT(offset, <=, BUFFER_SIZE - MINIMUM + ALIGNMENT_ALLOWED);
	pattern_check(entry->buf, sent.length, message_seed(&sent), 0);
	places[index] = entry->buf;
	slab_of[index] = which;
	slab->used = MAX(slab->used, offset + sent.length);
	received++;
}

static void on_entry(struct operation *operation, const struct fi_cq_err_entry *entry,
		     fi_addr_t source)
{
	size_t which = 0;

	(void)source;
	while (&slabs[which].transfer->operation != operation)
		which++;
	/* The application may reuse a released buffer, so the release must be its last entry. */
	CHECK(!slabs[which].released);
	if (entry->flags & FI_RECV)
		take_message(which, entry);
	if (entry->flags & FI_MULTI_RECV) {
		CHECK_THAT(BUFFER_SIZE - slabs[which].used, <, MINIMUM + ALIGNMENT_ALLOWED);
		slabs[which].released = true;
	}
}

static void set_minimum(struct endpoint *endpoint)
{
	size_t value = MINIMUM, size = sizeof(value);

	CHECK_OK(fi_setopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value,
			   size));
	value = 0;
	CHECK_OK(fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value,
			   &size));
	CHECK_EQUAL(value, MINIMUM);
	CHECK_RETURNS(fi_getopt(&endpoint->ep->fid, FI_OPT_ENDPOINT, 0x7654, &value, &size),
		      -FI_ENOPROTOOPT);
}

static void post_slabs(struct endpoint *endpoint)
{
	memset(places, 0, sizeof(places));
	received = 0;
	for (size_t i = 0; i < BUFFERS; i++) {
		slabs[i] = (struct slab){
			.transfer = transfer_create(endpoint,
						    MESSAGE(.untagged = true, .length = BUFFER_SIZE,
							    .flags = FI_MULTI_RECV))};
		slabs[i].transfer->operation.on_entry = on_entry;
		POST(try_receive(slabs[i].transfer, ANY_RANK));
	}
}

static void check_slabs(void)
{
	size_t last;

	while (received < MESSAGES)
		spin();
	last = slab_of[MESSAGES - 1];
	CHECK_THAT(last, >=, 2);
	/* In the order of sending, and none on top of another. */
	for (size_t i = 1; i < MESSAGES; i++)
		CHECK(slab_of[i] == slab_of[i - 1]
			      ? places[i] >= places[i - 1] + numbered(i - 1).length
			      : slab_of[i] == slab_of[i - 1] + 1);
	for (size_t i = 0; i < BUFFERS; i++) {
		struct transfer *transfer = slabs[i].transfer;

		while (BUFFER_SIZE - slabs[i].used < MINIMUM && !slabs[i].released)
			spin();
		CHECK(i >= last || slabs[i].released);
		untouched_check((char *)transfer->buffer.pieces[0].iov_base + slabs[i].used,
				BUFFER_SIZE - slabs[i].used);
	}
	for (size_t i = 0; i < BUFFERS; i++) {
		slabs[i].transfer->operation.on_entry = NULL;
		buffer_clear(&slabs[i].transfer->buffer);
		(slabs[i].released ? transfer_destroy : cancel_receive)(slabs[i].transfer);
	}
}

static void send_numbered(struct endpoint *endpoint)
{
	struct transfer *sends[MESSAGES];

	for (size_t i = 0; i < MESSAGES; i++) {
		struct message message = numbered(i);

		sends[i] = post_send(endpoint, 1, &message);
	}
	send_marker(endpoint, 1);
	for (size_t i = 0; i < MESSAGES; i++)
		finish_send(sends[i]);
}

/* The limit makes the longest messages use rendezvous, and so complete after later ones. */
CASE(multi_receive, packs_and_releases, .environment = {"FI_KEEL_EAGER_LIMIT=13k"})
{
	struct endpoint *endpoint =
		endpoint_start(SETUP(.caps = FI_MULTI_RECV, .before_enable = set_minimum));

	for (enum arrival arrival = EXPECTED; arrival < ARRIVALS; arrival++) {
		step("%s", arrival_name(arrival));
		if (rank && arrival == EXPECTED)
			post_slabs(endpoint);
		barrier();
		if (!rank) {
			send_numbered(endpoint);
			continue;
		}
		receive_marker(endpoint, 0);
		if (arrival == UNEXPECTED)
			post_slabs(endpoint);
		check_slabs();
	}
	if (!rank && on_keel())
		CHECK(counter(endpoint, "rendezvous_sends"));
}

/* The release is reported even where the messages are not. */
CASE(multi_receive, selective)
{
	struct endpoint *endpoint = endpoint_start(
		SETUP(.caps = FI_MULTI_RECV, .selective = true, .before_enable = set_minimum));
	struct transfer *slab =
		transfer_create(endpoint, MESSAGE(.untagged = true, .length = MINIMUM + 200,
						  .flags = FI_MULTI_RECV));
	const struct message message = {.untagged = true, .length = 128, .flags = FI_COMPLETION};
	char bytes[3 * 128];

	slab->operation.silent = false;
	POST(try_receive(slab, ANY_RANK));
	send_message(endpoint, partner(), &message);
	greet_partner(endpoint);
	CHECK(!slab->operation.done);
	barrier();
	send_message(endpoint, partner(), &message);
	await(&slab->operation);
	CHECK(slab->operation.entry.flags & FI_MULTI_RECV);
	memory_copy(bytes, slab->buffer.pieces[0].iov_base, sizeof(bytes));
	CHECK(memmem(bytes + message.length, 2 * message.length, bytes, message.length));
	transfer_destroy(slab);
}
