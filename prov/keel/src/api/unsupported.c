/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/unsupported.h"

#include "base/compiler.h"

int keel_no_bind(struct fid *fid KEEL_UNUSED, struct fid *other KEEL_UNUSED,
		 uint64_t flags KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_control(struct fid *fid KEEL_UNUSED, int command KEEL_UNUSED,
		    void *argument KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_ops_open(struct fid *fid KEEL_UNUSED, const char *name KEEL_UNUSED,
		     uint64_t flags KEEL_UNUSED, void **ops KEEL_UNUSED, void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_passive_ep(struct fid_fabric *fabric KEEL_UNUSED, struct fi_info *info KEEL_UNUSED,
		       struct fid_pep **pep KEEL_UNUSED, void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_wait_open(struct fid_fabric *fabric KEEL_UNUSED, struct fi_wait_attr *attr KEEL_UNUSED,
		      struct fid_wait **set KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_scalable_ep(struct fid_domain *domain KEEL_UNUSED, struct fi_info *info KEEL_UNUSED,
			struct fid_ep **ep KEEL_UNUSED, void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_poll_open(struct fid_domain *domain KEEL_UNUSED, struct fi_poll_attr *attr KEEL_UNUSED,
		      struct fid_poll **set KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_stx_context(struct fid_domain *domain KEEL_UNUSED, struct fi_tx_attr *attr KEEL_UNUSED,
			struct fid_stx **stx KEEL_UNUSED, void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_srx_context(struct fid_domain *domain KEEL_UNUSED, struct fi_rx_attr *attr KEEL_UNUSED,
			struct fid_ep **ep KEEL_UNUSED, void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_query_collective(struct fid_domain *domain KEEL_UNUSED,
			     enum fi_collective_op operation KEEL_UNUSED,
			     struct fi_collective_attr *attr KEEL_UNUSED,
			     uint64_t flags KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_insert_service(struct fid_av *av KEEL_UNUSED, const char *node KEEL_UNUSED,
			   const char *service KEEL_UNUSED, fi_addr_t *address KEEL_UNUSED,
			   uint64_t flags KEEL_UNUSED, void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_insert_symmetric(struct fid_av *av KEEL_UNUSED, const char *node KEEL_UNUSED,
			     size_t node_count KEEL_UNUSED, const char *service KEEL_UNUSED,
			     size_t service_count KEEL_UNUSED, fi_addr_t *addresses KEEL_UNUSED,
			     uint64_t flags KEEL_UNUSED, void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_tx_context(struct fid_ep *ep KEEL_UNUSED, int index KEEL_UNUSED,
		       struct fi_tx_attr *attr KEEL_UNUSED, struct fid_ep **result KEEL_UNUSED,
		       void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_rx_context(struct fid_ep *ep KEEL_UNUSED, int index KEEL_UNUSED,
		       struct fi_rx_attr *attr KEEL_UNUSED, struct fid_ep **result KEEL_UNUSED,
		       void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

ssize_t keel_no_size_left(struct fid_ep *ep KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_setname(fid_t fid KEEL_UNUSED, void *address KEEL_UNUSED, size_t length KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_getpeer(struct fid_ep *ep KEEL_UNUSED, void *address KEEL_UNUSED,
		    size_t *length KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_connect(struct fid_ep *ep KEEL_UNUSED, const void *address KEEL_UNUSED,
		    const void *data KEEL_UNUSED, size_t length KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_listen(struct fid_pep *pep KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_accept(struct fid_ep *ep KEEL_UNUSED, const void *data KEEL_UNUSED,
		   size_t length KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_reject(struct fid_pep *pep KEEL_UNUSED, fid_t handle KEEL_UNUSED,
		   const void *data KEEL_UNUSED, size_t length KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_shutdown(struct fid_ep *ep KEEL_UNUSED, uint64_t flags KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

int keel_no_join(struct fid_ep *ep KEEL_UNUSED, const void *address KEEL_UNUSED,
		 uint64_t flags KEEL_UNUSED, struct fid_mc **mc KEEL_UNUSED,
		 void *context KEEL_UNUSED)
{
	return -FI_ENOSYS;
}
