/* SPDX-License-Identifier: BSD-2-Clause */
/* Entries for the places in libfabric's tables that must not be empty. */
#ifndef KEEL_API_UNSUPPORTED_H
#define KEEL_API_UNSUPPORTED_H

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

int keel_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int keel_no_control(struct fid *fid, int command, void *argument);
int keel_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

int keel_no_passive_ep(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
		       void *context);
int keel_no_wait_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set);

int keel_no_scalable_ep(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			void *context);
int keel_no_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **set);
int keel_no_stx_context(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
			void *context);
int keel_no_srx_context(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **ep,
			void *context);
int keel_no_query_collective(struct fid_domain *domain, enum fi_collective_op operation,
			     struct fi_collective_attr *attr, uint64_t flags);

int keel_no_insert_service(struct fid_av *av, const char *node, const char *service,
			   fi_addr_t *address, uint64_t flags, void *context);
int keel_no_insert_symmetric(struct fid_av *av, const char *node, size_t node_count,
			     const char *service, size_t service_count, fi_addr_t *addresses,
			     uint64_t flags, void *context);

int keel_no_tx_context(struct fid_ep *ep, int index, struct fi_tx_attr *attr,
		       struct fid_ep **result, void *context);
int keel_no_rx_context(struct fid_ep *ep, int index, struct fi_rx_attr *attr,
		       struct fid_ep **result, void *context);
ssize_t keel_no_size_left(struct fid_ep *ep);

/* Everything of fi_ops_cm but getname. */
int keel_no_setname(fid_t fid, void *address, size_t length);
int keel_no_getpeer(struct fid_ep *ep, void *address, size_t *length);
int keel_no_connect(struct fid_ep *ep, const void *address, const void *data, size_t length);
int keel_no_listen(struct fid_pep *pep);
int keel_no_accept(struct fid_ep *ep, const void *data, size_t length);
int keel_no_reject(struct fid_pep *pep, fid_t handle, const void *data, size_t length);
int keel_no_shutdown(struct fid_ep *ep, uint64_t flags);
int keel_no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **mc,
		 void *context);

#endif
