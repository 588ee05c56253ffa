/* SPDX-License-Identifier: BSD-2-Clause */
/* Creates and destroys the CQ and SRQ, and chooses their driver. */
#include "hca/queues.h"

#include "base/log.h"
#include "hca/mlx5.h"
#include "hca/pinned.h"
#include "hca/verbs.h"

/* Enough that a thousand busy peers still leave most sends unsignalled. */
#define SEND_CREDITS 7168
#define FEWEST_SEND_CREDITS 192
#define CQ_SLACK 8

static size_t buffers_size(const struct keel_queues *queues)
{
	return (size_t)queues->buffer_count * queues->buffer_size;
}

/* Drivers round up to a power of two, less one entry. */
static int cq_depth(const struct keel_queues *queues, unsigned int halvings)
{
	uint32_t credits = MAX(SEND_CREDITS >> halvings, FEWEST_SEND_CREDITS), depth = 1;

	while (depth < queues->buffer_count + credits)
		depth *= 2;
	return MIN((int)depth - 1, queues->adapter->limits.max_cqe);
}

bool keel_queues_have_headroom(struct keel_queues *queues)
{
	return keel_pages_fit_again(queues->adapter, queues->buffers, buffers_size(queues));
}

static bool create(struct keel_queues *queues, unsigned int halvings)
{
	struct keel_adapter *adapter = queues->adapter;
	struct ibv_srq_init_attr srq_shape = {.attr = {queues->buffer_count - 1, 1, 0}};
	bool direct = queues->driver == KEEL_DRIVER_MLX5;
	int depth = cq_depth(queues, halvings);

	queues->credits = depth - (int)queues->buffer_count - CQ_SLACK;
	queues->scarce_credits = queues->credits / 2;
	queues->buffers = keel_pages_map(buffers_size(queues));
	if (!queues->buffers)
		return false;
	queues->mr = keel_pages_register(adapter, queues->buffers, buffers_size(queues),
					 IBV_ACCESS_LOCAL_WRITE);
	if (!queues->mr)
		return false;
	queues->channel = ibv_create_comp_channel(adapter->context);
	if (!queues->channel)
		return false;
	queues->cq = direct ? keel_mlx5_create_cq(queues, depth)
			    : ibv_create_cq(adapter->context, depth, NULL, queues->channel, 0);
	if (!queues->cq)
		return false;
	queues->srq = ibv_create_srq(adapter->pd, &srq_shape);
	if (!queues->srq || !keel_queues_have_headroom(queues))
		return false;
	errno = direct ? keel_mlx5_start(queues) : keel_verbs_start(queues);
	return !errno;
}

int keel_queues_create(struct keel_queues *queues, struct keel_adapter *adapter,
		       const struct keel_queues_shape *shape, enum keel_driver driver)
{
	uint32_t most = MIN(adapter->limits.max_srq_wr, adapter->limits.max_cqe / 2);
	int error;

	*queues = (struct keel_queues){
		.adapter = adapter,
		.driver = driver,
		.buffer_count = MAX(shape->buffer_count >> shape->halvings, KEEL_FEWEST_BUFFERS),
		.buffer_size = shape->buffer_size,
		.refills = shape->refills,
	};
	while (queues->buffer_count > KEEL_FEWEST_BUFFERS && queues->buffer_count - 1 > most)
		queues->buffer_count /= 2;
	/* Fewer than this wait to be posted again, so the SRQ cannot run dry for good. */
	queues->refill_batch = MIN(KEEL_VERBS_BATCH, queues->buffer_count / 4);
	if (create(queues, shape->halvings))
		return 0;
	error = errno;
	keel_queues_close(queues);
	errno = error;
	return -error;
}

static bool passes_self_test(struct keel_queues *queues, const struct keel_port *port)
{
	struct keel_adapter *adapter = port->adapter;
	const char *fault = NULL;

	if (adapter->direct == KEEL_DIRECT_UNTESTED)
		fault = keel_queues_test(queues, port);
	adapter->direct = fault ? KEEL_DIRECT_UNUSABLE : KEEL_DIRECT_WORKS;
	if (fault) {
		keel_report("the mlx5 driver failed its self-test on %s (%s); using verbs instead",
			    adapter->name, fault);
		keel_queues_close(queues);
	}
	return !fault;
}

int keel_queues_open(struct keel_queues *queues, const struct keel_port *port,
		     const struct keel_queues_shape *shape)
{
	struct keel_adapter *adapter = port->adapter;
	int direct_result = 0, result;

	if (!shape->force_verbs && adapter->direct != KEEL_DIRECT_UNUSABLE &&
	    mlx5dv_is_supported(adapter->context->device)) {
		direct_result = keel_queues_create(queues, adapter, shape, KEEL_DRIVER_MLX5);
		if (!direct_result && passes_self_test(queues, port))
			return 0;
	}
	result = keel_queues_create(queues, adapter, shape, KEEL_DRIVER_VERBS);
	/* If both fail, the driver was not to blame. */
	if (direct_result && !result) {
		errno = -direct_result;
		keel_verbs_failure(adapter, "set up the mlx5 driver, so verbs is used,");
	}
	return result;
}

void keel_queues_close(struct keel_queues *queues)
{
	if (queues->srq)
		ibv_destroy_srq(queues->srq);
	if (queues->cq)
		ibv_destroy_cq(queues->cq);
	if (queues->channel)
		ibv_destroy_comp_channel(queues->channel);
	if (queues->parent_domain)
		ibv_dealloc_pd(queues->parent_domain);
	if (queues->thread_domain)
		ibv_dealloc_td(queues->thread_domain);
	if (queues->mr)
		ibv_dereg_mr(queues->mr);
	keel_pages_unmap(queues->buffers, buffers_size(queues));
}

void keel_queues_arm(struct keel_queues *queues)
{
	if (queues->armed)
		return;
	queues->armed = true;
	if (queues->driver == KEEL_DRIVER_MLX5)
		keel_mlx5_arm(&queues->mlx5);
	else
		ibv_req_notify_cq(queues->cq, 0);
}

void keel_queues_take_event(struct keel_queues *queues)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(queues->channel, &cq, &context))
		return;
	ibv_ack_cq_events(cq, 1);
	queues->mlx5.cq_events++;
	queues->armed = false;
}
