/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of DC targets and initiators. The kernel takes exactly these attributes in each step. */
#include "hca/dc.h"

#include <sys/random.h>

#include "base/clock.h"
#include "hca/pinned.h"

/* PCI ids: Connect-IB, ConnectX-4 and ConnectX-4 Lx, each followed by its virtual function. */
#define FIRST_OF_VERSION_1 4113
#define LAST_OF_VERSION_1 4118

unsigned int keel_dc_version(const struct keel_adapter *adapter)
{
	uint32_t part = adapter->limits.vendor_part_id;

	if (adapter->dc == KEEL_DIRECT_UNUSABLE || adapter->direct == KEEL_DIRECT_UNUSABLE ||
	    !keel_mlx5_has_dc(adapter))
		return 0;
	return part >= FIRST_OF_VERSION_1 && part <= LAST_OF_VERSION_1 ? 1 : 2;
}

/* Of the path, the adapter keeps only what is local. */
static struct ibv_qp_attr attributes_for(const struct keel_port *port)
{
	return (struct ibv_qp_attr){
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ,
		.pkey_index = port->pkey_index,
		.port_num = port->number,
		.ah_attr = keel_port_ah_attr(port, &port->port_address),
		.path_mtu = port->mtu,
		.min_rnr_timer = port->params->rnr_timer,
	};
}

struct ibv_qp *keel_dc_create_target(struct keel_queues *queues, const struct keel_port *port,
				     uint64_t key)
{
	struct ibv_qp_attr attributes = attributes_for(port);
	struct ibv_qp *target = keel_mlx5_create_target(queues, key);
	int error;

	if (!target)
		return NULL;
	error = keel_qp_modify(target, &attributes,
			       IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX |
				       IBV_QP_PORT);
	attributes.qp_state = IBV_QPS_RTR;
	if (!error)
		error = keel_qp_modify(target, &attributes,
				       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
					       IBV_QP_MIN_RNR_TIMER);
	if (!error)
		return target;
	keel_dc_destroy_target(target);
	errno = error;
	return NULL;
}

void keel_dc_destroy_target(struct ibv_qp *target)
{
	uint64_t start = keel_now();

	while (keel_command_again(ibv_destroy_qp(target), start))
		continue;
}

static int start_initiator(struct keel_qp *qp, const struct keel_port *port)
{
	struct ibv_qp_attr attributes = attributes_for(port);
	bool patient = keel_port_address_is_infiniband(&port->port_address);
	uint32_t first_psn;
	int error;

	if (getrandom(&first_psn, sizeof(first_psn), 0) < 0)
		return errno;
	error = keel_qp_modify(qp->verbs, &attributes,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
	attributes.qp_state = IBV_QPS_RTR;
	if (!error)
		error = keel_qp_modify(qp->verbs, &attributes,
				       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU);
	if (!error)
		error = keel_qp_start_sending(qp->verbs, port, first_psn & KEEL_PSN_MASK,
					      keel_adapter_read_depth(port->adapter), patient);
	return error;
}

int keel_dc_create_initiator(struct keel_queues *queues, struct keel_qp *qp,
			     const struct keel_port *port)
{
	int error;

	*qp = (struct keel_qp){.last_signal = queues->signals - KEEL_FEW_QPS};
	error = keel_mlx5_create_initiator(queues, qp);
	keel_queues_share_cq_slots(queues, qp->verbs ? 1 : 0);
	if (!error)
		error = start_initiator(qp, port);
	if (error)
		keel_qp_destroy(queues, qp);
	return -error;
}

/* The long form of the vector, as libmlx5 writes it. Only DEVX tells if the short one works. */
int keel_dc_set_address(struct keel_dc_address *address, struct ibv_ah *handle, uint64_t key,
			uint32_t target, uint32_t immediate)
{
	address->immediate = htobe32(immediate);
	return -keel_mlx5_write_vector(address->vector, handle, key, target);
}
