/* SPDX-License-Identifier: BSD-2-Clause */
#include "cluster/prober.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "options.h"
#include "support/endpoint.h"

#define RECEIVES 16
#define ADDRESS_DIGITS (2 * sizeof(struct keel_address))

/* After a message the next is likely, and a nap would count as latency. */
#define SPIN_TIME KEEL_MILLISECOND
#define NAP KEEL_MILLISECOND

/* Connections begin a few at a time, since a port holds only so many handshakes. */
#define STARTS_PER_NAP 4

/* The fastest round trip counts, since the peer also serves others. */
#define FEWEST_ROUNDS 4
#define MOST_ROUNDS 32
#define ROUNDS_TIME (10 * KEEL_MILLISECOND)

/* A stream's messages have no tag, so they get receives of their own. */
#define STREAM_MESSAGE (1 << 20)
#define STREAM_WINDOW 4
#define STREAM_TIME (100 * KEEL_MILLISECOND)

/* A tag is one of these, and the sender's number. */
enum message {
	NO_MESSAGE,
	GREETING, /* with the sender's address, so the receiver needs no roster yet */
	PING,
	LONG_DATA,
	GOOD_ANSWER,
	BAD_ANSWER,
};

struct tag {
	uint16_t message, sender, receiver, round;
};

struct peer {
	fi_addr_t address;
	bool known;
	enum message answer; /* to our current question */
	struct tag owed;     /* an answer that could not be sent yet */
	int32_t outcome;
	uint32_t first_mtu;
};

static struct endpoint endpoint;
static struct peer peers[MAX_ENDPOINTS];
static uint8_t buffers[RECEIVES][LONG_MESSAGE], pattern[LONG_MESSAGE];
static uint8_t stream_source[STREAM_MESSAGE], stream_sink[STREAM_MESSAGE];
static size_t streamed; /* messages that have arrived */
static bool stream_failed;
static uint16_t self, round_number;
static size_t owed_count;
static uint64_t last_message, last_headway;

static ssize_t send_message(struct tag tag, const void *data, size_t length)
{
	fi_addr_t address = peers[tag.receiver].address;
	uint64_t bits;

	memcpy(&bits, &tag, sizeof(bits));
	if (tag.message == LONG_DATA)
		return fi_tsend(endpoint.ep, data, length, NULL, address, bits, NULL);
	return fi_tinject(endpoint.ep, data, length, address, bits);
}

static void post_receive(void *buffer)
{
	fi_trecv(endpoint.ep, buffer, LONG_MESSAGE, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, buffer);
}

static void post_stream_receive(void)
{
	fi_recv(endpoint.ep, stream_sink, STREAM_MESSAGE, NULL, FI_ADDR_UNSPEC, stream_sink);
}

static void pay(struct peer *peer)
{
	if (peer->owed.message && send_message(peer->owed, NULL, 0) != -FI_EAGAIN) {
		peer->owed.message = NO_MESSAGE;
		owed_count--;
	}
}

static void take_message(const struct fi_cq_tagged_entry *completion)
{
	const void *data = completion->op_context;
	struct peer *peer;
	struct tag tag;
	bool good;

	memcpy(&tag, &completion->tag, sizeof(tag));
	if (tag.sender >= MAX_ENDPOINTS)
		return;
	peer = &peers[tag.sender];
	last_message = keel_now();
	if (tag.message >= GOOD_ANSWER) {
		if (tag.round == round_number)
			peer->answer = tag.message;
		last_headway = last_message;
		return;
	}
	if (tag.message == GREETING && !peer->known) {
		peer->address = endpoint_add_peer(&endpoint, data);
		peer->known = peer->address != FI_ADDR_NOTAVAIL;
		/*
		 * While many still connect to us, our own handshakes may be waiting behind theirs.
		 */
		last_headway = last_message;
	}
	if (!peer->known)
		return;
	good = tag.message != LONG_DATA ||
	       (completion->len == LONG_MESSAGE && !memcmp(data, pattern, LONG_MESSAGE));
	owed_count += !peer->owed.message;
	peer->owed =
		(struct tag){good ? GOOD_ANSWER : BAD_ANSWER, tag.receiver, tag.sender, tag.round};
	pay(peer);
}

/* Returns whether it has napped. */
static bool serve(void)
{
	struct fi_cq_tagged_entry completion;
	int result = endpoint_poll(&endpoint, &completion);

	if (result && completion.op_context == stream_source) {
		streamed++;
		stream_failed |= result < 0;
	} else if (result && completion.op_context == stream_sink) {
		last_message = keel_now();
		post_stream_receive();
	} else if (result && completion.op_context) {
		if (result > 0)
			take_message(&completion);
		post_receive(completion.op_context);
	}
	if (result || keel_now() < last_message + SPIN_TIME)
		return false;
	for (size_t i = 0; i < MAX_ENDPOINTS && owed_count; i++)
		pay(&peers[i]);
	keel_sleep(NAP);
	return true;
}

static ssize_t ask(uint16_t target, enum message question)
{
	struct tag tag = {question, self, target, round_number};

	if (question == GREETING)
		return send_message(tag, &endpoint.address, sizeof(endpoint.address));
	return send_message(tag, pattern, question == LONG_DATA ? LONG_MESSAGE : sizeof(uint64_t));
}

/* All at once, so that any number of silent targets costs one wait. Keeps those that answer. */
static size_t ask_all(uint16_t *targets, size_t count, enum message question,
		      enum outcome if_silent)
{
	enum {
		UNSENT,
		SENT,
		REFUSED
	} *progress = allocate(count * sizeof(*progress));
	size_t started = 0, awaited = count, kept = 0;

	round_number++;
	for (size_t i = 0; i < count; i++)
		peers[targets[i]].answer = NO_MESSAGE;
	for (last_headway = keel_now(); awaited && keel_now() < last_headway + options.patience;) {
		uint64_t start = keel_now(), next_look = start + NAP, spent;

		if (started < count)
			last_headway = keel_now();
		started = MIN(started + STARTS_PER_NAP, count);
		for (size_t i = 0; i < started; i++) {
			ssize_t result =
				progress[i] == UNSENT ? ask(targets[i], question) : -FI_EAGAIN;

			if (result != -FI_EAGAIN)
				progress[i] = result ? REFUSED : SENT;
		}
		while (!serve() && keel_now() < next_look)
			continue;
		/* Time in which we were held up ourselves, by a slow command say, is no peer's
		 * silence. */
		spent = keel_now() - start;
		if (last_headway <= start && spent > options.patience / 10)
			last_headway += spent - options.patience / 10;
		awaited = 0;
		for (size_t i = 0; i < count; i++)
			awaited += progress[i] != REFUSED && !peers[targets[i]].answer;
	}
	for (size_t i = 0; i < count; i++) {
		struct peer *peer = &peers[targets[i]];

		if (peer->answer == GOOD_ANSWER)
			targets[kept++] = targets[i];
		else
			peer->outcome = peer->answer ? OUTCOME_CORRUPT : if_silent;
	}
	free(progress);
	return kept;
}

static int32_t measure_latency(uint16_t target)
{
	uint64_t begun = keel_now(), best = INT32_MAX;
	struct peer *peer = &peers[target];

	for (int round = 0;
	     round < FEWEST_ROUNDS || (round < MOST_ROUNDS && keel_now() < begun + ROUNDS_TIME);
	     round++) {
		uint64_t start = last_message = keel_now();
		ssize_t result = -FI_EAGAIN;

		round_number++;
		for (peer->answer = NO_MESSAGE; !peer->answer; serve()) {
			if (result == -FI_EAGAIN)
				result = ask(target, PING);
			if (keel_now() > start + options.patience)
				return OUTCOME_INTERRUPTED;
		}
		best = MIN(best, (last_message - start) / 2);
	}
	return MAX(best, 1);
}

static json_t *encode_address(const struct keel_address *address)
{
	char digits[ADDRESS_DIGITS + 1];

	for (size_t i = 0; i < sizeof(*address); i++)
		snprintf(digits + 2 * i, 3, "%02x", ((const uint8_t *)address)[i]);
	return json_string(digits);
}

static bool learn_address(struct peer *peer, const json_t *encoded)
{
	const char *digits = json_string_value(encoded);
	uint8_t address[sizeof(struct keel_address)];

	if (json_string_length(encoded) != ADDRESS_DIGITS)
		return false;
	for (size_t i = 0; i < sizeof(address); i++)
		address[i] = strtoul((char[]){digits[2 * i], digits[2 * i + 1], '\0'}, NULL, 16);
	peer->address = endpoint_add_peer(&endpoint, address);
	peer->known = peer->address != FI_ADDR_NOTAVAIL;
	return peer->known;
}

static uint32_t mtu_to(uint16_t target)
{
	struct fi_keel_peer state = {.size = sizeof(state)};

	endpoint.keel->peer(endpoint.ep, peers[target].address, &state);
	return state.mtu;
}

/* keel lowers the MTU when long packets vanish, so an answer alone does not clear the path. */
static void send_long_messages(uint16_t *targets, size_t count)
{
	count = ask_all(targets, count, LONG_DATA, OUTCOME_LONG_LOST);
	for (size_t i = 0; i < count; i++)
		if (mtu_to(targets[i]) < peers[targets[i]].first_mtu)
			peers[targets[i]].outcome = OUTCOME_LONG_LOST;
}

static json_t *probe(json_t *task)
{
	json_t *addresses = array_of(task, "addresses"), *outcomes = json_array();
	size_t total = MIN(json_array_size(addresses), MAX_ENDPOINTS), count = 0, kept = 0;
	static uint16_t targets[MAX_ENDPOINTS];

	self = integer_of(task, "self");
	EACH(item, array_of(task, "targets")) {
		size_t target = json_integer_value(item);

		if (target >= total || count == total)
			continue;
		if (learn_address(&peers[target], json_array_get(addresses, target)))
			targets[count++] = target;
		else
			peers[target].outcome = OUTCOME_SILENT;
	}
	count = ask_all(targets, count, GREETING, OUTCOME_SILENT);
	for (size_t i = 0; i < count; i++) {
		peers[targets[i]].first_mtu = mtu_to(targets[i]);
		if ((peers[targets[i]].outcome = measure_latency(targets[i])) > 0)
			targets[kept++] = targets[i];
	}
	send_long_messages(targets, kept);
	for (size_t i = 0; i < total; i++)
		json_array_append_new(outcomes, json_integer(peers[i].outcome));
	return outcomes;
}

/* Sends one window of messages, and goes on for `duration`. False if they do not all arrive. */
static bool stream(fi_addr_t target, uint64_t duration, uint64_t deadline)
{
	uint64_t end = keel_now() + duration;
	size_t sent = 0;

	for (streamed = 0; !stream_failed && (last_message = keel_now()) < deadline; serve()) {
		struct fi_msg message = {.msg_iov = &(struct iovec){stream_source, STREAM_MESSAGE},
					 .iov_count = 1,
					 .addr = target,
					 .context = stream_source};

		if (sent >= STREAM_WINDOW && last_message >= end) {
			if (streamed == sent)
				return true;
		} else if (sent - streamed < STREAM_WINDOW) {
			sent += !fi_sendmsg(endpoint.ep, &message,
					    FI_COMPLETION | FI_DELIVERY_COMPLETE);
		}
	}
	return false;
}

/* In Gb/s, or 0. The first window registers the buffers, and is not timed. */
static double measure_bandwidth(size_t target, json_t *addresses)
{
	uint64_t deadline = keel_now() + step_time_limit() * 9 / 10, start;

	if (target >= MAX_ENDPOINTS ||
	    (!peers[target].known &&
	     !learn_address(&peers[target], json_array_get(addresses, target))))
		return 0;
	pattern_fill(stream_source, STREAM_MESSAGE);
	if (!stream(peers[target].address, 0, deadline))
		return 0;
	start = keel_now();
	if (!stream(peers[target].address, STREAM_TIME, deadline))
		return 0;
	return 8.0 * STREAM_MESSAGE * (double)streamed / (double)(keel_now() - start);
}

static _Noreturn void run(const struct child *child, const char *port)
{
	const char *fault = endpoint_open(&endpoint, port);
	json_t *task = NULL, *order = NULL;

	if (fault) {
		channel_send(child, json_pack("{so}", "fault", text("%s", fault)));
		_exit(EXIT_SUCCESS);
	}
	pattern_fill(pattern, sizeof(pattern));
	for (size_t i = 0; i < RECEIVES; i++)
		post_receive(buffers[i]);
	for (size_t i = 0; i < STREAM_WINDOW; i++)
		post_stream_receive();
	channel_send(child, json_pack("{so}", "address", encode_address(&endpoint.address)));
	/* Others begin a moment earlier at most, and keel answers their handshakes by itself. */
	while (!task) {
		task = channel_receive(child, keel_now() + 20 * NAP);
		while (!serve())
			continue;
	}
	channel_send(child, probe(task));
	while (!order)
		if (serve())
			order = channel_receive(child, 0);
	channel_send(child, json_pack("{sf}", "gbps",
				      measure_bandwidth(integer_of(order, "stream_to"),
							array_of(task, "addresses"))));
	for (;;)
		serve();
}

struct child prober_start(const char *port)
{
	struct child child = child_start();

	if (!child.pid)
		run(&child, port);
	return child;
}
