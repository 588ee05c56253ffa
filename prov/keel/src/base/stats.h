/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's counters. Their names are public: add to the list, never rename. */
#ifndef KEEL_BASE_STATS_H
#define KEEL_BASE_STATS_H

#include "base/compiler.h"

#define KEEL_COUNTERS(X)              \
	X(eager_sends)                \
	X(segmented_sends)            \
	X(rendezvous_sends)           \
	X(rendezvous_reads)           \
	X(rendezvous_copies)          \
	X(rendezvous_assists)         \
	X(unexpected_messages)        \
	X(rma_by_adapter)             \
	X(rma_by_packets)             \
	X(atomics)                    \
	X(shm_packets)                \
	X(verbs_packets)              \
	X(mlx5_packets)               \
	X(inline_packets)             \
	X(acks_sent)                  \
	X(registrations)              \
	X(registration_hits)          \
	X(registration_evictions)     \
	X(registration_invalidations) \
	X(registration_failures)      \
	X(registrations_avoided)      \
	X(queue_halvings)             \
	X(attach_refusals)            \
	X(srq_refills)                \
	X(connections)                \
	X(crossed_connects)           \
	X(recoveries)                 \
	X(failbacks)                  \
	X(replayed_packets)           \
	X(dropped_packets)            \
	X(peers_lost)                 \
	X(peers_reclaimed)            \
	X(idle_closes)                \
	X(peak_connections)           \
	X(unexpected_peak_bytes)      \
	X(senders_held)               \
	X(budget_overruns)            \
	X(eager_bytes)                \
	X(segmented_bytes)            \
	X(rendezvous_bytes)           \
	X(rma_bytes)                  \
	X(shm_bytes)                  \
	X(fabric_bytes)               \
	X(rail0_bytes)                \
	X(rail1_bytes)                \
	X(rail2_bytes)                \
	X(rail3_bytes)                \
	X(rnr_stalls)                 \
	X(bulk_lanes)                 \
	X(striped_transfers)          \
	X(moved_transfers)            \
	X(srq_growths)                \
	X(dc_packets)                 \
	X(late_packets)               \
	X(moves_to_rc)                \
	X(moves_to_dc)                \
	X(peak_initiators)            \
	X(peers_parked)               \
	X(wakes_sent)                 \
	X(background_polls)           \
	X(device_bytes)               \
	X(device_direct_bytes)        \
	X(device_ipc_bytes)           \
	X(device_staged_bytes)        \
	X(ipc_opens)                  \
	X(ipc_closes)

struct keel_stats {
#define KEEL_COUNTER_FIELD(name) uint64_t name;
	KEEL_COUNTERS(KEEL_COUNTER_FIELD)
#undef KEEL_COUNTER_FIELD
};

/* What one ring or adapter has carried. keel_worker_stats() adds it to the counters. */
struct keel_traffic {
	uint64_t short_messages, short_bytes;
	uint64_t other_bytes;
};

/* NULL past the last counter. */
const char *keel_stats_name(size_t index);
uint64_t keel_stats_value(const struct keel_stats *stats, size_t index);

#endif
