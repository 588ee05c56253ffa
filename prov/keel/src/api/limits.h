/* SPDX-License-Identifier: BSD-2-Clause */
/* What keel offers. */
#ifndef KEEL_API_LIMITS_H
#define KEEL_API_LIMITS_H

#include <rdma/fabric.h>

#define KEEL_PRIMARY_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define KEEL_SEND_MODIFIERS (FI_SEND | FI_READ | FI_WRITE)
#define KEEL_RECEIVE_MODIFIERS (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define KEEL_COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define KEEL_DOMAIN_CAPS (KEEL_COMM_CAPS | FI_SHARED_AV | FI_AV_USER_ID)
#define KEEL_SEND_CAPS                                                                       \
	(KEEL_PRIMARY_CAPS | KEEL_SEND_MODIFIERS | FI_FENCE | FI_NAMED_RX_CTX | FI_TRIGGER | \
	 FI_HMEM)
#define KEEL_RECEIVE_CAPS                                                            \
	(KEEL_PRIMARY_CAPS | KEEL_RECEIVE_MODIFIERS | FI_DIRECTED_RECV | FI_SOURCE | \
	 FI_SOURCE_ERR | FI_MULTI_RECV | FI_RMA_EVENT | FI_HMEM)
#define KEEL_CAPS (KEEL_SEND_CAPS | KEEL_RECEIVE_CAPS | KEEL_DOMAIN_CAPS)

/* What a connected endpoint lacks. */
#define KEEL_UNCONNECTED_CAPS                                                        \
	(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_FENCE | FI_NAMED_RX_CTX | \
	 FI_SHARED_AV | FI_AV_USER_ID)

/* A primary capability without any of its modifiers stands for all of them. */
static inline uint64_t keel_caps_with_modifiers(uint64_t caps)
{
	const uint64_t for_messages = FI_SEND | FI_RECV;
	const uint64_t for_memory = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & for_messages))
		caps |= for_messages;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & for_memory))
		caps |= for_memory;
	return caps;
}

#define KEEL_SEND_OP_FLAGS                                                       \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define KEEL_RECEIVE_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

#define KEEL_ORDERS                                                                       \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | \
	 FI_ORDER_ATOMIC_WAW)

/* These hold for RMA by packets, so asking for one keeps RMA off the adapter. */
#define KEEL_PACKET_ORDERS                                                          \
	(FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAW | \
	 FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW)

/* The registration mode in which a key holds its rkeys. */
#define KEEL_ADAPTER_MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

/* FI_MR_BASIC and FI_MR_SCALABLE, which newer headers warn about. */
#define KEEL_MR_BASIC (1 << 0)
#define KEEL_MR_SCALABLE (1 << 1)

/* The mode bits that an mr_mode stands for, as far as they concern regions. */
static inline int keel_mr_bits(int mr_mode)
{
	return mr_mode == KEEL_MR_BASIC ? KEEL_ADAPTER_MR_MODE
					: mr_mode & ~(KEEL_MR_SCALABLE | FI_MR_HMEM);
}

#endif
