/* SPDX-License-Identifier: BSD-2-Clause */
/* What fi_getinfo offers, and what it refuses. */
#include <dlfcn.h>
#include <unistd.h>

#include <rdma/providers/fi_prov.h>

#include "harness.h"

static void check_offer(const struct fi_info *info)
{
	CHECK(!strcmp(info->fabric_attr->prov_name, "keel"));
	CHECK_EQUAL(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
	CHECK(!(info->domain_attr->mr_mode & FI_MR_LOCAL));
	CHECK_THAT(info->tx_attr->inject_size, >=, 4 * KIB);
	CHECK_THAT(info->tx_attr->iov_limit, >=, 4);
	CHECK_THAT(info->rx_attr->iov_limit, >=, 4);
	CHECK_THAT(info->ep_attr->max_msg_size, >, UINT32_MAX);
	CHECK_EQUAL(info->domain_attr->cq_data_size, 8);
	CHECK(info->ep_attr->mem_tag_format >> 63);
	CHECK(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS);
}

/* The MPICH family takes its capabilities from this answer, some members with version 0.0. */
static void check_without_hints(uint32_t version)
{
	const uint64_t caps = BASE_CAPS | FI_SEND | FI_RECV | FI_LOCAL_COMM;
	const enum fi_ep_type types[] = {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM};
	struct fi_info *offers, *info;

	step("no hints, version %#x", version);
	CHECK_OK(get_info(version, NULL, &offers));
	info = offers;
	for (size_t i = 0; i < COUNT_OF(types); i++, info = info->next) {
		CHECK(info);
		check_offer(info);
		CHECK_EQUAL(info->ep_attr->type, types[i]);
		CHECK_EQUAL(info->caps & caps,
			    types[i] == FI_EP_MSG ? caps & ~FI_DIRECTED_RECV : caps);
		/* It would keep their RMA off the adapter. */
		CHECK(!(info->caps & FI_RMA_EVENT));
	}
	step("no utility provider layers itself over keel");
	CHECK(!info);
	fi_freeinfo(offers);
}

static void check_like_open_mpi(void)
{
	struct fi_info *hints = hints_create(
		SETUP(.without_caps = FI_MSG, .av_type = FI_AV_MAP, .send_flags = FI_COMPLETION));
	struct fi_info *info;

	step("Open MPI's hints");
	hints->caps |= FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->domain_attr->cq_data_size = 4;
	CHECK_OK(get_info(FI_VERSION(1, 5), hints, &info));
	check_offer(info);
	/* Primary capabilities are given only on request. */
	CHECK_EQUAL(info->caps & (FI_MSG | FI_RMA | FI_ATOMIC | FI_TAGGED), FI_TAGGED);
	CHECK_EQUAL(info->domain_attr->mr_mode, 0);
	CHECK_EQUAL(info->domain_attr->threading, FI_THREAD_DOMAIN);
	CHECK_EQUAL(info->domain_attr->av_type, FI_AV_MAP);
	CHECK(info->tx_attr->op_flags & FI_COMPLETION);
	fi_freeinfo(hints);

	step("an answer used as hints");
	hints = info;
	CHECK_OK(get_info(FI_VERSION(1, 5), hints, &info));
	CHECK(!strcmp(info->domain_attr->name, hints->domain_attr->name));
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

CASE(hints, offered, .ranks = 1, .keel_only = true)
{
	check_without_hints(API_VERSION);
	check_without_hints(FI_VERSION(0, 0));
	check_like_open_mpi();
}

static struct fi_info *answer_to(struct fi_info *hints)
{
	struct fi_info *info;

	CHECK_OK(get_info(API_VERSION, hints, &info));
	fi_freeinfo(hints);
	return info;
}

#define CHECK_MET(field, wanted, answered)                    \
	do {                                                  \
		struct fi_info *info = hints_create(SETUP()); \
		step(#field " = " #wanted);                   \
		info->field = (wanted);                       \
		info = answer_to(info);                       \
		CHECK_EQUAL(info->field, answered);           \
		fi_freeinfo(info);                            \
	} while (0)

CASE(hints, met, .ranks = 1, .keel_only = true, .environment = {"FI_KEEL_TRAFFIC_CLASS=106"})
{
	/* FI_PROGRESS_CONTROL_UNIFIED, which older headers lack. */
	const enum fi_progress unified = FI_PROGRESS_MANUAL + 1;
	struct fi_info *counting = hints_create(SETUP(.without_caps = BASE_CAPS));

	CHECK_MET(domain_attr->mr_cnt, 1 << 20, 1 << 20);
	CHECK_MET(domain_attr->data_progress, unified, unified);
	CHECK_MET(domain_attr->data_progress, FI_PROGRESS_AUTO, FI_PROGRESS_AUTO);
	CHECK_MET(domain_attr->tclass, fi_tc_dscp_set(26), fi_tc_dscp_set(26));
	CHECK_MET(tx_attr->tclass, FI_TC_LOW_LATENCY, FI_TC_LOW_LATENCY);
	CHECK_MET(tx_attr->tclass, FI_TC_BULK_DATA, FI_TC_BULK_DATA);
	CHECK_MET(ep_attr->mem_tag_format, 0x30ff, 0xfffffffffffff0ff);
	CHECK_MET(ep_attr->mem_tag_format, 0xffff0000ffffffff, 0xffff0000ffffffff);

	step("a capability that only rx_attr names");
	counting->rx_attr->caps = FI_RMA | FI_REMOTE_WRITE | FI_RMA_EVENT;
	counting = answer_to(counting);
	CHECK(counting->caps & counting->rx_attr->caps & FI_RMA_EVENT);
	fi_freeinfo(counting);
}

/* fi_domain_attr as API 2.5 has it. */
struct later_domain_attr {
	unsigned char known[offsetof(struct fi_domain_attr, tclass) + sizeof(uint64_t)];
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t max_cntr_value, max_err_cntr_value;
};

/* Calls keel as a later libfabric would, since this one refuses versions above its own. */
static int ask_as(uint32_t version, struct later_domain_attr domain, uint64_t tag_format,
		  struct fi_info **info)
{
	void *library = dlopen("libkeel-fi.so", RTLD_NOW | RTLD_NOLOAD);
	struct fi_provider *(*entry)(void) = library ? dlsym(library, "fi_prov_ini") : NULL;
	struct fi_info hints = {.domain_attr = (struct fi_domain_attr *)&domain,
				.ep_attr = &(struct fi_ep_attr){.mem_tag_format = tag_format}};

	CHECK(entry);
	return entry()->getinfo(version, NULL, NULL, 0, &hints, info);
}

CASE(hints, of_later_versions, .ranks = 1, .keel_only = true)
{
	const struct later_domain_attr keys = {.max_ep_auth_key = 2}, groups = {.max_group_id = 1};
	const struct later_domain_attr counts = {.max_cntr_value = 9, .max_err_cntr_value = 9};
	const struct later_domain_attr *answer;
	const uint64_t tag_mpi = 1;
	struct fi_info *info;

	fi_freeinfo(answer_to(hints_create(SETUP())));
	CHECK_RETURNS(ask_as(FI_VERSION(1, 20), keys, 0, &info), -FI_ENODATA);
	CHECK_RETURNS(ask_as(FI_VERSION(2, 0), groups, 0, &info), -FI_ENODATA);
	CHECK_OK(ask_as(FI_VERSION(2, 5), counts, tag_mpi, &info));
	answer = (const struct later_domain_attr *)info->domain_attr;
	CHECK_EQUAL(answer->max_cntr_value & answer->max_err_cntr_value, UINT64_MAX);
	CHECK_EQUAL(info->ep_attr->mem_tag_format, tag_mpi);
	fi_freeinfo(info);

	step("what lies behind an older caller's structure");
	CHECK_OK(ask_as(FI_VERSION(1, 19), keys, 0, &info));
	fi_freeinfo(info);
}

/* 0 if keel turns the capabilities down, or else those of its answer that say whom it reaches. */
static uint64_t reach(uint64_t wanted, bool by_name)
{
	struct fi_info *hints = hints_create(SETUP(.caps = wanted)), *offers = NULL;
	uint64_t caps = 0;

	if (!by_name) {
		free(hints->fabric_attr->prov_name);
		hints->fabric_attr->prov_name = NULL;
	}
	if (!get_info(API_VERSION, hints, &offers)) {
		caps = offers->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM);
		CHECK_EQUAL(offers->domain_attr->caps, caps);
		fi_freeinfo(offers);
	}
	fi_freeinfo(hints);
	return caps;
}

CASE(hints, remote_comm, .ranks = 1, .keel_only = true)
{
	const uint64_t both = FI_LOCAL_COMM | FI_REMOTE_COMM;
	bool has_port = endpoint_open(SETUP())->info->nic;

	CHECK_EQUAL(reach(0, true), has_port ? both : FI_LOCAL_COMM);
	CHECK_EQUAL(reach(FI_REMOTE_COMM, true), has_port ? both : 0);
	step("as Open MPI asks, with FI_PROVIDER=keel");
	CHECK_EQUAL(reach(both, false), both);
	/* libfabric has read the variable already, so it still lists no other provider. */
	CHECK_OK(unsetenv("FI_PROVIDER"));
	step("where nobody has chosen keel");
	CHECK_EQUAL(reach(both, false), has_port ? both : 0);
	CHECK_EQUAL(reach(both, true), both);
}

static int look_up(const char *node, const char *service, uint64_t flags, struct fi_info **info)
{
	step("node %s, service %s", node ? node : "none", service ? service : "none");
	return fi_getinfo(API_VERSION, node, service, flags, NULL, info);
}

/* Without a service, an answer's addresses name a node and no endpoint. */
CASE(hints, node_names, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const char *names[] = {"localhost", "127.0.0.1", "::1"};
	struct fi_info *info;
	fi_addr_t index;

	CHECK(endpoint->info->src_addr && endpoint->info->src_addrlen);
	CHECK_EQUAL(fi_av_insert(endpoint->av, endpoint->info->src_addr, 1, &index, 0, NULL), 0);
	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
		CHECK_OK(look_up(names[i], NULL, FI_SOURCE, &info));
		CHECK(info->src_addr && !info->dest_addr);
		fi_freeinfo(info);
		CHECK_OK(look_up(names[i], NULL, 0, &info));
		CHECK_EQUAL(info->dest_addrlen, info->src_addrlen);
		CHECK_EQUAL(fi_av_insert(endpoint->av, info->dest_addr, 1, &index, 0, NULL), 0);
		fi_freeinfo(info);
	}
	CHECK_RETURNS(look_up("localhost", NULL, FI_NUMERICHOST, &info), -FI_ENODATA);
	CHECK_RETURNS(look_up("localhost", "65536", 0, &info), -FI_ENODATA);
	CHECK_RETURNS(look_up(NULL, "no such service", FI_SOURCE, &info), -FI_ENODATA);
	CHECK_OK(look_up("localhost", "9228", 0, &info));
	CHECK_EQUAL(fi_av_insert(endpoint->av, info->dest_addr, 1, &index, 0, NULL), 1);
	fi_freeinfo(info);
}

CASE(hints, addresses_that_the_node_replaces, .ranks = 1, .keel_only = true)
{
	struct fi_info *hints = hints_create(SETUP()), *info;

	hints->src_addr = allocate(hints->src_addrlen = 16);
	CHECK_RETURNS(fi_getinfo(API_VERSION, "localhost", NULL, 0, hints, &info), -FI_ENODATA);
	CHECK_OK(fi_getinfo(API_VERSION, "localhost", NULL, FI_SOURCE, hints, &info));
	fi_freeinfo(info);
	fi_freeinfo(hints);

	hints = hints_create(SETUP());
	hints->dest_addr = allocate(hints->dest_addrlen = 16);
	CHECK_RETURNS(fi_getinfo(API_VERSION, "localhost", NULL, FI_SOURCE, hints, &info),
		      -FI_ENODATA);
	CHECK_OK(fi_getinfo(API_VERSION, "localhost", NULL, 0, hints, &info));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* A line from keel, other than libfabric's own note that keel has read a parameter. */
static bool gave_reason(off_t since)
{
	char *text = output_read(STDERR_FILENO), *rest = text + since, *line;
	bool found = false;

	while (!found && (line = strsep(&rest, "\n")))
		found = strstr(line, "keel:") && !strstr(line, "fi_param_get");
	free(text);
	return found;
}

static void check_refused(struct fi_info *hints, const char *change)
{
	off_t since = lseek(STDERR_FILENO, 0, SEEK_END);
	struct fi_info *info = NULL;

	step("%s", change);
	CHECK_RETURNS(get_info(API_VERSION, hints, &info), -FI_ENODATA);
	CHECK(gave_reason(since));
	fi_freeinfo(hints);
}

#define CHECK_REFUSED(change)                                  \
	do {                                                   \
		struct fi_info *hints = hints_create(SETUP()); \
		hints->change;                                 \
		check_refused(hints, #change);                 \
	} while (0)

CASE(hints, refused, .ranks = 1, .keel_only = true, .environment = {"FI_LOG_LEVEL=info"})
{
	/* The hints are good until one thing is changed. */
	const struct fi_info *offer = endpoint_start(SETUP())->info;

	CHECK_REFUSED(ep_attr->type = FI_EP_MSG); /* with FI_DIRECTED_RECV */
	CHECK_REFUSED(ep_attr->type = FI_EP_SOCK_STREAM);
	CHECK_REFUSED(caps |= FI_HMEM);
	CHECK_REFUSED(caps |= FI_MULTICAST);
	CHECK_REFUSED(caps |= FI_COLLECTIVE);
	CHECK_REFUSED(caps |= FI_SOURCE_ERR);
	CHECK_REFUSED(addr_format = FI_SOCKADDR_IB);
	CHECK_REFUSED(ep_attr->tx_ctx_cnt = offer->domain_attr->max_ep_tx_ctx + 1);
	CHECK_REFUSED(ep_attr->rx_ctx_cnt = offer->domain_attr->max_ep_rx_ctx + 1);
	CHECK_REFUSED(tx_attr->inject_size = offer->tx_attr->inject_size + 1);
	CHECK_REFUSED(tx_attr->iov_limit = offer->tx_attr->iov_limit + 1);
	CHECK_REFUSED(rx_attr->iov_limit = offer->rx_attr->iov_limit + 1);
	CHECK_REFUSED(tx_attr->msg_order |= FI_ORDER_WAR);
	CHECK_REFUSED(tx_attr->msg_order |= FI_ORDER_SAR);
	CHECK_REFUSED(tx_attr->tclass = FI_TC_DEDICATED_ACCESS);
	CHECK_REFUSED(domain_attr->tclass = fi_tc_dscp_set(46));
	CHECK_REFUSED(domain_attr->tx_ctx_cnt = offer->domain_attr->tx_ctx_cnt + 1);
	CHECK_REFUSED(domain_attr->rx_ctx_cnt = offer->domain_attr->rx_ctx_cnt + 1);
	CHECK_REFUSED(domain_attr->max_err_data = offer->domain_attr->max_err_data + 1);
	CHECK_REFUSED(domain_attr->cq_data_size = 9);
	CHECK_REFUSED(domain_attr->name = strdup("no_such_domain"));
	CHECK_REFUSED(fabric_attr->name = strdup("no_such_fabric"));
}
