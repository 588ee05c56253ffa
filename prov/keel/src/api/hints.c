/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/hints.h"

#include <stdlib.h>
#include <strings.h>

#include "api/format.h"
#include "api/limits.h"
#include "api/objects.h"
#include "base/log.h"

#define PROTOCOL (FI_PROV_SPECIFIC | 0x6b65)
#define MANY 65536
#define ECN_BITS 2

const struct fi_tx_attr keel_offered_tx_attr = {
	.msg_order = KEEL_ORDERS,
	.inject_size = KEEL_INJECT_SIZE,
	.size = KEEL_SEND_QUEUE_SIZE,
	.iov_limit = KEEL_IOV_LIMIT,
	.rma_iov_limit = KEEL_IOV_LIMIT,
};

const struct fi_rx_attr keel_offered_rx_attr = {
	.msg_order = KEEL_ORDERS,
	.size = KEEL_SEND_QUEUE_SIZE,
	.iov_limit = KEEL_IOV_LIMIT,
};

const struct fi_ep_attr keel_offered_ep_attr = {
	.type = FI_EP_RDM,
	.protocol = PROTOCOL,
	.protocol_version = KEEL_WIRE_VERSION,
	.max_msg_size = SSIZE_MAX,
	.max_order_raw_size = SSIZE_MAX,
	.max_order_war_size = KEEL_ATOMIC_SIZE,
	.max_order_waw_size = SSIZE_MAX,
	.mem_tag_format = UINT64_C(0xaaaaaaaaaaaaaaaa),
	.tx_ctx_cnt = 1,
	.rx_ctx_cnt = 1,
};

const struct fi_domain_attr keel_offered_domain_attr = {
	.threading = FI_THREAD_SAFE,
	.control_progress = FI_PROGRESS_AUTO,
	.data_progress = FI_PROGRESS_MANUAL,
	.resource_mgmt = FI_RM_ENABLED,
	.av_type = FI_AV_UNSPEC,
	.mr_mode = KEEL_ADAPTER_MR_MODE,
	.mr_key_size = sizeof(uint64_t),
	.cq_data_size = sizeof(uint64_t),
	.cq_cnt = MANY,
	.ep_cnt = MANY,
	.tx_ctx_cnt = MANY,
	.rx_ctx_cnt = MANY,
	.max_ep_tx_ctx = KEEL_MAX_CONTEXTS,
	.max_ep_rx_ctx = KEEL_MAX_CONTEXTS,
	.max_ep_stx_ctx = MANY,
	.max_ep_srx_ctx = MANY,
	.cntr_cnt = MANY,
	.mr_iov_limit = 1,
	.caps = KEEL_DOMAIN_CAPS,
	.max_err_data = KEEL_MESSAGE_SIZE,
	.mr_cnt = MANY,
};

bool keel_hints_refuse(const char *reason)
{
	KEEL_INFO("hints not supported: %s\n", reason);
	return false;
}

static bool bits_fit(const char *name, uint64_t wanted, uint64_t offered, enum fi_type type)
{
	uint64_t missing = wanted & ~offered;
	char text[KEEL_MESSAGE_SIZE];

	if (missing)
		KEEL_INFO("hints not supported: %s asks for %s (%#jx)\n", name,
			  fi_tostr_r(text, sizeof(text), &missing, type), (uintmax_t)missing);
	return !missing;
}

static bool size_fits(const char *name, size_t wanted, size_t offered)
{
	if (wanted > offered)
		KEEL_INFO("hints not supported: %s is %zu, above the limit of %zu\n", name, wanted,
			  offered);
	return wanted <= offered;
}

/* These check one field of the hints' attributes, and name it in the log. */
#define FITS(attr, field) size_fits(#attr "->" #field, (attr)->field, keel_offered_##attr.field)
#define BITS_FIT(attr, field, offered, type) \
	bits_fit(#attr "->" #field, (attr)->field, offered, type)

static bool tx_fits(const struct fi_tx_attr *tx_attr)
{
	return BITS_FIT(tx_attr, caps, KEEL_CAPS, FI_TYPE_CAPS) &&
	       BITS_FIT(tx_attr, op_flags, KEEL_SEND_OP_FLAGS, FI_TYPE_OP_FLAGS) &&
	       BITS_FIT(tx_attr, msg_order, KEEL_ORDERS | KEEL_PACKET_ORDERS, FI_TYPE_MSG_ORDER) &&
	       BITS_FIT(tx_attr, comp_order, 0, FI_TYPE_MSG_ORDER) && FITS(tx_attr, inject_size) &&
	       FITS(tx_attr, size) && FITS(tx_attr, iov_limit) && FITS(tx_attr, rma_iov_limit);
}

/* Receives are limited by memory alone, so any size will do. */
static bool rx_fits(const struct fi_rx_attr *rx_attr)
{
	return BITS_FIT(rx_attr, caps, KEEL_CAPS, FI_TYPE_CAPS) &&
	       BITS_FIT(rx_attr, op_flags, KEEL_RECEIVE_OP_FLAGS, FI_TYPE_OP_FLAGS) &&
	       BITS_FIT(rx_attr, msg_order, KEEL_ORDERS | KEEL_PACKET_ORDERS, FI_TYPE_MSG_ORDER) &&
	       BITS_FIT(rx_attr, comp_order, 0, FI_TYPE_MSG_ORDER) && FITS(rx_attr, iov_limit);
}

static bool contexts_fit(const char *name, size_t count)
{
	return count == FI_SHARED_CONTEXT || size_fits(name, count, KEEL_MAX_CONTEXTS);
}

static bool ep_fits(const struct fi_ep_attr *ep_attr)
{
	if (ep_attr->type != FI_EP_UNSPEC && ep_attr->type != FI_EP_RDM &&
	    ep_attr->type != FI_EP_MSG && ep_attr->type != FI_EP_DGRAM)
		return keel_hints_refuse(
			"ep_attr->type must be FI_EP_RDM, FI_EP_MSG or FI_EP_DGRAM");
	if (ep_attr->protocol && ep_attr->protocol != PROTOCOL)
		return keel_hints_refuse("ep_attr->protocol is another provider's");
	return FITS(ep_attr, protocol_version) && FITS(ep_attr, max_msg_size) &&
	       FITS(ep_attr, max_order_raw_size) && FITS(ep_attr, max_order_war_size) &&
	       FITS(ep_attr, max_order_waw_size) &&
	       contexts_fit("ep_attr->tx_ctx_cnt", ep_attr->tx_ctx_cnt) &&
	       contexts_fit("ep_attr->rx_ctx_cnt", ep_attr->rx_ctx_cnt) &&
	       FITS(ep_attr, auth_key_size);
}

static bool name_fits(const char *name)
{
	return !name || !strcasecmp(name, KEEL_NAME);
}

/* An open domain works as it was opened, whatever a later answer would otherwise say. */
static bool open_domain_fits(const struct fi_info *hints)
{
	const struct fi_domain_attr *hint = hints->domain_attr;
	const struct fid_fabric *fabric = hints->fabric_attr ? hints->fabric_attr->fabric : NULL;
	uint64_t caps = (hints->caps ? hints->caps : KEEL_CAPS) | keel_hints_attribute_caps(hints);
	struct keel_domain *domain = keel_domain_of(hint->domain);
	int offered = keel_mr_bits(hint->mr_mode), needed;

	if (!keel_is_open(hint->domain, FI_CLASS_DOMAIN))
		return keel_hints_refuse("domain_attr->domain is not an open domain of keel's");
	if (fabric && fabric != &domain->fabric->fid)
		return keel_hints_refuse("domain_attr->domain is not of fabric_attr->fabric");
	if (hints->addr_format && hints->addr_format != FI_SOCKADDR &&
	    hints->addr_format != domain->address_format)
		return keel_hints_refuse("domain_attr->domain was opened with another addr_format");
	if (hint->threading && hint->threading != FI_THREAD_DOMAIN && !domain->has_threads)
		return keel_hints_refuse("domain_attr->domain was opened with FI_THREAD_DOMAIN");
	if (hint->data_progress == FI_PROGRESS_AUTO && !domain->engines->automatic_progress)
		return keel_hints_refuse("domain_attr->domain was opened with FI_PROGRESS_MANUAL");
	if (((hints->caps | keel_hints_attribute_caps(hints)) & FI_HMEM) &&
	    !domain->regions.has_gpus)
		return keel_hints_refuse("domain_attr->domain was opened without FI_HMEM");
	needed = keel_domain_mr_mode(domain);
	/* FI_MR_BASIC demands its bits, where other modes only offer them. */
	if ((caps & (FI_RMA | FI_ATOMIC)) &&
	    (hint->mr_mode == KEEL_MR_BASIC ? needed != offered : needed & ~offered))
		return keel_hints_refuse("domain_attr->domain was opened with another mr_mode");
	return true;
}

/* The caller's structure has only the fields that its version of the API knows. */
static bool additions_fit(uint32_t version, const struct fi_domain_attr *attr)
{
	const struct keel_domain_additions *added = keel_additions_of(attr);

	return (version < FI_VERSION(1, 20) ||
		size_fits("domain_attr->max_ep_auth_key", added->max_ep_auth_key, 0)) &&
	       (version < FI_VERSION(2, 0) ||
		size_fits("domain_attr->max_group_id", added->max_group_id, 0));
}

/* Regions are limited by memory alone, so any mr_cnt will do. */
static bool domain_fits(const struct fi_domain_attr *domain_attr)
{
	if (!name_fits(domain_attr->name))
		return keel_hints_refuse(
			"the only domain is named keel; FI_KEEL_DEVICE chooses adapters");
	return BITS_FIT(domain_attr, caps, KEEL_DOMAIN_CAPS, FI_TYPE_CAPS) &&
	       FITS(domain_attr, mr_key_size) && FITS(domain_attr, cq_data_size) &&
	       FITS(domain_attr, cq_cnt) && FITS(domain_attr, ep_cnt) &&
	       FITS(domain_attr, cntr_cnt) && FITS(domain_attr, tx_ctx_cnt) &&
	       FITS(domain_attr, rx_ctx_cnt) && FITS(domain_attr, max_err_data) &&
	       FITS(domain_attr, max_ep_tx_ctx) && FITS(domain_attr, max_ep_rx_ctx) &&
	       FITS(domain_attr, max_ep_stx_ctx) && FITS(domain_attr, max_ep_srx_ctx) &&
	       FITS(domain_attr, mr_iov_limit) && FITS(domain_attr, auth_key_size);
}

static bool fabric_fits(const struct fi_fabric_attr *fabric_attr)
{
	if (!name_fits(fabric_attr->name))
		return keel_hints_refuse("the only fabric is named keel");
	if (fabric_attr->fabric && !keel_is_open(fabric_attr->fabric, FI_CLASS_FABRIC))
		return keel_hints_refuse("fabric_attr->fabric is not an open fabric of keel's");
	return true;
}

uint64_t keel_hints_attribute_caps(const struct fi_info *hints)
{
	return (hints->tx_attr ? hints->tx_attr->caps : 0) |
	       (hints->rx_attr ? hints->rx_attr->caps : 0) |
	       (hints->domain_attr ? hints->domain_attr->caps : 0);
}

bool keel_hints_allow_connections(const struct fi_info *hints)
{
	const struct fi_ep_attr *ep_attr = hints->ep_attr;

	if (ep_attr && ((ep_attr->tx_ctx_cnt > 1 && ep_attr->tx_ctx_cnt != FI_SHARED_CONTEXT) ||
			(ep_attr->rx_ctx_cnt > 1 && ep_attr->rx_ctx_cnt != FI_SHARED_CONTEXT)))
		return keel_hints_refuse("an endpoint of FI_EP_MSG cannot be scalable");
	return bits_fit("caps with FI_EP_MSG", hints->caps | keel_hints_attribute_caps(hints),
			~KEEL_UNCONNECTED_CAPS, FI_TYPE_CAPS);
}

/* It comes last, so that the GPUs' driver is started only for hints that keel would answer. */
static bool device_memory_fits(const struct fi_info *hints)
{
	if (!((hints->caps | keel_hints_attribute_caps(hints)) & FI_HMEM))
		return true;
	if (!hints->domain_attr || !(hints->domain_attr->mr_mode & FI_MR_HMEM))
		return keel_hints_refuse("FI_HMEM needs FI_MR_HMEM in domain_attr->mr_mode");
	if (!keel_gpus()->count)
		KEEL_INFO("hints not supported: FI_HMEM needs a GPU: %s\n", keel_gpus()->fault);
	return keel_gpus()->count;
}

bool keel_hints_fit(uint32_t version, const struct fi_info *hints)
{
	const struct fi_domain_attr *domain_attr = hints->domain_attr;

	if (!keel_format_is_known(hints->addr_format))
		return keel_hints_refuse("addr_format must be FI_FORMAT_UNSPEC, FI_ADDR_STR or "
					 "that of an IP socket");
	if ((hints->caps & (FI_SOURCE | FI_SOURCE_ERR)) == FI_SOURCE_ERR)
		return keel_hints_refuse("FI_SOURCE_ERR needs FI_SOURCE");
	return bits_fit("caps", hints->caps, KEEL_CAPS, FI_TYPE_CAPS) &&
	       (!hints->ep_attr || ep_fits(hints->ep_attr)) &&
	       (!hints->tx_attr || tx_fits(hints->tx_attr)) &&
	       (!hints->rx_attr || rx_fits(hints->rx_attr)) &&
	       (!hints->fabric_attr || fabric_fits(hints->fabric_attr)) &&
	       (!domain_attr || (domain_fits(domain_attr) && additions_fit(version, domain_attr) &&
				 (!domain_attr->domain || open_domain_fits(hints)))) &&
	       device_memory_fits(hints);
}

/* Hints or FI_PROVIDER; libfabric's lists of names exclude if they start with ^. */
static bool names_keel(const char *providers)
{
	return providers && *providers != '^' && strcasestr(providers, KEEL_NAME);
}

/*
 * Open MPI asks for FI_REMOTE_COMM as well as FI_LOCAL_COMM even in a job on one node. Without a
 * port it gets both only where the user chose keel, so that no larger job picks keel by itself.
 */
static bool fits_without_port(const struct fi_info *hints)
{
	uint64_t caps = hints->caps | keel_hints_attribute_caps(hints);
	bool chosen = names_keel(getenv("FI_PROVIDER")) ||
		      (hints->fabric_attr && names_keel(hints->fabric_attr->prov_name));

	if (!(caps & FI_REMOTE_COMM) || ((caps & FI_LOCAL_COMM) && chosen))
		return true;
	return keel_hints_refuse(
		"FI_REMOTE_COMM needs an active adapter port, and this node has none");
}

/*
 * All traffic takes the one class that the site has set. That serves the labels that describe the
 * traffic, which benchmarks pass as a matter of course, but not those that ask for a priority.
 */
static bool class_fits(uint32_t tclass, size_t traffic_class)
{
	if (tclass == FI_TC_UNSPEC || tclass == FI_TC_BEST_EFFORT || tclass == FI_TC_LOW_LATENCY ||
	    tclass == FI_TC_BULK_DATA || tclass == fi_tc_dscp_set(traffic_class >> ECN_BITS))
		return true;
	return keel_hints_refuse("tclass cannot choose a priority or DSCP; FI_KEEL_SERVICE_LEVEL "
				 "and FI_KEEL_TRAFFIC_CLASS do");
}

bool keel_hints_fit_node(const struct fi_info *hints, bool has_port, size_t traffic_class)
{
	return (has_port || fits_without_port(hints)) &&
	       (!hints->tx_attr || class_fits(hints->tx_attr->tclass, traffic_class)) &&
	       (!hints->domain_attr || class_fits(hints->domain_attr->tclass, traffic_class));
}
