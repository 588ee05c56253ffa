/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Counters and peer state of a keel endpoint. See fi_keel(7).
 *
 *	struct fi_keel_ops *keel;
 *	fi_open_ops(&ep->fid, FI_KEEL_OPS, 0, (void **)&keel, NULL);
 *	keel->counter(ep, "rendezvous_sends", &value);
 */
#ifndef FI_EXT_KEEL_H
#define FI_EXT_KEEL_H

#include <stddef.h>
#include <stdint.h>

#include <rdma/fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_KEEL_OPS "keel_ops_v1"

enum fi_keel_peer_state {
	FI_KEEL_PEER_IDLE, /* no connection has been needed */
	FI_KEEL_PEER_CONNECTING,
	FI_KEEL_PEER_CONNECTED,
	FI_KEEL_PEER_CLOSED, /* it closed its endpoint */
	FI_KEEL_PEER_LOST,
};

/* What carries a connected peer's traffic. */
enum fi_keel_path {
	FI_KEEL_PATH_NONE,
	FI_KEEL_PATH_SHM,
	FI_KEEL_PATH_VERBS,
	FI_KEEL_PATH_MLX5,
};

struct fi_keel_peer {
	size_t size; /* set by the caller; no byte past it is written */
	enum fi_keel_peer_state state;
	enum fi_keel_path path;
	char device[64]; /* the local adapter; empty on the shm transport */
	uint32_t port;
	uint32_t mtu;
	uint64_t recoveries; /* reconnections after a fault */
	char driver[8];	     /* mlx5, mlx4 or verbs; empty on the shm transport */
};

/* Later releases add members at the end and raise size. */
struct fi_keel_ops {
	size_t size;
	/* The names of all counters, from index 0; NULL past the last. */
	const char *(*counter_name)(size_t index);
	/* Returns 0, or -FI_ENOENT for an unknown name. */
	int (*counter)(struct fid_ep *ep, const char *name, uint64_t *value);
	/* Returns 0, or -FI_EINVAL for an address that is not in the address vector. */
	int (*peer)(struct fid_ep *ep, fi_addr_t addr, struct fi_keel_peer *peer);
};

#ifdef __cplusplus
}
#endif

#endif
