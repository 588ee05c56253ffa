/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/stripe.h"

#include "core/bulk.h"
#include "core/dispatch.h"
#include "mem/gpu_cache.h"

/* A queue pair takes a millisecond to set up, so bulk lanes wait for this many pieces' worth. */
#define PIECES_PER_REVIEW 128

/* Pieces meet on a boundary of any processor's cache line, if the buffer starts on one. */
#define ALIGNMENT 128

#define FIRST_TRIAL_PAUSE (16 * KEEL_SECOND)
#define MAX_TRIAL_QUADRUPLINGS 4

static size_t stripe_size(const struct keel_peer *peer)
{
	return peer->lane.interface->resources->params.stripe_size;
}

/* On RoCE, a rail that leads nowhere blocks for a second, so one peer at a time tries a new one. */
static bool take_trial(struct keel_worker *worker, const struct keel_peer *bulk)
{
	const struct keel_port_pair *ports = &bulk->failover.primary;
	struct keel_rail_trial *trial = &worker->trials[ports->local];

	if (trial->passed || keel_port_address_is_infiniband(&ports->contact.port_address) ||
	    keel_ports_are_same(ports, &bulk->parent->lane.ports))
		return true;
	if (keel_now() < trial->next)
		return false;
	trial->next = keel_now() + (FIRST_TRIAL_PAUSE << 2 * trial->count);
	trial->count = MIN(trial->count + 1, MAX_TRIAL_QUADRUPLINGS);
	return true;
}

/* Connects the bulk lanes that are missing, and takes those back into use that have rested. */
static KEEL_COLD void review(struct keel_peer *peer)
{
	struct keel_worker *worker = keel_peer_worker(peer);

	peer->pipeline.unreviewed = 0;
	if (!peer->session.open || (!peer->bulk && !keel_bulk_plan(peer)))
		return;
	KEEL_FOR_EACH_BULK_LANE(peer, bulk) {
		if (bulk->failover.rests_until && keel_now() >= bulk->failover.rests_until)
			bulk->failover.rests_until = 0;
		if (bulk->cm.state == KEEL_CM_DISCONNECTED && !bulk->failover.rests_until &&
		    keel_policy_has_spare_turns(worker) && keel_policy_has_spare_lanes(worker) &&
		    keel_peer_has_usable_ports(bulk) && take_trial(worker, bulk))
			keel_peer_check_on(bulk);
	}
}

/* Each call names the next of the peer's bulk lanes, so that they take turns. */
static struct keel_peer *next_lane(struct keel_bulk *bulk)
{
	bulk->turn = bulk->turn + 1 < bulk->count ? bulk->turn + 1 : 0;
	return &bulk->lanes[bulk->turn];
}

/* Any adapter is near to host memory. */
static bool is_near(const struct keel_peer *lane, unsigned int gpu)
{
	struct keel_resources *resources = lane->lane.interface->resources;

	return keel_likely(!gpu) ||
	       keel_gpu_cache_nearest(&resources->mr_cache, gpu, &resources->hca) >>
			       lane->lane.adapter->index &
		       1;
}

/*
 * The lane on whose adapter a buffer is registered first: the one for packets, unless another is
 * nearer to the GPU at either end. `transfer` is NULL for a buffer that the peer is to read.
 */
static KEEL_NOINLINE struct keel_peer *home_lane(struct keel_peer *peer, unsigned int gpu,
						 const struct keel_transfer *transfer)
{
	struct keel_peer *home = !transfer || keel_pipeline_takes(peer, transfer) ? peer : NULL;

	if (!peer->bulk || peer->error || (home && is_near(peer, gpu)))
		return peer;
	KEEL_FOR_EACH_BULK_LANE(peer, bulk) {
		if (!keel_bulk_lane_is_usable(bulk) ||
		    (transfer && !keel_pipeline_takes(bulk, transfer)))
			continue;
		if (is_near(bulk, gpu))
			return bulk;
		home = home ? home : bulk;
	}
	return home ? home : peer;
}

/* It stays with the adapter, unless that is NULL. */
static void add_whole(struct keel_peer *peer, struct keel_transfer *transfer,
		      const struct keel_adapter *adapter)
{
	for (size_t i = peer->bulk && !peer->error ? peer->bulk->count : 0; i--;) {
		struct keel_peer *bulk = next_lane(peer->bulk);

		if (keel_bulk_lane_is_usable(bulk) && keel_pipeline_takes(bulk, transfer) &&
		    (!adapter || bulk->lane.adapter == adapter)) {
			keel_pipeline_add(bulk, transfer);
			return;
		}
	}
	keel_pipeline_add(peer, transfer);
	if (!peer->session.open)
		keel_peer_check_on(peer);
}

static struct keel_proof *proof_for(struct keel_bulk *bulk, const struct keel_transfer *transfer)
{
	for (size_t i = 0; i < count_of(bulk->proofs); i++)
		if (bulk->proofs[i].write == transfer->write &&
		    !memcmp(bulk->proofs[i].range.rkeys, transfer->remote.rkeys,
			    sizeof(transfer->remote.rkeys)))
			return &bulk->proofs[i];
	return NULL;
}

static bool is_proven(struct keel_bulk *bulk, const struct keel_transfer *transfer)
{
	const struct keel_proof *proof = proof_for(bulk, transfer);
	uint64_t offset = proof ? transfer->remote.address - proof->range.address : 0;

	return proof && offset <= proof->range.length &&
	       transfer->remote.length <= proof->range.length - offset;
}

/* A region has no holes, so all that lies between two accesses to it is proven too. */
static void note_proof(struct keel_bulk *bulk, const struct keel_transfer *transfer)
{
	struct keel_proof *proof = proof_for(bulk, transfer);
	struct keel_remote_iov range = transfer->remote;
	uint64_t end = range.address + range.length;

	if (proof) {
		end = MAX(end, proof->range.address + proof->range.length);
		range.address = MIN(range.address, proof->range.address);
		range.length = end - range.address;
	} else {
		proof = &bulk->proofs[bulk->proof_count++ % count_of(bulk->proofs)];
	}
	*proof = (struct keel_proof){range, transfer->write};
}

/* Gives each piece of a registered transfer a lane and a registration. Returns their number. */
static unsigned int choose_lanes(struct keel_peer *peer, const struct keel_transfer *transfer,
				 struct keel_transfer *pieces)
{
	struct keel_interface *interface = peer->lane.interface;
	struct keel_buffer_use buffer = keel_transfer_buffer(peer, transfer);
	size_t most = MIN(buffer.length / stripe_size(peer),
			  transfer->write ? count_of(transfer->unwritten) : KEEL_MAX_BULK_LANES);
	unsigned int count = 0;

	for (size_t i = 0; i < peer->bulk->count && count < most; i++) {
		struct keel_peer *bulk = next_lane(peer->bulk);

		if (!keel_bulk_lane_is_usable(bulk) || !keel_pipeline_takes(bulk, transfer) ||
		    (!is_near(bulk, transfer->gpu) &&
		     bulk->lane.adapter != transfer->registration->adapter))
			continue;
		buffer.adapter = bulk->lane.adapter;
		pieces[count] = (struct keel_transfer){
			.lane = &bulk->lane,
			.registration = keel_mr_cache_share(&interface->resources->mr_cache,
							    transfer->registration, &buffer,
							    &interface->stats)};
		count += !!pieces[count].registration;
	}
	return count;
}

static void post_pieces(struct keel_stripe *stripe)
{
	const struct keel_transfer *transfer = stripe->transfer;
	size_t size = transfer->remote.length / stripe->count / ALIGNMENT * ALIGNMENT;

	for (size_t i = 0; i < stripe->count; i++) {
		struct keel_transfer *piece = &stripe->pieces[i];

		piece->local = (uint8_t *)transfer->local + i * size;
		piece->gpu = transfer->gpu;
		piece->remote = transfer->remote;
		piece->remote.address += i * size;
		piece->remote.length =
			i + 1 < stripe->count ? size : transfer->remote.length - i * size;
		piece->whole = piece->write = transfer->write;
		piece->revocable = transfer->revocable;
		piece->striper_waits = true;
		piece->stripe = stripe;
		keel_pipeline_add(keel_lane_peer(piece->lane), piece);
	}
}

/* False if no lane can take a piece, or memory is short. */
static bool split(struct keel_peer *peer, struct keel_transfer *transfer)
{
	struct keel_worker *worker = keel_peer_worker(peer);
	struct keel_stripe *stripe;

	if (!worker->stripes.free && !keel_pool_grow(&worker->stripes))
		return false;
	stripe = keel_pool_take(&worker->stripes);
	stripe->transfer = transfer;
	stripe->unfinished = stripe->count = choose_lanes(peer, transfer, stripe->pieces);
	if (!stripe->count) {
		keel_pool_put(&worker->stripes, stripe);
		return false;
	}
	worker->interface.stats.striped_transfers += stripe->count > 1;
	keel_mr_cache_release(&worker->interface.resources->mr_cache, transfer->registration);
	post_pieces(stripe);
	return true;
}

void keel_stripe_add(struct keel_peer *peer, struct keel_transfer *transfer)
{
	size_t length = transfer->remote.length;
	struct keel_peer *home;

	peer->pipeline.unreviewed += length;
	if (keel_unlikely(peer->pipeline.unreviewed >= PIECES_PER_REVIEW * stripe_size(peer)))
		review(peer);
	home = keel_unlikely(transfer->gpu || !transfer->remote.rkeys[peer->cm.remote_adapter])
		       ? home_lane(peer, transfer->gpu, transfer)
		       : peer;
	if (peer->bulk && peer->bulk->count > 1 && length >= 2 * stripe_size(peer)) {
		/* A refused RMA must touch no memory, but pieces are checked one by one. */
		transfer->striper_waits = transfer->whole && !is_proven(peer->bulk, transfer);
		if (!transfer->striper_waits &&
		    (!keel_pipeline_register(home, transfer) || split(peer, transfer)))
			return;
	}
	add_whole(peer, transfer, home->lane.adapter);
}

/* FI_EOPNOTSUPP leaves the transfer to packets, so any other error of a piece comes first. */
static struct keel_transfer *join(struct keel_worker *worker, struct keel_stripe *stripe)
{
	struct keel_transfer *transfer = stripe->transfer;

	for (size_t i = 0; i < stripe->count; i++) {
		const struct keel_transfer *piece = &stripe->pieces[i];

		if (piece->error && (!transfer->error || transfer->error == FI_EOPNOTSUPP))
			transfer->error = piece->error;
		transfer->in_doubt |= piece->in_doubt;
		if (transfer->write)
			transfer->unwritten[i] = (struct keel_span){
				piece->remote.address - transfer->remote.address + piece->completed,
				piece->remote.length - piece->completed};
	}
	transfer->pieces = stripe->count;
	keel_pool_put(&worker->stripes, stripe);
	return transfer;
}

struct keel_transfer *keel_stripe_collect(struct keel_transfer *transfer)
{
	struct keel_peer *peer = keel_session_peer(keel_lane_peer(transfer->lane));
	struct keel_stripe *stripe = transfer->stripe;

	if (transfer->error == FI_EAGAIN) {
		transfer->error = peer->error;
		if (!transfer->error) {
			keel_peer_stats(peer)->moved_transfers++;
			add_whole(peer, transfer, NULL);
			return NULL;
		}
	}
	if (stripe)
		return --stripe->unfinished ? NULL : join(keel_peer_worker(peer), stripe);
	if (transfer->whole && !transfer->error)
		note_proof(peer->bulk, transfer);
	return transfer;
}

KEEL_INLINE size_t expose_on_others(struct keel_peer *peer, unsigned int gpu,
				    struct keel_remote_iov *iov,
				    struct keel_mr_entry **registrations)
{
	struct keel_interface *interface = peer->lane.interface;
	struct keel_buffer_use buffer = {
		NULL, (void *)(uintptr_t)iov->address, iov->length, KEEL_USE_EXPOSE, false, gpu};
	size_t count = 1;

	if (iov->length < 2 * stripe_size(peer))
		return count;
	KEEL_FOR_EACH_BULK_LANE(peer, bulk) {
		buffer.adapter = bulk->lane.adapter;
		if (!keel_bulk_lane_is_usable(bulk) || iov->rkeys[buffer.adapter->index] ||
		    !is_near(bulk, gpu))
			continue;
		registrations[count] =
			keel_mr_cache_share(&interface->resources->mr_cache, registrations[0],
					    &buffer, &interface->stats);
		if (registrations[count])
			iov->rkeys[buffer.adapter->index] = registrations[count++]->mr->rkey;
	}
	return count;
}

size_t keel_stripe_expose(struct keel_peer *peer, struct keel_remote_iov *iov,
			  struct keel_mr_entry *registrations[KEEL_MAX_PORTS])
{
	return expose_on_others(peer, 0, iov, registrations);
}

size_t keel_stripe_expose_gpu(struct keel_peer *peer, struct iovec part, unsigned int gpu,
			      bool stripes, struct keel_remote_iov *iov,
			      struct keel_mr_entry **registrations)
{
	struct keel_interface *interface = peer->lane.interface;
	struct keel_peer *home =
		stripes && part.iov_len > KEEL_MAX_PAYLOAD ? home_lane(peer, gpu, NULL) : peer;
	struct keel_buffer_use buffer = {home->lane.adapter, part.iov_base, part.iov_len,
					 KEEL_USE_EXPOSE,    false,	    gpu};

	*registrations =
		keel_mr_cache_acquire(&interface->resources->mr_cache, &buffer, &interface->stats);
	if (!*registrations)
		return 0;
	*iov = (struct keel_remote_iov){(uintptr_t)part.iov_base, part.iov_len, {0}};
	iov->rkeys[buffer.adapter->index] = (*registrations)->mr->rkey;
	return stripes ? expose_on_others(peer, gpu, iov, registrations) : 1;
}
