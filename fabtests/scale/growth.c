/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Long queues and large tables cost in proportion, and give their memory back. Work is counted in
 * instructions: the runner starts `growth.instructions` under callgrind.
 */
#include <malloc.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <valgrind/callgrind.h>

#include "harness.h"

#define FEW 1000
#define MANY (10 * FEW)
#define MOST_GROWTH 15

#define VERY_MANY 100000
#define MOST_BYTES_KEPT ((size_t)512 * 1024)

#define ANY_TAG UINT64_C(0xffffffff)

/* Addresses in the table. */
enum {
	FIRST,
	SECOND,
	SENDERS,
	HUB = SENDERS
};

struct request {
	struct operation operation;
	uint64_t received, expected;
	int error;
};

static struct endpoint *hub, *senders[SENDERS];
static struct address addresses[SENDERS + 1];
static struct request *requests;
static size_t unfinished;

/* A message's content is its sender and its number. */
static uint64_t content(int sender, size_t number)
{
	return (uint64_t)(sender + 1) << 32 | number;
}

static void check_entry(struct operation *operation, const struct fi_cq_err_entry *entry,
			fi_addr_t source)
{
	struct request *request = (struct request *)operation;

	(void)source;
	CHECK_EQUAL(entry->err, request->error);
	CHECK_EQUAL(request->received, request->expected);
	unfinished--;
}

static void finish_all(void)
{
	while (unfinished)
		progress();
}

static struct request *expect(size_t number, uint64_t expected, int error)
{
	requests[number] = (struct request){
		{.may_fail = true, .on_entry = check_entry}, .expected = expected, .error = error};
	unfinished++;
	return &requests[number];
}

static void post(struct request *request, fi_addr_t source, uint64_t tag, uint64_t ignore)
{
	POST(fi_trecv(hub->ep, &request->received, sizeof(request->received), NULL, source, tag,
		      ignore, request));
}

/* For a call that completes at once. */
static void take(struct request *request, fi_addr_t source, uint64_t tag, uint64_t ignore,
		 uint64_t flags)
{
	struct iovec buffer = {&request->received, sizeof(request->received)};
	const struct fi_msg_tagged message = {&buffer, NULL, 1, source, tag, ignore, request, 0};

	POST(fi_trecvmsg(hub->ep, &message, flags | FI_COMPLETION));
	finish_all();
}

static void cancel(size_t number)
{
	CHECK_OK(fi_cancel(&hub->ep->fid, &requests[number]));
	CHECK_EQUAL(progress(), 1);
}

/* The hub takes each message at once, so that no sender waits. */
static void send_one(int sender, size_t number, uint64_t tag)
{
	uint64_t data = content(sender, number);

	POST(fi_tinject(senders[sender]->ep, &data, sizeof(data), HUB, tag));
	progress();
}

/* The tags are multiples of the stride. */
static void pile_up(int sender, size_t count, uint64_t stride)
{
	uint64_t total = counter(hub, "unexpected_messages") + count;

	for (size_t i = 0; i < count; i++)
		send_one(sender, i, i * stride);
	while (counter(hub, "unexpected_messages") < total)
		progress();
}

static void take_all(int sender, size_t count, uint64_t ignore)
{
	for (size_t i = 0; i < count; i++)
		take(expect(i, content(sender, i), 0), sender, 0, ignore, 0);
}

static void posted_with_masks(size_t count, unsigned int masks)
{
	for (size_t i = 0; i < count; i++)
		post(expect(i, content(FIRST, i), 0), FIRST, i << 8, i % masks);
	for (size_t i = count; i--;)
		send_one(FIRST, i, i << 8);
}

static void posted_exact(size_t count)
{
	posted_with_masks(count, 1);
}

static void posted_with_16_masks(size_t count)
{
	posted_with_masks(count, 16);
}

static void posted_behind_other_masks(size_t count)
{
	enum {
		OTHERS = 8
	};

	for (size_t i = 0; i < OTHERS; i++)
		post(expect(count - 1 - i, 0, FI_ECANCELED), FIRST, UINT64_C(1) << 60, 1 << i);
	posted_exact(count - OTHERS);
	while (unfinished > OTHERS)
		progress();
	for (size_t i = 0; i < OTHERS; i++)
		cancel(count - 1 - i);
}

static void posted_by_source(size_t count)
{
	for (size_t i = 0; i < count; i++)
		post(expect(i, content(i % SENDERS, i), 0), i % SENDERS, 0, 0);
	for (int sender = SENDERS; sender--;)
		for (size_t i = sender; i < count; i += SENDERS)
			send_one(sender, i, 0);
}

static void unexpected_with_masks(size_t count, unsigned int masks)
{
	pile_up(FIRST, count, 1 << 8);
	for (size_t i = count; i--;) {
		take(expect(i, 0, 0), FIRST, i << 8, i % masks, FI_PEEK);
		take(expect(i, content(FIRST, i), 0), FIRST, i << 8, i % masks, 0);
	}
}

static void unexpected_exact(size_t count)
{
	unexpected_with_masks(count, 1);
}

static void unexpected_with_64_masks(size_t count)
{
	unexpected_with_masks(count, 64);
}

static void sender_by_sender(size_t count, uint64_t stride, uint64_t ignore)
{
	pile_up(FIRST, count / 2, stride);
	pile_up(SECOND, count / 2, stride);
	take_all(SECOND, count / 2, ignore);
	take_all(FIRST, count / 2, ignore);
}

static void unexpected_by_source(size_t count)
{
	sender_by_sender(count, 0, 0);
}

static void unexpected_with_any_tag(size_t count)
{
	sender_by_sender(count, 1, ANY_TAG);
}

static void peeks_that_miss(size_t count)
{
	pile_up(FIRST, count, 1);
	for (size_t i = 0; i < count; i++)
		take(expect(i, 0, FI_ENOMSG), SECOND, 0, ANY_TAG, FI_PEEK);
	take_all(FIRST, count, ANY_TAG);
}

static void claims(size_t count)
{
	pile_up(FIRST, count, 1);
	for (size_t i = 0; i < count; i++)
		take(expect(i, 0, 0), FIRST, i, 0, FI_PEEK | FI_CLAIM);
	for (size_t i = count; i--;)
		take(expect(i, content(FIRST, i), 0), FIRST, i, 0, FI_CLAIM);
}

static void cancels(size_t count)
{
	for (size_t i = 0; i < count; i++)
		post(expect(i, 0, FI_ECANCELED), FIRST, i, 0);
	for (size_t i = 0; i < count; i++)
		cancel(i);
}

static void cancels_of_one_tag_from_the_newest(size_t count)
{
	for (size_t i = 0; i < count; i++)
		post(expect(i, 0, FI_ECANCELED), FIRST, 0, 0);
	for (size_t i = count; i--;)
		cancel(i);
}

static void cancels_after_a_long_queue(size_t count)
{
	posted_exact(count);
	finish_all();
	for (size_t i = 0; i < count; i++) {
		post(expect(i, 0, FI_ECANCELED), FIRST, i, 0);
		cancel(i);
	}
}

static void regions(size_t count)
{
	struct fid_mr **all = allocate(count * sizeof(struct fid_mr *));

	for (size_t i = 0; i < count; i++)
		CHECK_OK(fi_mr_reg(hub->domain, &requests[i], sizeof(*requests), FI_REMOTE_WRITE, 0,
				   i, 0, &all[i], NULL));
	for (size_t i = 0; i < count; i++)
		CHECK_OK(fi_close(&all[i]->fid));
	free(all);
}

static void duplicate_addresses(size_t count)
{
	for (size_t i = 0; i < count; i++)
		CHECK_RETURNS(fi_av_insert(hub->av, addresses[i < 2].bytes, 1, NULL, 0, NULL), 1);
	for (fi_addr_t address = HUB + 1; address <= HUB + count; address++)
		CHECK_OK(fi_av_remove(hub->av, &address, 1, 0));
}

static const struct mode {
	const char *name;
	void (*run)(size_t count);
} modes[] = {
#define MODE(function)              \
	{                           \
#function, function \
	}
	MODE(posted_exact),
	MODE(posted_with_16_masks),
	MODE(posted_behind_other_masks),
	MODE(posted_by_source),
	MODE(unexpected_exact),
	MODE(unexpected_with_64_masks),
	MODE(unexpected_by_source),
	MODE(unexpected_with_any_tag),
	MODE(peeks_that_miss),
	MODE(claims),
	MODE(cancels),
	MODE(cancels_of_one_tag_from_the_newest),
	MODE(cancels_after_a_long_queue),
	MODE(regions),
	MODE(duplicate_addresses),
};

static void run(const struct mode *mode, size_t count)
{
	step("%s, %zu times", mode->name, count);
	mode->run(count);
	finish_all();
}

static void start(size_t most)
{
	requests = allocate(most * sizeof(*requests));
	hub = endpoint_open(SETUP(.caps = FI_RMA));
	for (int i = 0; i < SENDERS; i++)
		senders[i] = endpoint_open(SETUP(.domain_of = hub, .av_of = hub, .cq_of = hub));
	for (int i = 0; i <= HUB; i++) {
		struct address *address = &addresses[i];

		address->length = sizeof(address->bytes);
		CHECK_OK(fi_getname(&(i == HUB ? hub : senders[i])->ep->fid, address->bytes,
				    &address->length));
		CHECK_RETURNS(fi_av_insert(hub->av, address->bytes, 1, NULL, 0, NULL), 1);
	}
	/* Connecting takes a time of its own, and so a varying number of polls. */
	sender_by_sender(SENDERS, 0, 0);
	CHECK(counter(senders[FIRST], "shm_packets"));
}

/* Callgrind writes each dump to a file of its own. */
static uint64_t instructions_in_next_dump(void)
{
	static int dumps;
	char name[4096], line[256];
	uint64_t count = 0;
	FILE *file;

	snprintf(name, sizeof(name), "%s.%d.%d", getenv("KEEL_TEST_PROFILE"), getpid(), ++dumps);
	file = fopen(name, "r");
	CHECK(file);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, "totals:", strlen("totals:")))
			count = strtoull(line + strlen("totals:"), NULL, 10);
	fclose(file);
	return count;
}

static uint64_t count_instructions(const struct mode *mode, size_t count)
{
	CALLGRIND_TOGGLE_COLLECT;
	run(mode, count);
	CALLGRIND_TOGGLE_COLLECT;
	CALLGRIND_DUMP_STATS;
	return instructions_in_next_dump();
}

CASE(growth, instructions, .ranks = 1, .transport = SHM_ONLY, .seconds = 150)
{
	if (!RUNNING_ON_VALGRIND || !getenv("KEEL_TEST_PROFILE"))
		skip("needs callgrind: use fabtests/scale/run");
	start(MANY);
	for (const struct mode *mode = modes; mode < modes + COUNT_OF(modes); mode++) {
		uint64_t few = count_instructions(mode, FEW), many = count_instructions(mode, MANY);

		CHECK_THAT(few, >, FEW);
		printf("%-36s %6ju and %6ju instructions each: %4.1f times the cost\n", mode->name,
		       (uintmax_t)few / FEW, (uintmax_t)many / MANY, (double)many / (double)few);
		CHECK_THAT(many, <=, MOST_GROWTH * few);
	}
	free(requests);
}

static size_t heap_in_use(void)
{
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

CASE(growth, tables_shrink_again, .ranks = 1, .transport = SHM_ONLY, .seconds = 60)
{
	struct endpoint *filler;
	size_t before;

	start(VERY_MANY);
	/* A domain keeps its pool of operations, so another endpoint fills that first. */
	filler = endpoint_open(SETUP(.domain_of = hub));
	for (size_t i = 0; i < VERY_MANY; i++)
		CHECK_OK(fi_trecv(filler->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, i, 0, NULL));
	endpoint_close(filler);
	before = heap_in_use();
	for (const struct mode *mode = modes; mode < modes + COUNT_OF(modes); mode++) {
		run(mode, VERY_MANY);
		printf("%-36s %zd bytes kept\n", mode->name, heap_in_use() - before);
		CHECK_THAT(heap_in_use(), <, before + MOST_BYTES_KEPT);
	}
	free(requests);
}
