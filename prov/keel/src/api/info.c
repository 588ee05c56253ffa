/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo: builds the answer to hints that keel can meet. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "api/hints.h"
#include "api/limits.h"
#include "api/objects.h"
#include "base/log.h"

/* Set by libfabric's utility providers when they look for a provider to layer over. */
#define LAYERING_PROBE (UINT64_C(1) << 59)

/* Newer libraries copy larger structures than these headers know. Zero suits every new field. */
#define GROWTH_ROOM 256

/* FI_TAG_CCL. From API 2.0 on, a mem_tag_format up to this is the name of a format. */
#define LAST_TAG_FORMAT_NAME 2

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
static uint64_t choose_caps(const struct fi_info *hints)
{
	uint64_t caps = hints ? hints->caps : 0;

	/*
	 * The MPICH family asks for all of this. FI_RMA_EVENT would keep RMA off the adapter, and
	 * with FI_NAMED_RX_CTX it would open scalable endpoints of which it uses one context.
	 */
	if (!caps)
		caps = KEEL_CAPS & ~(KEEL_DOMAIN_CAPS | FI_RMA_EVENT | FI_NAMED_RX_CTX);
	if (!(caps & KEEL_PRIMARY_CAPS))
		caps |= KEEL_PRIMARY_CAPS;
	caps = keel_caps_with_modifiers(caps) | FI_LOCAL_COMM;
	return keel_caps_with_modifiers(caps | (hints ? keel_hints_attribute_caps(hints) : 0));
}

/* Any mask works, so the fields are as asked, with the first one widened to fill 64 bits. */
static uint64_t choose_tag_format(uint32_t version, uint64_t wanted)
{
	if (version >= FI_VERSION(2, 0) && wanted <= LAST_TAG_FORMAT_NAME)
		return wanted;
	return wanted | ~(UINT64_MAX >> __builtin_clzll(wanted));
}

static int choose_mr_mode(uint32_t version, int offered, uint64_t caps)
{
	if (offered == KEEL_MR_BASIC || offered == KEEL_MR_SCALABLE)
		return offered;
	if (version && version < FI_VERSION(1, 5))
		return KEEL_MR_SCALABLE;
	/* With FI_RMA_EVENT the target's software serves RMA, and that needs no mode bit. */
	if (caps & FI_RMA_EVENT)
		return 0;
	if ((caps & (FI_RMA | FI_ATOMIC)) &&
	    (offered & KEEL_ADAPTER_MR_MODE) == KEEL_ADAPTER_MR_MODE)
		return KEEL_ADAPTER_MR_MODE;
	/* Also without RMA: Open MPI 5 uses the domain of its messages for its one-sided calls. */
	return offered & FI_MR_ALLOCATED;
}

static bool has_regions_as_answered(const struct keel_domain *domain, const struct fi_info *info)
{
	return !(info->caps & (FI_RMA | FI_ATOMIC)) ||
	       keel_domain_mr_mode(domain) == keel_mr_bits(info->domain_attr->mr_mode);
}

static void follow_open_domain(struct fi_info *info)
{
	struct keel_domain *domain = keel_domain_of(info->domain_attr->domain);

	info->fabric_attr->fabric = &domain->fabric->fid;
	if (!has_regions_as_answered(domain, info))
		info->domain_attr->mr_mode = keel_domain_mr_mode(domain);
	if (!domain->has_threads)
		info->domain_attr->threading = FI_THREAD_DOMAIN;
}

static void follow_domain_hints(struct fi_info *info, uint32_t version,
				const struct fi_domain_attr *hint)
{
	struct fi_domain_attr *domain = info->domain_attr;

	domain->domain = hint->domain;
	domain->mr_mode = choose_mr_mode(version, hint->mr_mode, info->caps);
	domain->mr_cnt = MAX(domain->mr_cnt, hint->mr_cnt);
	domain->tclass = info->tx_attr->tclass = hint->tclass;
	if (hint->domain)
		follow_open_domain(info);
	if (hint->data_progress == KEEL_PROGRESS_UNIFIED || hint->data_progress == FI_PROGRESS_AUTO)
		domain->data_progress = hint->data_progress;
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

	if (hints->fabric_attr)
		info->fabric_attr->fabric = hints->fabric_attr->fabric;
	follow_domain_hints(info, version,
			    hints->domain_attr ? hints->domain_attr : &no_domain_hints);
	if (hints->ep_attr && hints->ep_attr->mem_tag_format)
		info->ep_attr->mem_tag_format =
			choose_tag_format(version, hints->ep_attr->mem_tag_format);
	if (hints->ep_attr && hints->ep_attr->tx_ctx_cnt)
		info->ep_attr->tx_ctx_cnt = hints->ep_attr->tx_ctx_cnt;
	if (hints->ep_attr && hints->ep_attr->rx_ctx_cnt)
		info->ep_attr->rx_ctx_cnt = hints->ep_attr->rx_ctx_cnt;
	if (hints->tx_attr) {
		info->tx_attr->op_flags = hints->tx_attr->op_flags;
		if (hints->tx_attr->tclass)
			info->tx_attr->tclass = hints->tx_attr->tclass;
		orders |= hints->tx_attr->msg_order;
	}
	if (hints->rx_attr) {
		info->rx_attr->op_flags = hints->rx_attr->op_flags;
		info->rx_attr->size = MAX(info->rx_attr->size, hints->rx_attr->size);
		orders |= hints->rx_attr->msg_order;
	}
	info->tx_attr->msg_order = info->rx_attr->msg_order = orders;
}

static bool is_fabric(struct fid *fid, const void *argument KEEL_UNUSED)
{
	return fid->fclass == FI_CLASS_FABRIC;
}

/* A reported domain is used in place of a new one, so it must work as the answer says. */
static bool is_domain_for(struct fid *fid, const void *argument)
{
	struct keel_domain *domain = keel_domain_of((struct fid_domain *)fid);
	const struct fi_info *info = argument;

	return fid->fclass == FI_CLASS_DOMAIN &&
	       &domain->fabric->fid == info->fabric_attr->fabric &&
	       has_regions_as_answered(domain, info) &&
	       (info->domain_attr->data_progress != FI_PROGRESS_AUTO ||
		domain->engines->automatic_progress) &&
	       (info->domain_attr->threading == FI_THREAD_DOMAIN || domain->has_threads);
}

/*
 * Open objects are reported only to a caller that names them. Open MPI 5 does not, and would take
 * over and then close those of any other library in the process.
 */
static bool names_objects(const struct fi_info *hints)
{
	return (hints->fabric_attr && hints->fabric_attr->name) ||
	       (hints->domain_attr && hints->domain_attr->name);
}

static void report_open_objects(struct fi_info *info)
{
	/* Under a hook the application holds the hook's objects, which keel does not know. */
	if (getenv("FI_HOOK"))
		return;
	if (!info->fabric_attr->fabric)
		info->fabric_attr->fabric = (struct fid_fabric *)keel_opened_find(is_fabric, NULL);
	if (!info->domain_attr->domain)
		info->domain_attr->domain =
			(struct fid_domain *)keel_opened_find(is_domain_for, info);
}

static void *copy_with_room(const void *source, size_t size)
{
	void *copy = calloc(1, size + GROWTH_ROOM);

	return copy ? memcpy(copy, source, size) : NULL;
}

static struct fi_info *create_info(const struct fi_info *hints, const void *destination)
{
	static const struct fi_fabric_attr offered_fabric;
	struct fi_info *info = calloc(1, sizeof(*info) + GROWTH_ROOM);

	if (!info)
		return NULL;
	info->tx_attr = copy_with_room(&keel_offered_tx_attr, sizeof(keel_offered_tx_attr));
	info->rx_attr = copy_with_room(&keel_offered_rx_attr, sizeof(keel_offered_rx_attr));
	info->ep_attr = copy_with_room(&keel_offered_ep_attr, sizeof(keel_offered_ep_attr));
	info->domain_attr =
		copy_with_room(&keel_offered_domain_attr, sizeof(keel_offered_domain_attr));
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
	info->caps = choose_caps(hints);
	info->tx_attr->caps = info->caps & KEEL_SEND_CAPS;
	info->rx_attr->caps = info->caps & KEEL_RECEIVE_CAPS;
	keel_additions_of(info->domain_attr)->max_cntr_value = UINT64_MAX;
	keel_additions_of(info->domain_attr)->max_err_cntr_value = UINT64_MAX;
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
	*result = copy_with_room(&address, sizeof(address));
	*length = sizeof(address);
	return *result ? 0 : -FI_ENOMEM;
}

/* Describes the best port, if there is one. */
static int describe_node(struct fi_info *info, const struct fi_info *hints)
{
	struct keel_params params;
	struct keel_hca hca;
	int result = 0;

	if (keel_params_read(&params) || keel_hca_look(&hca, &params))
		return -FI_ENODATA;
	if (!hca.port_count && !params.shared_memory) {
		keel_report("FI_KEEL_SHM=0 needs an active adapter port, and this node has none");
		result = -FI_ENODATA;
	} else if (info->domain_attr->data_progress == FI_PROGRESS_AUTO &&
		   !params.background_progress) {
		keel_hints_refuse("FI_PROGRESS_AUTO needs FI_KEEL_BACKGROUND_PROGRESS=1");
		result = -FI_ENODATA;
	} else if (hints && !keel_hints_fit_node(hints, hca.port_count,
						 hca.port_count || params.traffic_class == KEEL_AUTO
							 ? hca.ports[0].traffic_class
							 : params.traffic_class)) {
		result = -FI_ENODATA;
	} else if (hca.port_count) {
		info->caps |= FI_REMOTE_COMM;
		info->nic = keel_nic_create(&hca.ports[0]);
		result = info->nic ? 0 : -FI_ENOMEM;
	}
	info->domain_attr->caps = info->caps & KEEL_DOMAIN_CAPS;
	keel_hca_close(&hca);
	return result;
}

int keel_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info)
{
	KEEL_UNCANCELLABLE;
	bool to_node = node && !(flags & FI_SOURCE);
	int result;

	if (flags & LAYERING_PROBE)
		return -FI_ENODATA;
	if (service || (node && !is_this_node(node))) {
		keel_hints_refuse(
			"there is no look-up of services or other nodes; exchange addresses out of "
			"band");
		return -FI_ENODATA;
	}
	if (hints && !keel_hints_fit(version, node, flags, hints))
		return -FI_ENODATA;
	*info = create_info(hints, hints && !to_node ? hints->dest_addr : NULL);
	if (!*info)
		return -FI_ENOMEM;
	if (hints)
		follow_hints(*info, version, hints);
	if (hints && names_objects(hints))
		report_open_objects(*info);
	result = name_node(&(*info)->src_addr, &(*info)->src_addrlen);
	if (!result && to_node)
		result = name_node(&(*info)->dest_addr, &(*info)->dest_addrlen);
	if (!result)
		result = describe_node(*info, hints);
	if (result) {
		fi_freeinfo(*info);
		*info = NULL;
	}
	return result;
}
