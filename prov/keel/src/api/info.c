/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo: what keel offers, held against the application's hints. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "api/limits.h"
#include "api/objects.h"
#include "base/log.h"

/* Set by libfabric's utility providers when they look for a provider to layer over. */
#define LAYERING_PROBE (UINT64_C(1) << 59)

/* Newer libraries copy larger structures than these headers know. Zero suits every new field. */
#define GROWTH_ROOM 256

#define PROTOCOL (FI_PROV_SPECIFIC | 0x6b65)
#define MANY 65536

static const struct fi_tx_attr offered_tx = {
	.msg_order = KEEL_ORDERS,
	.inject_size = KEEL_INJECT_SIZE,
	.size = KEEL_SEND_QUEUE_SIZE,
	.iov_limit = KEEL_IOV_LIMIT,
	.rma_iov_limit = KEEL_IOV_LIMIT,
};

static const struct fi_rx_attr offered_rx = {
	.msg_order = KEEL_ORDERS,
	.size = KEEL_SEND_QUEUE_SIZE,
	.iov_limit = KEEL_IOV_LIMIT,
};

static const struct fi_ep_attr offered_ep = {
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

static const struct fi_domain_attr offered_domain = {
	.threading = FI_THREAD_SAFE,
	.control_progress = FI_PROGRESS_AUTO,
	.data_progress = FI_PROGRESS_MANUAL,
	.resource_mgmt = FI_RM_ENABLED,
	.av_type = FI_AV_TABLE,
	.mr_mode = KEEL_ADAPTER_MR_MODE,
	.mr_key_size = sizeof(uint64_t),
	.cq_data_size = sizeof(uint64_t),
	.cq_cnt = MANY,
	.ep_cnt = MANY,
	.tx_ctx_cnt = MANY,
	.rx_ctx_cnt = MANY,
	.max_ep_tx_ctx = 1,
	.max_ep_rx_ctx = 1,
	.cntr_cnt = MANY,
	.mr_iov_limit = 1,
	.caps = KEEL_DOMAIN_CAPS,
	.max_err_data = KEEL_MESSAGE_SIZE,
	.mr_cnt = MANY,
};

static bool refuse(const char *reason)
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

#define FITS(hint, offer, field) size_fits(#hint "->" #field, (hint)->field, (offer).field)

static bool tx_fits(const struct fi_tx_attr *tx_attr)
{
	return bits_fit("tx_attr->caps", tx_attr->caps, KEEL_CAPS, FI_TYPE_CAPS) &&
	       bits_fit("tx_attr->op_flags", tx_attr->op_flags, KEEL_SEND_OP_FLAGS,
			FI_TYPE_OP_FLAGS) &&
	       bits_fit("tx_attr->msg_order", tx_attr->msg_order, KEEL_ORDERS | KEEL_PACKET_ORDERS,
			FI_TYPE_MSG_ORDER) &&
	       bits_fit("tx_attr->comp_order", tx_attr->comp_order, 0, FI_TYPE_MSG_ORDER) &&
	       FITS(tx_attr, offered_tx, inject_size) && FITS(tx_attr, offered_tx, size) &&
	       FITS(tx_attr, offered_tx, iov_limit) && FITS(tx_attr, offered_tx, rma_iov_limit);
}

/* Receives are limited by memory alone, so any size will do. */
static bool rx_fits(const struct fi_rx_attr *rx_attr)
{
	return bits_fit("rx_attr->caps", rx_attr->caps, KEEL_CAPS, FI_TYPE_CAPS) &&
	       bits_fit("rx_attr->op_flags", rx_attr->op_flags, KEEL_RECEIVE_OP_FLAGS,
			FI_TYPE_OP_FLAGS) &&
	       bits_fit("rx_attr->msg_order", rx_attr->msg_order, KEEL_ORDERS | KEEL_PACKET_ORDERS,
			FI_TYPE_MSG_ORDER) &&
	       bits_fit("rx_attr->comp_order", rx_attr->comp_order, 0, FI_TYPE_MSG_ORDER) &&
	       FITS(rx_attr, offered_rx, iov_limit);
}

static bool ep_fits(const struct fi_ep_attr *ep_attr)
{
	if (ep_attr->type != FI_EP_UNSPEC && ep_attr->type != FI_EP_RDM)
		return refuse("ep_attr->type must be FI_EP_RDM");
	if (ep_attr->protocol && ep_attr->protocol != PROTOCOL)
		return refuse("ep_attr->protocol is another provider's");
	return FITS(ep_attr, offered_ep, protocol_version) &&
	       FITS(ep_attr, offered_ep, max_msg_size) &&
	       FITS(ep_attr, offered_ep, max_order_raw_size) &&
	       FITS(ep_attr, offered_ep, max_order_war_size) &&
	       FITS(ep_attr, offered_ep, max_order_waw_size) &&
	       FITS(ep_attr, offered_ep, tx_ctx_cnt) && FITS(ep_attr, offered_ep, rx_ctx_cnt) &&
	       FITS(ep_attr, offered_ep, auth_key_size);
}

static bool name_fits(const char *name)
{
	return !name || !strcasecmp(name, KEEL_NAME);
}

/* Regions work as their domain was opened, whatever a later answer would otherwise say. */
static int mr_mode_of(struct fid_domain *fid)
{
	const struct keel_domain *domain = keel_domain_of(fid);

	if (domain->links.features & KEEL_RC_RKEYS)
		return KEEL_ADAPTER_MR_MODE;
	return (domain->virtual_addresses ? FI_MR_VIRT_ADDR : 0) |
	       (domain->provider_keys ? FI_MR_PROV_KEY : 0);
}

static bool open_domain_fits(const struct fi_domain_attr *hint, uint64_t caps)
{
	int offered = hint->mr_mode == KEEL_MR_BASIC ? KEEL_ADAPTER_MR_MODE : hint->mr_mode;

	if (hint->domain->mr != &keel_mr_ops)
		return refuse("domain_attr->domain is another provider's");
	if ((caps & (FI_RMA | FI_ATOMIC)) && (mr_mode_of(hint->domain) & ~offered))
		return refuse(
			"domain_attr->domain was opened with mr_mode bits that are not offered");
	return true;
}

static bool domain_fits(const struct fi_domain_attr *domain_attr)
{
	if (!name_fits(domain_attr->name))
		return refuse("the only domain is named keel; FI_KEEL_DEVICE chooses adapters");
	if (domain_attr->data_progress == FI_PROGRESS_AUTO)
		return refuse("domain_attr->data_progress must be FI_PROGRESS_MANUAL");
	return bits_fit("domain_attr->caps", domain_attr->caps, KEEL_DOMAIN_CAPS, FI_TYPE_CAPS) &&
	       FITS(domain_attr, offered_domain, mr_key_size) &&
	       FITS(domain_attr, offered_domain, cq_data_size) &&
	       FITS(domain_attr, offered_domain, cq_cnt) &&
	       FITS(domain_attr, offered_domain, ep_cnt) &&
	       FITS(domain_attr, offered_domain, cntr_cnt) &&
	       FITS(domain_attr, offered_domain, max_ep_tx_ctx) &&
	       FITS(domain_attr, offered_domain, max_ep_rx_ctx) &&
	       FITS(domain_attr, offered_domain, max_ep_stx_ctx) &&
	       FITS(domain_attr, offered_domain, max_ep_srx_ctx) &&
	       FITS(domain_attr, offered_domain, mr_iov_limit) &&
	       FITS(domain_attr, offered_domain, auth_key_size);
}

static bool address_fits(const void *address, size_t length)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];
	const char *fault;

	if (!address)
		return true;
	fault = length == sizeof(struct keel_address) ? keel_address_check(address, text)
						      : "its length is not that of a keel address";
	if (fault)
		KEEL_INFO("hints not supported: an address is not usable: %s\n", fault);
	return !fault;
}

static bool hints_fit(const struct fi_info *hints)
{
	if (hints->addr_format != FI_FORMAT_UNSPEC)
		return refuse("addr_format must be FI_FORMAT_UNSPEC: addresses are keel's own");
	if (hints->fabric_attr && !name_fits(hints->fabric_attr->name))
		return refuse("the only fabric is named keel");
	if (hints->domain_attr && hints->domain_attr->domain &&
	    !open_domain_fits(hints->domain_attr, hints->caps ? hints->caps : KEEL_CAPS))
		return false;
	return bits_fit("caps", hints->caps, KEEL_CAPS, FI_TYPE_CAPS) &&
	       address_fits(hints->src_addr, hints->src_addrlen) &&
	       address_fits(hints->dest_addr, hints->dest_addrlen) &&
	       (!hints->ep_attr || ep_fits(hints->ep_attr)) &&
	       (!hints->tx_attr || tx_fits(hints->tx_attr)) &&
	       (!hints->rx_attr || rx_fits(hints->rx_attr)) &&
	       (!hints->domain_attr || domain_fits(hints->domain_attr));
}

/* No name server is asked: an endpoint on another node cannot be found by name anyway. */
static bool is_this_node(const char *node)
{
	char name[HOST_NAME_MAX + 1];
	struct in6_addr ipv6;
	struct in_addr ipv4;

	if (inet_pton(AF_INET, node, &ipv4) == 1)
		return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	if (inet_pton(AF_INET6, node, &ipv6) == 1)
		return IN6_IS_ADDR_LOOPBACK(&ipv6);
	return !strcasecmp(node, "localhost") ||
	       (!gethostname(name, sizeof(name)) && !strcasecmp(node, name));
}

/* Primary capabilities, and those that cost something, only on request. */
static uint64_t choose_caps(uint64_t wanted)
{
	static const uint64_t for_messages = FI_SEND | FI_RECV;
	static const uint64_t for_memory = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	uint64_t caps = wanted | KEEL_DOMAIN_CAPS;

	/* The MPICH family asks for all of this, and FI_RMA_EVENT would keep RMA off the adapter.
	 */
	if (!wanted)
		return KEEL_CAPS & ~FI_RMA_EVENT;
	if (!(caps & KEEL_PRIMARY_CAPS))
		caps |= KEEL_PRIMARY_CAPS;
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & for_messages))
		caps |= for_messages;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & for_memory))
		caps |= for_memory;
	return caps;
}

static int choose_mr_mode(uint32_t version, int offered, uint64_t caps)
{
	if (offered == KEEL_MR_BASIC || offered == KEEL_MR_SCALABLE)
		return offered;
	if (version && version < FI_VERSION(1, 5))
		return KEEL_MR_SCALABLE;
	/* With FI_RMA_EVENT the target's software serves RMA, and that needs no mode bit. */
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & FI_RMA_EVENT) &&
	    (offered & KEEL_ADAPTER_MR_MODE) == KEEL_ADAPTER_MR_MODE)
		return KEEL_ADAPTER_MR_MODE;
	return 0;
}

static void follow_domain_hints(struct fi_info *info, uint32_t version,
				const struct fi_domain_attr *hint)
{
	struct fi_domain_attr *domain = info->domain_attr;

	domain->domain = hint->domain;
	domain->mr_mode = choose_mr_mode(version, hint->mr_mode, info->caps);
	if (hint->domain && (info->caps & (FI_RMA | FI_ATOMIC)))
		domain->mr_mode = mr_mode_of(hint->domain);
	if (hint->threading)
		domain->threading = hint->threading;
	if (hint->control_progress)
		domain->control_progress = hint->control_progress;
	if (hint->av_type)
		domain->av_type = hint->av_type;
}

static void follow_hints(struct fi_info *info, uint32_t version, const struct fi_info *hints)
{
	static const struct fi_domain_attr no_domain_hints;
	uint64_t orders = KEEL_ORDERS;

	follow_domain_hints(info, version,
			    hints->domain_attr ? hints->domain_attr : &no_domain_hints);
	if (hints->fabric_attr)
		info->fabric_attr->fabric = hints->fabric_attr->fabric;
	if (hints->tx_attr) {
		info->tx_attr->op_flags = hints->tx_attr->op_flags;
		orders |= hints->tx_attr->msg_order;
	}
	if (hints->rx_attr) {
		info->rx_attr->op_flags = hints->rx_attr->op_flags;
		info->rx_attr->size = MAX(info->rx_attr->size, hints->rx_attr->size);
		orders |= hints->rx_attr->msg_order;
	}
	info->tx_attr->msg_order = info->rx_attr->msg_order = orders;
}

static void *copy_with_room(const void *source, size_t size)
{
	void *copy = calloc(1, size + GROWTH_ROOM);

	return copy ? memcpy(copy, source, size) : NULL;
}

static struct fi_info *create_info(const struct fi_info *hints)
{
	static const struct fi_fabric_attr offered_fabric;
	struct fi_info *info = calloc(1, sizeof(*info) + GROWTH_ROOM);
	const void *destination = hints ? hints->dest_addr : NULL;

	if (!info)
		return NULL;
	info->tx_attr = copy_with_room(&offered_tx, sizeof(offered_tx));
	info->rx_attr = copy_with_room(&offered_rx, sizeof(offered_rx));
	info->ep_attr = copy_with_room(&offered_ep, sizeof(offered_ep));
	info->domain_attr = copy_with_room(&offered_domain, sizeof(offered_domain));
	info->fabric_attr = copy_with_room(&offered_fabric, sizeof(offered_fabric));
	if (destination) {
		info->dest_addrlen = sizeof(struct keel_address);
		info->dest_addr = copy_with_room(destination, info->dest_addrlen);
	}
	if (!info->tx_attr || !info->rx_attr || !info->ep_attr || !info->domain_attr ||
	    !info->fabric_attr || (destination && !info->dest_addr) ||
	    !(info->domain_attr->name = strdup(KEEL_NAME)) ||
	    !(info->fabric_attr->name = strdup(KEEL_NAME))) {
		fi_freeinfo(info);
		return NULL; /* NOLINT(clang-analyzer-unix.Malloc): fi_freeinfo() frees. */
	}
	info->caps = choose_caps(hints ? hints->caps : 0);
	info->tx_attr->caps = info->caps & KEEL_SEND_CAPS;
	info->rx_attr->caps = info->caps & KEEL_RECEIVE_CAPS;
	return info;
}

/* An address with no endpoint in it names only the node, like a socket address with port 0. */
static int name_node(void **result, size_t *length)
{
	struct keel_address address;

	if (keel_address_init(&address))
		return -FI_ENODATA;
	address.id = 0;
	keel_address_seal(&address);
	free(*result);
	*result = copy_with_room(&address, sizeof(address));
	*length = sizeof(address);
	return *result ? 0 : -FI_ENOMEM;
}

/* Describes the best port, if there is one. */
static int describe_node(struct fi_info *info)
{
	struct keel_params params;
	struct keel_hca hca;
	int result = 0;

	if (keel_params_read(&params) || keel_hca_open(&hca, &params))
		return -FI_ENODATA;
	if (hca.port_count) {
		info->nic = keel_nic_create(&hca.ports[0]);
		result = info->nic ? 0 : -FI_ENOMEM;
	} else if (!params.shm) {
		keel_report("FI_KEEL_SHM=0 needs an active adapter port, and this node has none");
		result = -FI_ENODATA;
	}
	keel_hca_close(&hca);
	return result;
}

int keel_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info)
{
	KEEL_UNCANCELLABLE;
	int result;

	if (flags & LAYERING_PROBE)
		return -FI_ENODATA;
	if (service || (node && !is_this_node(node))) {
		refuse("there is no look-up of services or other nodes; exchange addresses out of "
		       "band");
		return -FI_ENODATA;
	}
	if (hints && !hints_fit(hints))
		return -FI_ENODATA;
	*info = create_info(hints);
	if (!*info)
		return -FI_ENOMEM;
	if (hints)
		follow_hints(*info, version, hints);
	result = name_node(&(*info)->src_addr, &(*info)->src_addrlen);
	if (!result && node && !(flags & FI_SOURCE))
		result = name_node(&(*info)->dest_addr, &(*info)->dest_addrlen);
	if (!result)
		result = describe_node(*info);
	if (result) {
		fi_freeinfo(*info);
		*info = NULL;
	}
	return result;
}
