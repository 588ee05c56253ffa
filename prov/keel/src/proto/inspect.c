/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/inspect.h"

#include <rdma/fi_ext_keel.h>
#include <stdlib.h>

#include "core/table.h"
#include "core/worker.h"
#include "hca/locality.h"
#include "proto/pending.h"

/* These bound one answer. What is left out is still counted. */
#define MOST_ENDPOINTS 256
#define MOST_PEERS 512
#define MOST_OF_A_CLASS 8

struct oldest {
	size_t count;
	struct keel_pending first[MOST_OF_A_CLASS];
};

/* What is pending with one source. */
struct listing {
	struct oldest of[KEEL_PENDING_CLASSES];
};

struct inspection {
	struct keel_pending_walk walk;
	FILE *file;
	size_t room; /* for peers, in the whole answer */

	/* Of the present endpoint. */
	size_t totals[KEEL_PENDING_CLASSES];
	struct listing any_source;
	struct keel_map by_source; /* listings, for at most `room` sources */
	struct oldest requests;	   /* of the present peer */
};

/* Each member ends with a comma, so an object's last one is written by hand. */
static void put_text(FILE *file, const char *name, const char *text)
{
	if (!text || !*text) {
		fprintf(file, "\"%s\":null,", name);
		return;
	}
	fprintf(file, "\"%s\":\"", name);
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			fputc('\\', file);
		fputc(*text < ' ' || *text > '~' ? '?' : *text, file);
	}
	fputs("\",", file);
}

/* JSON's readers have signed integers. */
static void put_number(FILE *file, const char *name, bool known, uint64_t value)
{
	if (known)
		fprintf(file, "\"%s\":%jd,", name, (intmax_t)MIN(value, INT64_MAX));
	else
		put_text(file, name, NULL);
}

static void put_bits(FILE *file, const char *name, bool known, uint64_t bits)
{
	char text[sizeof("0x") + 2 * sizeof(bits)];

	snprintf(text, sizeof(text), "0x%jx", (uintmax_t)bits);
	put_text(file, name, known ? text : NULL);
}

static void put_flag(FILE *file, const char *name, bool value)
{
	fprintf(file, "\"%s\":%s,", name, value ? "true" : "false");
}

static void put_oldest(FILE *file, const char *name, const struct oldest *oldest)
{
	fprintf(file, "\"%s\":{\"count\":%zu,\"oldest\":[", name, oldest->count);
	for (size_t i = 0; i < MIN(oldest->count, MOST_OF_A_CLASS); i++) {
		const struct keel_pending *pending = &oldest->first[i];
		bool has_tag = pending->tagged && pending->described;

		fputs(i ? ",{" : "{", file);
		put_text(file, "kind", pending->kind);
		put_text(file, "state", pending->state);
		put_flag(file, "tagged", pending->tagged);
		put_bits(file, "tag", has_tag, pending->tag);
		put_bits(file, "ignore", has_tag && pending->class == KEEL_PENDING_RECEIVE,
			 pending->ignore);
		put_number(file, "size", pending->described, pending->size);
		fprintf(file, "\"least_age_ms\":%ju}",
			(uintmax_t)pending->age * KEEL_PENDING_TICK_MS);
	}
	fputs("]},", file);
}

static bool is_older(const struct keel_pending *one, const struct keel_pending *other)
{
	return one->age != other->age ? one->age > other->age : one->order < other->order;
}

static void offer(struct oldest *oldest, const struct keel_pending *pending)
{
	size_t place = MIN(oldest->count, MOST_OF_A_CLASS);

	oldest->count++;
	for (; place && is_older(pending, &oldest->first[place - 1]); place--)
		if (place < MOST_OF_A_CLASS)
			oldest->first[place] = oldest->first[place - 1];
	if (place < MOST_OF_A_CLASS)
		oldest->first[place] = *pending;
}

/* NULL if there is no room for another. */
static struct listing *listing_for(struct inspection *inspection, const void *source)
{
	struct listing *listing = source ? keel_map_get(&inspection->by_source, (uintptr_t)source)
					 : &inspection->any_source;

	if (listing || inspection->by_source.count >= inspection->room)
		return listing;
	listing = calloc(1, sizeof(*listing));
	if (listing && keel_map_put(&inspection->by_source, (uintptr_t)source, listing))
		return listing;
	free(listing);
	return NULL;
}

static void file_by_source(struct keel_pending_walk *walk, const struct keel_pending *pending)
{
	struct inspection *inspection = container_of(walk, struct inspection, walk);
	struct listing *listing = listing_for(inspection, pending->source);

	inspection->totals[pending->class]++;
	if (listing)
		offer(&listing->of[pending->class], pending);
}

/* A scalable endpoint's contexts are one source and several peers, each with its own requests. */
static void file_request(struct keel_pending_walk *walk, const struct keel_pending *pending)
{
	offer(&container_of(walk, struct inspection, walk)->requests, pending);
}

static void put_way(FILE *file, const struct keel_peer *peer)
{
	char local[KEEL_PEER_TEXT_SIZE] = "", remote[KEEL_PORT_ADDRESS_TEXT_SIZE] = "";
	struct fi_keel_peer description = {0};

	keel_peer_describe(peer, &description);
	if (peer->failover.has_ports) {
		const struct keel_port *port = keel_lane_port(&peer->lane);

		keel_append(local, sizeof(local), "%s:%u", port->adapter->name, port->number);
		keel_port_address_text(&peer->lane.ports.contact.port_address, remote);
	}
	put_text(file, "path", description.path == FI_KEEL_PATH_SHM ? "shm" : description.driver);
	put_text(file, "local_port", local);
	put_text(file, "remote_port", *remote ? peer->party.identity.device : NULL);
	put_text(file, "remote_port_address", remote);
}

static void put_peer(struct inspection *inspection, struct keel_peer *peer,
		     const struct listing *listing)
{
	fi_addr_t index = keel_peer_worker(peer)->owner->index_of(peer);
	const struct keel_identity *identity = &peer->party.identity;
	uint64_t silent_since = peer->liveness.silent_since;
	char address[KEEL_ADDRESS_TEXT_SIZE];
	FILE *file = inspection->file;

	inspection->requests.count = 0;
	inspection->walk.visit = file_request;
	keel_pending_walk_peer(&inspection->walk, keel_endpoint_peer_of(peer));
	put_number(file, "av_index", index != FI_ADDR_NOTAVAIL, index);
	put_number(file, "context", true, peer->party.address.context);
	put_text(file, "state", keel_peer_state_name(peer));
	put_text(file, "host", identity->host);
	put_number(file, "pid", identity->pid, identity->pid);
	put_text(file, "address", keel_address_text(&peer->party.address, address));
	put_way(file, peer);
	put_number(file, "silent_ms", silent_since && !keel_peer_is_gone(peer),
		   (keel_now() - silent_since) / KEEL_MILLISECOND);
	put_flag(file, "holds_us_back", peer->session.paused);
	put_flag(file, "held_back", peer->session.pauses);
	put_text(file, "explanation", peer->explanation);
	put_oldest(file, "operations", &inspection->requests);
	put_oldest(file, "receives", &listing->of[KEEL_PENDING_RECEIVE]);
	put_oldest(file, "messages", &listing->of[KEEL_PENDING_MESSAGE]);
	fprintf(file, "\"recoveries\":%u", peer->failover.recoveries);
}

/* The peers with which something is pending come first, as there may not be room for all. */
static void put_peers(struct inspection *inspection, const struct keel_worker *worker)
{
	static const struct listing nothing;
	size_t room = inspection->room;
	struct keel_peer *peer;

	fputs("\"peers\":[", inspection->file);
	for (int busy = 1; busy >= 0; busy--) {
		LL_FOREACH(worker->peers, peer) {
			const struct listing *listing =
				keel_map_get(&inspection->by_source, (uintptr_t)peer->source);

			if (!inspection->room || !!listing != busy)
				continue;
			fputs(inspection->room-- == room ? "{" : ",{", inspection->file);
			put_peer(inspection, peer, listing ? listing : &nothing);
			fputc('}', inspection->file);
		}
	}
	fputs("],", inspection->file);
}

static void put_counters(FILE *file, const struct keel_worker *worker)
{
	struct keel_stats stats = keel_worker_stats(worker);

	fputs("\"counters\":{", file);
	for (size_t i = 0; keel_stats_name(i); i++)
		fprintf(file, "%s\"%s\":%jd", i ? "," : "", keel_stats_name(i),
			(intmax_t)MIN(keel_stats_value(&stats, i), INT64_MAX));
	fputc('}', file);
}

static void gather(struct inspection *inspection, struct keel_endpoint *endpoint)
{
	struct keel_peer *peer;

	memset(inspection->totals, 0, sizeof(inspection->totals));
	memset(&inspection->any_source, 0, sizeof(inspection->any_source));
	keel_map_init(&inspection->by_source);
	inspection->walk.visit = file_by_source;
	LL_FOREACH(endpoint->worker.peers, peer)
		keel_pending_walk_peer(&inspection->walk, keel_endpoint_peer_of(peer));
	keel_pending_walk_matching(&inspection->walk, endpoint);
}

static void put_endpoint(struct inspection *inspection, struct keel_endpoint *endpoint)
{
	const struct keel_worker *worker = &endpoint->worker;
	char address[KEEL_ADDRESS_TEXT_SIZE];
	FILE *file = inspection->file;

	gather(inspection, endpoint);
	put_text(file, "host", worker->interface.self.identity.host);
	put_text(file, "address", keel_address_text(&worker->interface.self.address, address));
	put_text(file, "driver", keel_worker_driver(worker));
	put_flag(file, "closing", endpoint->closing);
	put_flag(file, "shares_receives", endpoint->receiver != endpoint);
	put_number(file, "operation_count", true, inspection->totals[KEEL_PENDING_REQUEST]);
	put_number(file, "receive_count", true, inspection->totals[KEEL_PENDING_RECEIVE]);
	put_number(file, "message_count", true, inspection->totals[KEEL_PENDING_MESSAGE]);
	put_number(file, "peer_count", true, keel_table_count(worker));
	put_oldest(file, "receives", &inspection->any_source.of[KEEL_PENDING_RECEIVE]);
	put_peers(inspection, worker);
	put_counters(file, worker);
	for (size_t i = 0; i <= inspection->by_source.mask; i++)
		free(inspection->by_source.slots[i].value);
	keel_map_destroy(&inspection->by_source);
}

static void answer(struct keel_inquiry *inquiry, FILE *file)
{
	struct keel_engine *engine = container_of(inquiry, struct keel_engine, inquiry);
	struct inspection inspection = {.walk.now = keel_now(), .file = file, .room = MOST_PEERS};
	struct keel_endpoint *endpoint;
	size_t count = 0;

	fputc('{', file);
	put_number(file, "rank", engine->rank >= 0, engine->rank);
	put_number(file, "opened", true, engine->opened);
	put_number(file, "polls", true, keel_engine_polls(engine) & INT64_MAX);
	put_flag(file, "armed", engine->armed);
	fputs("\"endpoints\":[", file);
	DL_FOREACH(engine->endpoints, endpoint) {
		if (count++ >= MOST_ENDPOINTS)
			continue;
		fputs(count > 1 ? ",{" : "{", file);
		put_endpoint(&inspection, endpoint);
		fputc('}', file);
	}
	fprintf(file, "],\"endpoint_count\":%zu}", count);
}

void keel_inspect_start(struct keel_engine *engine)
{
	/*
	 * The service thread must not read the environment, which the application may be changing.
	 */
	engine->rank = keel_rank_in_job();
	engine->opened = keel_now();
	keel_inquiry_open(&engine->inquiry, &engine->resources.service, answer);
}
