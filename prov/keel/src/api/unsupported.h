/* SPDX-License-Identifier: BSD-2-Clause */
/* Entries for the places in libfabric's tables that must not be empty. */
#ifndef KEEL_API_UNSUPPORTED_H
#define KEEL_API_UNSUPPORTED_H

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

/* The table of an object that has no extension to open. */
#define KEEL_FID_OPS(on_close, on_bind, on_control)                                    \
	{                                                                              \
		.size = sizeof(struct fi_ops), .close = (on_close), .bind = (on_bind), \
		.control = (on_control), .ops_open = keel_no_ops_open                  \
	}

#define KEEL_UNSUPPORTED(name, ...)         \
	static inline int name(__VA_ARGS__) \
	{                                   \
		return -FI_ENOSYS;          \
	}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

KEEL_UNSUPPORTED(keel_no_bind, struct fid *fid, struct fid *other, uint64_t flags)
KEEL_UNSUPPORTED(keel_no_control, struct fid *fid, int command, void *argument)
KEEL_UNSUPPORTED(keel_no_ops_open, struct fid *fid, const char *name, uint64_t flags, void **ops,
		 void *context)

KEEL_UNSUPPORTED(keel_no_query_collective, struct fid_domain *domain,
		 enum fi_collective_op operation, struct fi_collective_attr *attr, uint64_t flags)

static inline ssize_t keel_no_cancel(fid_t fid, void *context)
{
	return -FI_ENOSYS;
}

static inline ssize_t keel_no_size_left(struct fid_ep *ep)
{
	return -FI_ENOSYS;
}

/* The calls of fi_ops_cm that some kind of endpoint lacks. */
KEEL_UNSUPPORTED(keel_no_getpeer, struct fid_ep *ep, void *address, size_t *length)
KEEL_UNSUPPORTED(keel_no_connect, struct fid_ep *ep, const void *address, const void *data,
		 size_t length)
KEEL_UNSUPPORTED(keel_no_listen, struct fid_pep *pep)
KEEL_UNSUPPORTED(keel_no_accept, struct fid_ep *ep, const void *data, size_t length)
KEEL_UNSUPPORTED(keel_no_reject, struct fid_pep *pep, fid_t handle, const void *data, size_t length)
KEEL_UNSUPPORTED(keel_no_shutdown, struct fid_ep *ep, uint64_t flags)
KEEL_UNSUPPORTED(keel_no_join, struct fid_ep *ep, const void *address, uint64_t flags,
		 struct fid_mc **mc, void *context)

#pragma GCC diagnostic pop

#endif
