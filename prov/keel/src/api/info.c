/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo: builds the answer to hints that keel can meet. */
#include <netdb.h>
#include <stdlib.h>

#include "api/format.h"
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

/* The two ends that the call asks for. Each has version 0 if it is left open. */
struct ends {
	uint32_t format;
	struct keel_address source, destination;
};

/* Primary capabilities, and those that cost something, only on request. */
static uint64_t choose_caps(const struct fi_info *hints)
{
	uint64_t caps = hints ? hints->caps : 0;

	/*
	 * The MPICH family asks for all of this. FI_RMA_EVENT would keep RMA off the adapter, and
	 * with FI_NAMED_RX_CTX it would open scalable endpoints of which it uses one context.
	 */
	if (!caps)
		caps = KEEL_CAPS & ~(KEEL_DOMAIN_CAPS | FI_RMA_EVENT | FI_NAMED_RX_CTX |
				     FI_TRIGGER | FI_SOURCE_ERR | FI_HMEM);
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
	/*
	 * A program of that time that names neither takes both, and Charm++ works only with this.
	 */
	if (version && version < FI_VERSION(1, 5))
		return KEEL_MR_BASIC;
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
	if (info->caps & FI_HMEM)
		domain->mr_mode |= FI_MR_HMEM;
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

	info->handle = hints->handle;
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
	       (domain->regions.has_gpus || !(info->caps & FI_HMEM)) &&
	       domain->address_format == info->addr_format &&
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

static struct fi_info *create_info(const struct fi_info *hints)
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
	if (!info->tx_attr || !info->rx_attr || !info->ep_attr || !info->domain_attr ||
	    !info->fabric_attr || !(info->domain_attr->name = strdup(KEEL_NAME)) ||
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

static bool take_end(const char *which, uint32_t format, const void *bytes, size_t length,
		     struct keel_address *end)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];
	const char *fault = bytes ? keel_format_read(format, bytes, length, end, text) : NULL;

	if (fault)
		KEEL_INFO("hints not supported: %s is not usable: %s\n", which, fault);
	return !fault;
}

static int family_of(const struct keel_address *end)
{
	return keel_address_is_name(end) ? keel_name_ip(end).any.sa_family : AF_UNSPEC;
}

static bool look_up_end(const char *node, const char *service, uint64_t flags, struct ends *ends)
{
	bool is_source = flags & FI_SOURCE;
	int family = keel_format_family(ends->format);
	const char *fault;
	union keel_ip ip;

	fault = keel_ip_resolve(
		node, service,
		family ? family : family_of(is_source ? &ends->destination : &ends->source),
		(is_source ? AI_PASSIVE : 0) | (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0), &ip);
	if (fault) {
		KEEL_INFO("cannot look up the node and the service: %s\n", fault);
		return false;
	}
	*(is_source ? &ends->source : &ends->destination) = keel_name_make(&ip, 0);
	return true;
}

/* The node and the service take the place of one of the hints' addresses. */
static bool find_ends(const char *node, const char *service, uint64_t flags,
		      const struct fi_info *hints, struct ends *ends)
{
	bool looks_up = node || service;

	*ends = (struct ends){.format = hints ? hints->addr_format : FI_FORMAT_UNSPEC};
	if (hints && hints->domain_attr && hints->domain_attr->domain)
		ends->format = keel_domain_of(hints->domain_attr->domain)->address_format;
	if (hints && !(flags & FI_SOURCE) &&
	    !take_end("src_addr", ends->format, hints->src_addr, hints->src_addrlen, &ends->source))
		return false;
	if (hints && (!looks_up || (flags & FI_SOURCE)) &&
	    !take_end("dest_addr", ends->format, hints->dest_addr, hints->dest_addrlen,
		      &ends->destination))
		return false;
	return !looks_up || look_up_end(node, service, flags, ends);
}

/* A source that was left open names only the node. In keel's own format it has no IP address. */
static bool choose_source(struct ends *ends)
{
	union keel_ip ip = {.v6.sin6_family = ends->format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET};

	if (ends->format == FI_FORMAT_UNSPEC) {
		if (keel_address_init(&ends->source))
			return false;
		ends->source.id = 0;
		keel_address_seal(&ends->source);
		return true;
	}
	if (ends->destination.version) {
		ip = keel_name_ip(&ends->destination);
		ip = keel_ip_source_for(&ip);
	}
	ends->source = keel_name_make(&ip, 0);
	return true;
}

static int describe_ends(struct fi_info *info, struct ends *ends)
{
	if (!keel_address_is_name(&ends->source) && !choose_source(ends))
		return -FI_ENODATA;
	if (ends->format == FI_SOCKADDR)
		ends->format =
			family_of(&ends->source) == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
	info->addr_format = ends->format;
	return keel_format_replace(ends->format, &ends->source, &info->src_addr,
				   &info->src_addrlen) &&
			       (!ends->destination.version ||
				keel_format_replace(ends->format, &ends->destination,
						    &info->dest_addr, &info->dest_addrlen))
		       ? 0
		       : -FI_ENOMEM;
}

/* Describes the best port, if there is one. */
static int describe_node(struct fi_info *info, const struct fi_info *hints)
{
	struct keel_params params;
	struct keel_hca hca;
	int result;

	if (keel_params_read(&params))
		return -FI_ENODATA;
	keel_prefer_adapters_for(info);
	result = keel_hca_look(&hca, &params);
	keel_prefer_adapters_for(NULL);
	if (result)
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

static void set_type(struct fi_info *info, enum fi_ep_type type)
{
	info->ep_attr->type = type;
	if (type != FI_EP_MSG)
		return;
	info->caps &= ~KEEL_UNCONNECTED_CAPS;
	info->tx_attr->caps &= info->caps;
	info->rx_attr->caps &= info->caps;
	info->domain_attr->max_ep_tx_ctx = info->domain_attr->max_ep_rx_ctx = 1;
}

/* FI_EP_RDM is the first answer to hints that leave the type open. */
static int add_other_types(struct fi_info *first, const struct fi_info *hints)
{
	static const enum fi_ep_type types[] = {FI_EP_DGRAM, FI_EP_MSG};

	for (size_t i = 0; i < count_of(types); i++) {
		struct fi_info *copy;

		if (types[i] == FI_EP_MSG && hints && !keel_hints_allow_connections(hints))
			continue;
		copy = fi_dupinfo(first);
		if (!copy)
			return -FI_ENOMEM;
		set_type(copy, types[i]);
		copy->next = first->next;
		first->next = copy;
	}
	return 0;
}

int keel_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info)
{
	KEEL_UNCANCELLABLE;
	enum fi_ep_type type = hints && hints->ep_attr ? hints->ep_attr->type : FI_EP_UNSPEC;
	struct ends ends;
	int result;

	if ((flags & LAYERING_PROBE) || (hints && !keel_hints_fit(version, hints)) ||
	    (type == FI_EP_MSG && !keel_hints_allow_connections(hints)) ||
	    !find_ends(node, service, flags, hints, &ends))
		return -FI_ENODATA;
	*info = create_info(hints);
	if (!*info)
		return -FI_ENOMEM;
	if (hints)
		follow_hints(*info, version, hints);
	result = describe_ends(*info, &ends);
	if (hints && names_objects(hints))
		report_open_objects(*info);
	if (!result)
		result = describe_node(*info, hints);
	if (!result && type == FI_EP_UNSPEC)
		result = add_other_types(*info, hints);
	else if (!result)
		set_type(*info, type);
	if (result) {
		fi_freeinfo(*info);
		*info = NULL;
	}
	return result;
}
