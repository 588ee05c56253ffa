/* SPDX-License-Identifier: BSD-2-Clause */
/* An enabled endpoint with the objects around it. */
#ifndef HARNESS_ENDPOINT_H
#define HARNESS_ENDPOINT_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "options.h"

#define API_VERSION FI_VERSION(1, 17)
#define BASE_CAPS (FI_MSG | FI_TAGGED | FI_DIRECTED_RECV)
#define ADDRESS_LIMIT 64
#define LOOPBACK "127.0.0.1"
#define ANY_RANK (-1)

struct endpoint;
struct operation;

/* All zeroes give what an MPI asks for: BASE_CAPS, an address table and one tagged CQ. */
struct setup {
	enum fi_ep_type type; /* FI_EP_RDM unless set; for FI_EP_MSG see connected.h */
	uint32_t address_format;
	const char *node, *service; /* of the source */
	struct fi_info *info;	    /* to take over, instead of asking for one */
	uint64_t caps;	       /* beyond BASE_CAPS; the case is skipped if they are not offered */
	uint64_t without_caps; /* out of BASE_CAPS */
	uint64_t order;	       /* beyond FI_ORDER_SAS */
	uint64_t send_flags, receive_flags;
	uint64_t counted; /* each of FI_SEND, FI_READ and the like gets a counter: see cntr_for() */
	int mr_mode;
	bool thread_safe;
	bool automatic_progress;
	bool selective;
	bool shared_contexts; /* before_enable binds them */
	enum fi_av_type av_type;
	const char *av_name;
	uint64_t av_flags;
	enum fi_cq_format cq_format;
	enum fi_wait_obj wait; /* of the CQ and the counters */
	size_t cq_size;
	uint64_t cq_directions; /* FI_TRANSMIT or FI_RECV, if before_enable binds the other */
	struct endpoint *domain_of, *av_of, *cq_of; /* to share with; they are closed last */
	void (*before_enable)(struct endpoint *endpoint);
};

#define SETUP(...) (&(const struct setup){__VA_ARGS__})

struct address {
	size_t length;
	unsigned char bytes[ADDRESS_LIMIT];
};

struct endpoint {
	struct setup setup;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_eq *eq; /* in its place, for FI_EP_MSG */
	struct fid_cq *cq;
	struct fid_cntr *cntrs[64]; /* by the number of the flag's bit */
	struct fid_ep *ep;
	struct fi_keel_ops *keel;	     /* NULL with another provider */
	struct address addresses[MAX_RANKS]; /* by rank */
	fi_addr_t peers[MAX_RANKS];	     /* by rank; FI_ADDR_NOTAVAIL until inserted */
	struct operation *remote_event;	     /* takes the next entry that has no context */
	_Atomic uint64_t received_on_gpu;    /* bytes of checked messages */
	struct fid *owned[16];
	size_t owned_count;
	struct endpoint *next;
};

/* Newest first. */
extern struct endpoint *open_endpoints;

struct fi_info *hints_create(const struct setup *setup);
/* The same, with FI_HMEM if the rank's buffers need it. */
struct fi_info *hints_for_buffers(const struct setup *setup);
int get_info(uint32_t version, const struct fi_info *hints, struct fi_info **info);

/* Involves no other rank. */
struct endpoint *endpoint_open(const struct setup *setup);
void endpoint_insert(struct endpoint *endpoint, int peer);
void endpoint_close(struct endpoint *endpoint);

/* Has the object closed after the endpoint and before its domain. */
void endpoint_own(struct endpoint *endpoint, struct fid *object);

/* All ranks take part in these. Starting is opening, exchanging, and inserting every rank. */
void endpoint_exchange(struct endpoint *endpoint);
struct endpoint *endpoint_start(const struct setup *setup);
void endpoint_finish_all(void);

/* As far as it concerns regions. */
static inline int mr_mode_of(const struct endpoint *endpoint)
{
	return endpoint->info->domain_attr->mr_mode &
	       ~(endpoint->info->caps & FI_HMEM ? FI_MR_HMEM : 0);
}

static inline struct fid_cntr *cntr_for(const struct endpoint *endpoint, uint64_t flag)
{
	return endpoint->cntrs[__builtin_ctzll(flag)];
}

static inline fi_addr_t address_of(const struct endpoint *endpoint, int peer)
{
	return peer == ANY_RANK ? FI_ADDR_UNSPEC : endpoint->peers[peer];
}

#endif
