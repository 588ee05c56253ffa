/* SPDX-License-Identifier: BSD-2-Clause */
/* Creates and destroys the CQ and SRQ, and chooses their driver. */
#include "hca/queues.h"

#include "base/log.h"
#include "hca/mlx4.h"
#include "hca/mlx5.h"
#include "hca/pinned.h"
#include "hca/srq.h"
#include "hca/verbs.h"

/* Enough that a thousand busy peers still leave most sends unsignalled. */
#define SEND_CQ_SLOTS 15360
#define FEWEST_SEND_CQ_SLOTS 192
#define FEWEST_SCARCE_CQ_SLOTS 64
#define LONGEST_SIGNAL_INTERVAL 64
#define CQ_SLACK 8

const char *keel_driver_name(enum keel_driver driver)
{
	static const char *const names[] = {[KEEL_DRIVER_VERBS] = "verbs",
					    [KEEL_DRIVER_MLX5] = "mlx5",
					    [KEEL_DRIVER_MLX4] = "mlx4"};

	return names[driver];
}

/* Drivers round up to a power of two, less one entry. */
static int cq_depth(const struct keel_queues *queues, unsigned int size_shift)
{
	uint32_t cq_slots = MAX(SEND_CQ_SLOTS >> size_shift, FEWEST_SEND_CQ_SLOTS), depth = 1;

	while (depth < queues->buffer_count + cq_slots)
		depth *= 2;
	return MIN((int)depth - 1, queues->adapter->limits.max_cqe);
}

static bool create_cqs(struct keel_queues *queues, int depth)
{
	struct ibv_context *context = queues->adapter->context;

	queues->send_cq = queues->driver == KEEL_DRIVER_MLX5
				  ? keel_mlx5_create_cq(queues, depth)
				  : ibv_create_cq(context, depth, NULL, queues->channel, 0);
	queues->cq = queues->send_cq;
	if (queues->cq && queues->driver == KEEL_DRIVER_MLX4)
		queues->cq = ibv_create_cq(context, (int)queues->srq_entries + CQ_SLACK, NULL,
					   queues->channel, 0);
	return queues->cq;
}

static int start(struct keel_queues *queues)
{
	if (queues->driver == KEEL_DRIVER_VERBS)
		return keel_verbs_start(queues);
	return queues->driver == KEEL_DRIVER_MLX5 ? keel_mlx5_start(queues)
						  : keel_mlx4_start(queues);
}

static bool create(struct keel_queues *queues, unsigned int size_shift)
{
	struct keel_adapter *adapter = queues->adapter;
	struct ibv_srq_init_attr srq_attr = {.attr = {queues->srq_entries - 1, 1, 0}};
	int depth = cq_depth(queues, size_shift);

	queues->cq_slots = depth - (int)queues->buffer_count - CQ_SLACK;
	queues->scarce_cq_slots = MAX(queues->cq_slots / 8, FEWEST_SCARCE_CQ_SLOTS);
	queues->spare_cq_slots = queues->cq_slots / 4 * 3;
	queues->full_intervals_left = queues->cq_slots / 8 / LONGEST_SIGNAL_INTERVAL;
	queues->channel = ibv_create_comp_channel(adapter->context);
	if (!queues->channel || !create_cqs(queues, depth))
		return false;
	queues->srq = ibv_create_srq(adapter->pd, &srq_attr);
	if (!queues->srq || !keel_queues_have_headroom(queues))
		return false;
	errno = start(queues);
	return !errno;
}

int keel_queues_create(struct keel_queues *queues, struct keel_adapter *adapter,
		       const struct keel_queues_attr *attr, enum keel_driver driver)
{
	int error;

	*queues = (struct keel_queues){
		.adapter = adapter, .driver = driver, .refills = attr->refills};
	if (keel_srq_allocate(queues, attr) && create(queues, attr->size_shift))
		return 0;
	error = errno;
	keel_queues_close(queues);
	errno = error;
	return -error;
}

/* The error of a self-test that has to be run again later, or else 0. */
static int hindrance(const char *fault)
{
	if (fault == keel_test_port_down)
		return -ENETDOWN;
	return fault == keel_test_postponed ? -EBUSY : 0;
}

/* Returns 0, a hindrance, or -EIO if the driver fails the self-test. */
static int test_driver(struct keel_queues *queues, const struct keel_port *port)
{
	struct keel_adapter *adapter = port->adapter;
	const char *fault = NULL;

	if (adapter->direct == KEEL_DIRECT_UNTESTED)
		fault = keel_queues_test(queues, port);
	if (hindrance(fault))
		return hindrance(fault);
	adapter->direct = fault ? KEEL_DIRECT_UNUSABLE : KEEL_DIRECT_WORKS;
	if (fault)
		keel_report("the %s driver failed its self-test on %s (%s); using verbs instead",
			    keel_driver_name(queues->driver), adapter->name, fault);
	return fault ? -EIO : 0;
}

/* An adapter that has not passed is tested again whenever queues are opened on it. */
static int test_psn(struct keel_queues *queues, const struct keel_port *port)
{
	const char *fault = NULL;

	if (!port->adapter->reports_psn)
		fault = keel_queues_test(queues, port);
	if (hindrance(fault)) {
		keel_queues_close(queues);
		return hindrance(fault);
	}
	if (!port->adapter->reports_psn)
		keel_report(
			"%s cannot show which writes have landed after a fault (%s); RMA writes "
			"to it go by packets instead",
			port->adapter->name, fault ? fault : "it reports a wrong PSN");
	return 0;
}

static enum keel_driver best_driver(const struct keel_adapter *adapter)
{
	if (adapter->direct == KEEL_DIRECT_UNUSABLE)
		return KEEL_DRIVER_VERBS;
	if (keel_mlx5_is_supported(adapter))
		return KEEL_DRIVER_MLX5;
	return keel_mlx4_is_supported(adapter) ? KEEL_DRIVER_MLX4 : KEEL_DRIVER_VERBS;
}

int keel_queues_open(struct keel_queues *queues, const struct keel_port *port,
		     const struct keel_queues_attr *attr)
{
	struct keel_adapter *adapter = port->adapter;
	enum keel_driver driver = attr->force_verbs ? KEEL_DRIVER_VERBS : best_driver(adapter);
	int direct_result = 0, result;

	if (driver != KEEL_DRIVER_VERBS) {
		direct_result = keel_queues_create(queues, adapter, attr, driver);
		/* The caller tries again, and need not give the direct driver up for that. */
		if (keel_firmware_is_busy(-direct_result))
			return direct_result;
		if (!direct_result) {
			result = test_driver(queues, port);
			if (!result)
				return test_psn(queues, port);
			keel_queues_close(queues);
			if (result != -EIO)
				return result;
		}
	}
	result = keel_queues_create(queues, adapter, attr, KEEL_DRIVER_VERBS);
	/* If both fail, the driver was not to blame. */
	if (direct_result && !result) {
		errno = -direct_result;
		keel_verbs_failure(adapter, driver == KEEL_DRIVER_MLX5
						    ? "set up the mlx5 driver, so verbs is used,"
						    : "set up the mlx4 driver, so verbs is used,");
	}
	return result ? result : test_psn(queues, port);
}

void keel_queues_close(struct keel_queues *queues)
{
	if (queues->srq)
		ibv_destroy_srq(queues->srq);
	if (queues->cq)
		ibv_destroy_cq(queues->cq);
	if (queues->send_cq != queues->cq)
		ibv_destroy_cq(queues->send_cq);
	if (queues->channel)
		ibv_destroy_comp_channel(queues->channel);
	if (queues->parent_domain)
		ibv_dealloc_pd(queues->parent_domain);
	if (queues->thread_domain)
		ibv_dealloc_td(queues->thread_domain);
	keel_srq_free(queues);
}

void keel_queues_arm(struct keel_queues *queues)
{
	if (!queues->armed && queues->driver != KEEL_DRIVER_VERBS) {
		queues->armed = true;
		keel_direct_arm(&queues->direct, queues->driver);
	}
	if (!queues->verbs_armed && queues->driver != KEEL_DRIVER_MLX5) {
		queues->verbs_armed = true;
		ibv_req_notify_cq(queues->send_cq, 0);
	}
}

void keel_queues_take_event(struct keel_queues *queues)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(queues->channel, &cq, &context))
		return;
	ibv_ack_cq_events(cq, 1);
	if (cq == queues->send_cq && queues->driver != KEEL_DRIVER_MLX5) {
		queues->verbs_armed = false;
	} else {
		queues->direct.cq_events++;
		queues->armed = false;
	}
}
