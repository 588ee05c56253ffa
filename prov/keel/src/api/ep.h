/* SPDX-License-Identifier: BSD-2-Clause */
/* The control calls that endpoints share with the contexts of scalable and shared ones. */
#ifndef KEEL_API_EP_H
#define KEEL_API_EP_H

#include "api/objects.h"
#include "core/worker.h"

/* A scalable endpoint, or one of its receive contexts. A transmit context is its keel_ep's fid. */
struct keel_ep_handle {
	struct fid_ep fid;
	struct keel_ep *ep;
};

/* A passive endpoint has no domain. */
bool keel_ep_info_fits(const struct keel_domain *domain, const struct fi_info *info);

/* Sets up all but the worker. The endpoint takes the domain's first engine unless `own_engine`. */
struct keel_ep *keel_ep_create(struct keel_domain *domain, const struct fi_info *info,
			       bool own_engine);
void keel_ep_destroy(struct keel_ep *ep);

/* With FI_RMA_EVENT, keeps the adapter from the domain's regions. Returns 0 or a negative error. */
int keel_ep_allow_events(struct keel_ep *ep);

/* Opens the worker. `context` is NULL unless it is a further one of a scalable endpoint. */
int keel_ep_start(struct keel_ep *ep, const struct keel_context *context);

/* Delivers what has been accepted, and closes the worker. Returns 0 or a lost peer's error. */
int keel_ep_stop(struct keel_ep *ep);

/* These three need the lock. `directions` has FI_TRANSMIT, FI_RECV, both or neither. */
int keel_ep_exchange_op_flags(struct keel_ep *ep, uint64_t *flags, bool set);
int keel_ep_enable(struct keel_ep *ep, uint64_t directions);
void keel_ep_unbind(struct keel_ep *ep, uint64_t directions);

/* The endpoint behind any of these kinds of fid, or behind an alias; for a scalable one, its first
 * context. */
struct keel_ep *keel_ep_behind(struct fid *fid);

int keel_ep_bind(struct fid *fid, struct fid *other, uint64_t flags);
int keel_ep_control(struct fid *fid, int command, void *argument);
extern struct fi_ops_ep keel_ep_ops;
extern struct fi_ops_cm keel_ep_cm_ops, keel_connection_cm_ops;

/* Answers an fi_getopt() of a size. */
int keel_option_give(size_t option, void *value, size_t *length);

/* listening.c. The first needs the lock, and starts to listen if the endpoint is to. */
int keel_ep_listen(struct keel_ep *ep);
int keel_ep_setname(fid_t fid, void *bytes, size_t length);
int keel_ep_getname(fid_t fid, void *buffer, size_t *length);

/* connection.c. These take the place of keel_ep_start() and keel_ep_stop(). */
int keel_connection_open(struct keel_ep *ep, const struct fi_info *info);
int keel_connection_close(struct keel_ep *ep);

/* alias.c. These need the lock. */
int keel_alias_open(struct keel_ep *model, struct fi_alias *request);
void keel_aliases_follow(struct keel_ep *ep);

/* shared.c. These need the endpoint's lock. */
int keel_shared_bind(struct keel_ep *ep, struct fid *context);
void keel_shared_unbind(struct keel_ep *ep);

/* scalable.c */
int keel_tx_context(struct fid_ep *fid, int index, struct fi_tx_attr *attr, struct fid_ep **result,
		    void *context);
int keel_rx_context(struct fid_ep *fid, int index, struct fi_rx_attr *attr, struct fid_ep **result,
		    void *context);

/* refusals.c: the tables of an object that cannot send, or cannot receive. */
extern struct fi_ops_rma keel_no_rma_ops;
extern struct fi_ops_atomic keel_no_atomic_ops;
void keel_refuse_sends(struct fi_ops_msg *msg, struct fi_ops_tagged *tagged);
void keel_refuse_receives(struct fi_ops_msg *msg, struct fi_ops_tagged *tagged);

static inline bool keel_ep_is_inherited(const struct keel_ep *ep)
{
	return keel_resources_are_inherited(&ep->endpoint.engine->resources);
}

static inline struct keel_lock *keel_ep_lock(struct keel_ep *ep)
{
	return keel_engine_lock(ep->endpoint.engine);
}

#endif
