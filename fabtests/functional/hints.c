/* SPDX-License-Identifier: BSD-2-Clause */
/* What fi_getinfo offers, and what it refuses. */
#include <unistd.h>

#include "harness.h"

static void check_offer(const struct fi_info *info)
{
	CHECK(!strcmp(info->fabric_attr->prov_name, "keel"));
	CHECK_EQUAL(info->ep_attr->type, FI_EP_RDM);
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
	struct fi_info *offers;

	step("no hints, version %#x", version);
	CHECK_OK(get_info(version, NULL, &offers));
	for (const struct fi_info *info = offers; info; info = info->next) {
		check_offer(info);
		CHECK_EQUAL(info->caps & caps, caps);
		/* It would keep their RMA off the adapter. */
		CHECK(!(info->caps & FI_RMA_EVENT));
	}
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

/* Open MPI 5 asks for RMA on the domain that it opened for tagged messages. */
CASE(hints, for_an_open_domain, .ranks = 1, .keel_only = true)
{
	struct fi_info *hints = hints_create(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE)), *info;

	hints->domain_attr->domain = endpoint_start(SETUP())->domain;
	CHECK_OK(get_info(API_VERSION, hints, &info));
	CHECK(info->domain_attr->domain == hints->domain_attr->domain);
	CHECK_EQUAL(info->domain_attr->mr_mode, OFFSET_MODE);
	fi_freeinfo(info);

	hints->domain_attr->domain =
		endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE))->domain;
	hints->domain_attr->mr_mode = OFFSET_MODE;
	CHECK_RETURNS(get_info(API_VERSION, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

static int look_up(const char *node, const char *service, uint64_t flags, struct fi_info **info)
{
	step("node %s, service %s", node ? node : "none", service ? service : "none");
	return fi_getinfo(API_VERSION, node, service, flags, NULL, info);
}

/* An answer's addresses name this node, and no endpoint. */
CASE(hints, node_names, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	char host[256];
	const char *names[] = {"localhost", "127.0.0.1", "::1", host};
	struct fi_info *info;
	fi_addr_t index;

	CHECK_OK(gethostname(host, sizeof(host)));
	CHECK(endpoint->info->src_addr && endpoint->info->src_addrlen);
	CHECK_EQUAL(fi_av_insert(endpoint->av, endpoint->info->src_addr, 1, &index, 0, NULL), 0);
	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
		CHECK_OK(look_up(names[i], NULL, FI_SOURCE, &info));
		CHECK(info->src_addr && !info->dest_addr);
		fi_freeinfo(info);
		CHECK_OK(look_up(names[i], NULL, 0, &info));
		CHECK_EQUAL(info->dest_addrlen, info->src_addrlen);
		CHECK(!memcmp(info->dest_addr, info->src_addr, info->src_addrlen));
		fi_freeinfo(info);
	}
	CHECK_RETURNS(look_up("another-node.invalid", NULL, 0, &info), -FI_ENODATA);
	CHECK_RETURNS(look_up("localhost", "9228", 0, &info), -FI_ENODATA);
	CHECK_RETURNS(look_up(NULL, "9228", FI_SOURCE, &info), -FI_ENODATA);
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

	CHECK_REFUSED(ep_attr->type = FI_EP_MSG);
	CHECK_REFUSED(ep_attr->type = FI_EP_DGRAM);
	CHECK_REFUSED(caps |= FI_HMEM);
	CHECK_REFUSED(caps |= FI_MULTICAST);
	CHECK_REFUSED(caps |= FI_COLLECTIVE);
	CHECK_REFUSED(caps |= FI_TRIGGER);
	CHECK_REFUSED(addr_format = FI_SOCKADDR_IN);
	CHECK_REFUSED(ep_attr->tx_ctx_cnt = 2);
	CHECK_REFUSED(ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT);
	CHECK_REFUSED(tx_attr->inject_size = offer->tx_attr->inject_size + 1);
	CHECK_REFUSED(tx_attr->iov_limit = offer->tx_attr->iov_limit + 1);
	CHECK_REFUSED(rx_attr->iov_limit = offer->rx_attr->iov_limit + 1);
	CHECK_REFUSED(tx_attr->msg_order |= FI_ORDER_WAR);
	CHECK_REFUSED(tx_attr->msg_order |= FI_ORDER_SAR);
	CHECK_REFUSED(domain_attr->cq_data_size = 9);
	CHECK_REFUSED(domain_attr->data_progress = FI_PROGRESS_AUTO);
	CHECK_REFUSED(domain_attr->name = strdup("no_such_domain"));
	CHECK_REFUSED(fabric_attr->name = strdup("no_such_fabric"));
}
