/* SPDX-License-Identifier: BSD-2-Clause */
/* The output of keel-sim ctl connections. */
#include "kernel/kernel.h"

static void print_connection(const struct qp *qp, FILE *output)
{
	const struct port *destination = fabric_route(qp->port, &qp->path);
	const struct ib_uverbs_modify_qp *attributes = &qp->attributes;

	fprintf(output, "from=%s:%u to=", qp_adapter(qp)->label, qp->port->number);
	if (destination)
		fprintf(output, "%s:%u", destination->adapter->label, destination->number);
	else
		fputs("nowhere", output);
	fprintf(output,
		" qp=%u remote_qp=%u mtu=%u pkey_index=%u remote_lid=%u service_level=%u"
		" gid_index=%u traffic_class=%u timeout=%u retry_count=%u rnr_timer=%u",
		qp->number, attributes->dest_qp_num, qp_mtu(qp), attributes->pkey_index,
		qp->path.lid, qp->path.service_level, qp->path.gid_index, qp->path.traffic_class,
		attributes->timeout, attributes->retry_cnt, attributes->min_rnr_timer);
	if (port_is_bond(qp->port))
		fprintf(output, " link=%u", 1 + qp->link % (unsigned int)qp->port->link_count);
	fputc('\n', output);
}

void connections_print(const struct target *place, FILE *output)
{
	for (unsigned int i = 0; i < topology.adapters.count; i++) {
		const struct adapter *adapter = topology.adapters.slots[i];

		for (uint32_t slot = 0; slot < adapter->qps.capacity; slot++) {
			const struct qp *qp = adapter->qps.slots[slot];

			if (qp && qp->type == IBV_QPT_RC && qp->state == IBV_QPS_RTS &&
			    target_matches(place, qp->port))
				print_connection(qp, output);
		}
	}
}
