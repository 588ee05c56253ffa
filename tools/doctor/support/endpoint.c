/* SPDX-License-Identifier: BSD-2-Clause */
#include "support/endpoint.h"

#include <stdlib.h>
#include <string.h>

#include "support/child.h"

/* keel's own words say more than an error code. */
static const char *explain(const char *call, int error)
{
	static char reason[2 * TEXT_SIZE];
	const char *complaint = complaints();

	snprintf(reason, sizeof(reason), "%s: %s", call,
		 *complaint ? complaint : fi_strerror(-error));
	return reason;
}

const char *fabric_open(struct fi_info **info, struct fid_fabric **fabric)
{
	struct fi_info *hints = fi_allocinfo();
	int error;

	if (!hints)
		return explain("fi_allocinfo", -FI_ENOMEM);
	hints->caps = FI_MSG | FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	error = fi_getinfo(FABRIC_API, NULL, NULL, 0, hints, info);
	fi_freeinfo(hints);
	if (error)
		return explain("fi_getinfo", error);
	error = fi_fabric((*info)->fabric_attr, fabric, NULL);
	return error ? explain("fi_fabric", error) : NULL;
}

static int attach_queues(struct endpoint *endpoint, struct fid_domain *domain)
{
	struct fi_cq_attr cq_shape = {.format = FI_CQ_FORMAT_TAGGED};
	struct fi_av_attr av_shape = {.type = FI_AV_TABLE};
	size_t length = sizeof(endpoint->address);
	int error = fi_av_open(domain, &av_shape, &endpoint->av, NULL);

	if (!error)
		error = fi_cq_open(domain, &cq_shape, &endpoint->cq, NULL);
	if (!error)
		error = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0);
	if (!error)
		error = fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV);
	if (!error)
		error = fi_enable(endpoint->ep);
	if (!error)
		error = fi_getname(&endpoint->ep->fid, &endpoint->address, &length);
	if (!error)
		error = fi_open_ops(&endpoint->ep->fid, FI_KEEL_OPS, 0, (void **)&endpoint->keel,
				    NULL);
	return error;
}

const char *endpoint_open(struct endpoint *endpoint, const char *port)
{
	struct fid_fabric *fabric = NULL;
	struct fi_info *info = NULL;
	struct fid_domain *domain;
	const char *fault;
	int error;

	setenv("FI_KEEL_SHM", port ? "0" : "1", true);
	if (port)
		setenv("FI_KEEL_DEVICE", port, true);
	/* The callers have their own, shorter limits. */
	setenv("FI_KEEL_PEER_TIMEOUT", "24h", true);
	fault = fabric_open(&info, &fabric);
	if (fault || !fabric)
		return fault;
	error = fi_domain(fabric, info, &domain, NULL);
	if (error)
		return explain("fi_domain", error);
	error = fi_endpoint(domain, info, &endpoint->ep, NULL);
	if (error)
		return explain("fi_endpoint", error);
	error = attach_queues(endpoint, domain);
	return error ? explain("fi_enable", error) : NULL;
}

fi_addr_t endpoint_add_peer(struct endpoint *endpoint, const void *address)
{
	fi_addr_t peer;

	return fi_av_insert(endpoint->av, address, 1, &peer, 0, NULL) == 1 ? peer
									   : FI_ADDR_NOTAVAIL;
}

int endpoint_poll(struct endpoint *endpoint, struct fi_cq_tagged_entry *completion)
{
	struct fi_cq_err_entry failure = {0};
	ssize_t result = fi_cq_read(endpoint->cq, completion, 1);

	if (result == 1)
		return 1;
	if (result != -FI_EAVAIL || fi_cq_readerr(endpoint->cq, &failure, 0) != 1)
		return 0;
	*completion = (struct fi_cq_tagged_entry){.op_context = failure.op_context};
	return -failure.err;
}

void pattern_fill(uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = (uint32_t)((i + 1) * 2654435761U) >> 24;
}
