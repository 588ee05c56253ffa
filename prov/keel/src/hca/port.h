/* SPDX-License-Identifier: BSD-2-Clause */
/* The adapters and ports that a domain may use. */
#ifndef KEEL_HCA_PORT_H
#define KEEL_HCA_PORT_H

#include <infiniband/verbs.h>
#include <string.h>

#include "base/params.h"

#define KEEL_MAX_PORTS 4
#define KEEL_RAILS 16
#define KEEL_MELLANOX_OUI 0x02c9

/* Values are part of the address and wire formats. */
enum keel_port_kind {
	KEEL_PORT_NONE,
	KEEL_PORT_IB,
	KEEL_PORT_IB_GLOBAL, /* needs a routing header, as virtual functions do */
	KEEL_PORT_ROCE_V2_IPV4,
	KEEL_PORT_ROCE_V2_IPV6,
	KEEL_PORT_ROCE_V1,
	KEEL_PORT_KINDS,
};

/* Where a port is on its fabric. */
struct keel_port_address {
	uint8_t kind;
	uint16_t lid;
	uint16_t pkey;
	uint8_t gid[16];
} KEEL_PACKED;

struct keel_adapter {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits;
	const char *name;
	unsigned int index;	   /* in its keel_hca */
	unsigned int distance;	   /* see keel_numa_distance() */
	unsigned int gpu_distance; /* see keel_gpu_distance() */
	uint64_t card;		   /* equal for the PCI functions of one physical card */
	uint64_t root_port; /* equal for adapters that share a link; see keel_pci_root_port() */
	/* Added to the access of buffers that are read only after a completion, unlike regions. */
	unsigned int buffer_access;
	bool dead;
	bool standby; /* none of its ports has been active yet */
	enum {
		KEEL_DIRECT_UNTESTED,
		KEEL_DIRECT_WORKS,
		KEEL_DIRECT_UNUSABLE
	} direct, dc;
	bool reports_psn; /* by the self-test: a stopped queue pair tells its expected PSN */
};

/* A port with several useful GIDs or partitions is listed once for each. */
struct keel_port {
	struct keel_adapter *adapter;
	const struct keel_params *params;
	bool active;
	bool standby;	  /* it has not been active yet, so its address may be unknown */
	bool alternative; /* not its port's first GID or partition */
	struct keel_port_address port_address;
	uint8_t number;
	uint8_t rail;	    /* from its name, so that it is the same on nodes that are alike */
	uint8_t preference; /* its place in FI_KEEL_DEVICE */
	unsigned int tier;  /* how many ports are preferred, or on a better link */
	bool stripes;	    /* it is as good as the first port, and on a card of its own */
	uint8_t paths;	    /* the queue pairs that it takes to fill it */
	uint8_t traffic_class;
	uint8_t gid_index;
	uint16_t pkey_index;
	enum ibv_mtu mtu;
	uint32_t max_transfer;
	int query_error;	  /* the errno that made it seem down, if any */
	uint64_t bits_per_second; /* 0 if unknown */
};

struct keel_hca {
	struct keel_adapter adapters[KEEL_MAX_PORTS];
	struct keel_port ports[KEEL_MAX_PORTS]; /* the best first */
	unsigned int adapter_count;
	unsigned int port_count;
	uint64_t last_ah_retry;	    /* when the last failed address handle is due for its retry */
	struct keel_survey *survey; /* after keel_hca_look(): it has the adapters */
};

/*
 * Opens the best active ports that FI_KEEL_DEVICE allows. Having none is an error only if it
 * asks for one. Errors are reported. The parameters must outlive the ports.
 */
int keel_hca_open(struct keel_hca *hca, const struct keel_params *params);
/* The same, and in the places that are left the ports that are down but worth waiting for. */
int keel_hca_open_with_standby(struct keel_hca *hca, const struct keel_params *params);
void keel_hca_close(struct keel_hca *hca);

/* Another thread's own view of the same open adapters and ports. It is not closed. */
void keel_hca_borrow(struct keel_hca *hca, const struct keel_hca *owner,
		     const struct keel_params *params);

/* The same, but the ports can only be described. Closing keeps the survey for the first domain. */
int keel_hca_look(struct keel_hca *hca, const struct keel_params *params);

/* The queue pairs that this rank may take on any of its adapters. */
size_t keel_hca_qp_share(const struct keel_hca *hca);

/*
 * Takes a port's adapter, number and parameters, and lists the ways to use it. Returns how many
 * there are, and the port's condition in words, which may be keel_port_unknown.
 */
extern const char keel_port_unknown[];
size_t keel_port_variants(struct keel_port port, struct keel_port variants[KEEL_MAX_PORTS],
			  const char **condition);

/*
 * For such a port that has no variant now: gives it what is known of its address, and says whether
 * it has a link, and so only waits for a subnet manager or an IP address.
 */
bool keel_port_stand_by(struct keel_port *port);

/* Queries the port again. True if its address or MTU has changed under its queue pairs. */
bool keel_port_refresh(struct keel_port *port);

/* Asks the adapter, for a self-test, during which no event is read to keep `active` up to date. */
static inline bool keel_port_is_down(const struct keel_port *port)
{
	struct ibv_port_attr attributes;

	return !ibv_query_port(port->adapter->context, port->number, &attributes) &&
	       attributes.state != IBV_PORT_ACTIVE;
}

/* Lower for a remote port that seems to be on this one's subnet, and has a better kind of GID. */
unsigned int keel_port_subnet_distance(const struct keel_port *port,
				       const struct keel_port_address *remote);

/* Whether a packet from this port could arrive there at all. Only an answer shows that it does. */
bool keel_port_may_reach(const struct keel_port *port, const struct keel_port_address *remote);
struct ibv_ah_attr keel_port_ah_attr(const struct keel_port *port,
				     const struct keel_port_address *remote);

#define KEEL_PORT_ADDRESS_TEXT_SIZE 64
const char *keel_port_address_text(const struct keel_port_address *address,
				   char text[KEEL_PORT_ADDRESS_TEXT_SIZE]);

static inline const char *keel_adapter_sysfs_path(const struct keel_adapter *adapter)
{
	return adapter->context->device->ibdev_path;
}

static inline bool keel_port_address_is_infiniband(const struct keel_port_address *address)
{
	return address->kind == KEEL_PORT_IB || address->kind == KEEL_PORT_IB_GLOBAL;
}

/* A port that is down has no LID, and may have no GID. Then only its link layer is known. */
static inline bool keel_port_address_is_known(const struct keel_port_address *address)
{
	if (keel_port_address_is_infiniband(address))
		return address->lid;
	return address->kind != KEEL_PORT_ROCE_V2_IPV4 ||
	       memcmp(address->gid + 12, (const uint8_t[4]){0}, 4) != 0;
}

static inline bool keel_gid_is_link_local(const uint8_t gid[16])
{
	return !memcmp(gid, (const uint8_t[8]){0xfe, 0x80}, 8);
}

/* An address holds a plain InfiniBand port's GUID only where there is room. */
static inline bool keel_port_address_has_guid(const struct keel_port_address *address)
{
	return memcmp(address->gid + 8, (const uint8_t[8]){0}, 8) != 0;
}

static inline uint32_t keel_mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

#endif
