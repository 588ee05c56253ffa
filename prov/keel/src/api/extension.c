/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters and peer state: fi_ext_keel.h and FI_KEEL_STATS. */
#include <rdma/fi_ext_keel.h>
#include <stdio.h>

#include "api/ep.h"
#include "core/table.h"
#include "proto/directory.h"

#define STATS_LINE_SIZE 2048

/* Under FI_HOOK, fi_open_ops reaches keel, but the application's endpoint is the hook's. */
static struct keel_endpoint *our_endpoint(struct fid_ep *fid)
{
	return fid && (fid->cm == &keel_ep_cm_ops || fid->cm == &keel_connection_cm_ops)
		       ? &keel_ep_behind(&fid->fid)->endpoint
		       : NULL;
}

static int read_counter(struct fid_ep *fid, const char *name, uint64_t *value)
{
	struct keel_endpoint *endpoint = our_endpoint(fid);
	struct keel_stats stats;

	if (!endpoint || !name || !value)
		return -FI_EINVAL;
	for (size_t i = 0; keel_stats_name(i); i++) {
		if (strcmp(keel_stats_name(i), name) != 0)
			continue;
		keel_lock_acquire(keel_engine_lock(endpoint->engine));
		stats = keel_worker_stats(&keel_endpoint_carrier(endpoint)->worker);
		*value = keel_stats_value(&stats, i);
		keel_lock_release(keel_engine_lock(endpoint->engine));
		return 0;
	}
	return -FI_ENOENT;
}

static int read_peer(struct fid_ep *fid, fi_addr_t index, struct fi_keel_peer *result)
{
	struct keel_endpoint *endpoint = our_endpoint(fid);
	struct fi_keel_peer state = {0};
	const struct keel_av_table *av_table;
	const struct keel_address *address, *known;
	const struct keel_peer *peer;

	if (!endpoint || !result)
		return -FI_EINVAL;
	state.size = result->size;
	keel_lock_acquire(keel_engine_lock(endpoint->engine));
	if (endpoint->channel)
		index = endpoint->channel->index;
	endpoint = keel_endpoint_carrier(endpoint);
	av_table = endpoint->av_table;
	address =
		av_table ? keel_av_table_at(av_table, keel_av_table_index(av_table, index)) : NULL;
	known = address && keel_address_is_name(address)
			? keel_directory_address(endpoint, address->id)
			: address;
	peer = known ? keel_peer_recall(&endpoint->worker,
					known->id + keel_av_table_context(av_table, index))
		     : NULL;
	if (peer)
		keel_peer_describe(peer, &state);
	keel_lock_release(keel_engine_lock(endpoint->engine));
	if (!address && !endpoint->channels)
		return -FI_EINVAL;
	memcpy(result, &state, MIN(state.size, sizeof(state)));
	return 0;
}

int keel_ep_ops_open(struct fid *fid KEEL_UNUSED, const char *name, uint64_t flags KEEL_UNUSED,
		     void **ops, void *context KEEL_UNUSED)
{
	static struct fi_keel_ops keel_ops = {sizeof(keel_ops), keel_stats_name, read_counter,
					      read_peer};

	if (!name || !ops)
		return -FI_EINVAL;
	if (strcmp(name, FI_KEEL_OPS) != 0)
		return -FI_ENOSYS;
	*ops = &keel_ops;
	return 0;
}

static void print_recoveries(const struct keel_worker *worker)
{
	char self[KEEL_PEER_TEXT_SIZE], name[KEEL_PEER_TEXT_SIZE];
	const struct keel_peer *peer;

	LL_FOREACH(worker->peers, peer) {
		char line[KEEL_MESSAGE_SIZE] = "";

		if (!peer->failover.recoveries)
			continue;
		keel_append(line, sizeof(line), "%u between %s and %s", peer->failover.recoveries,
			    keel_peer_self_text(peer, self), keel_peer_text(peer, name));
		keel_make_printable(line);
		fprintf(stderr, "keel: recoveries: %s\n", line);
	}
}

void keel_ep_print_stats(const struct keel_endpoint *endpoint)
{
	const struct keel_worker *worker = &endpoint->worker;
	const struct keel_hca *hca = &worker->interface.resources->hca;
	struct keel_stats stats = keel_worker_stats(worker);
	char line[STATS_LINE_SIZE] = "";

	keel_append(line, sizeof(line), "host=%s pid=%u driver=%s",
		    worker->interface.self.identity.host, worker->interface.self.identity.pid,
		    keel_worker_driver(worker));
	if (endpoint->engine->rank >= 0)
		keel_append(line, sizeof(line), " rank=%ld", endpoint->engine->rank);
	for (size_t i = 0; keel_stats_name(i); i++)
		keel_append(line, sizeof(line), " %s=%ju", keel_stats_name(i),
			    (uintmax_t)keel_stats_value(&stats, i));
	for (unsigned int i = 0; i < hca->adapter_count; i++)
		keel_append(line, sizeof(line), " rail%u=%s", i, hca->adapters[i].name);
	keel_make_printable(line);
	fprintf(stderr, "keel: stats %s\n", line);
	print_recoveries(worker);
}
