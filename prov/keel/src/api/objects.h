/* SPDX-License-Identifier: BSD-2-Clause */
/* libfabric's objects, as they refer to one another. */
#ifndef KEEL_API_OBJECTS_H
#define KEEL_API_OBJECTS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "base/thread.h"
#include "proto/engine.h"
#include "proto/region.h"
#include "proto/wait.h"
#include "transport/ip/listener.h"

#define KEEL_NAME "keel"

/* An entry in the process's list of open fabrics, domains and passive endpoints. */
struct keel_opened {
	struct keel_opened *next;
	struct fid *fid;
};

struct keel_fabric {
	struct fid_fabric fid;
	struct keel_opened opened;
	atomic_size_t users;
};

struct keel_domain {
	struct fid_domain fid;
	struct keel_engine *engines; /* the first; its lock guards `counters` and `eq` */
	struct keel_regions regions;
	bool has_threads;	    /* so each endpoint gets an engine of its own */
	struct keel_cntr *counters; /* those of regions */
	struct keel_fabric *fabric;
	struct keel_eq *eq;
	uint32_t address_format;
	pthread_mutex_t trigger_mutex, carrier_mutex;
	struct keel_carrier *carrier; /* of its connected endpoints, or NULL */
	struct keel_opened opened;
	atomic_size_t users;
};

struct keel_av {
	struct fid_av fid;
	struct keel_domain *domain;
	struct keel_av_table av_table;
	struct keel_named_av *named; /* or NULL */
	bool is_read_only;
	atomic_size_t users;
};

/* An endpoint with what only its control calls need. */
struct keel_ep {
	struct keel_endpoint endpoint;
	struct keel_domain *domain;
	uint64_t caps;
	uint64_t send_op_flags, receive_op_flags; /* as the application set them */
	uint64_t send_completion;		  /* FI_COMPLETION unless selective */
	size_t max_atomic_size;			  /* FI_OPT_MAX_ATOMIC_SIZE */
	int p2p_mode;				  /* FI_OPT_FI_HMEM_P2P */
	struct keel_av *av;
	struct keel_eq *eq;
	uint64_t enabled;     /* FI_TRANSMIT and FI_RECV, which differ only for contexts */
	uint64_t opened;      /* the same for the contexts that the application has open */
	bool shares_receives; /* so it has the domain's first engine */
	bool shares_sends, has_stx;
	struct keel_stx *stx; /* which it keeps open; only if it shares sends */
	struct keel_ep *srx;
	size_t members;		       /* of a shared receive context */
	struct keel_ep *first_context; /* if it is a further one of a scalable endpoint */

	uint32_t address_format;
	struct keel_address source; /* the IP name that it was opened with; its port may be 0 */
	struct keel_listener listener;
	struct keel_connection *connection; /* if it is of FI_EP_MSG */
	struct keel_trigger *triggers;
	struct keel_ep *origin; /* if it is an alias */
	struct keel_ep *aliases, *prev, *next;
};

int keel_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info);
struct fid_nic *keel_nic_create(const struct keel_port *port);

int keel_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context);
int keel_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
		     void *context);
int keel_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
		 void *context);
int keel_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
		 void *context);
int keel_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		      struct fid_cntr **result, void *context);
int keel_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		 void *context);
int keel_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		       void *context);
int keel_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
		  void *context);
int keel_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **result,
		  void *context);
int keel_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
		 void *context);
int keel_passive_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **result,
		      void *context);
int keel_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		       struct fid_poll **result);
int keel_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		       struct fid_wait **result);

void keel_opened_add(struct keel_opened *entry, struct fid *fid);
void keel_opened_remove(struct keel_opened *entry);

/* The oldest open object that `matches` accepts, or NULL. */
struct fid *keel_opened_find(bool (*matches)(struct fid *fid, const void *argument),
			     const void *argument);

/* Safe for a pointer to another provider's object, or to one that has been closed. */
bool keel_is_open(const void *object, size_t fclass);

/*
 * These need the engine's lock. Binding counts a user, and finds or adds the engine's share. It
 * returns 0, -FI_ENOMEM, or -FI_EINVAL for another domain's object.
 */
int keel_cq_bind(struct fid *fid, const struct keel_ep *ep, struct keel_cq **queue);
void keel_cq_unbind(struct keel_cq *queue);
int keel_counter_bind(struct fid *fid, const struct keel_ep *ep, struct keel_counter **counts);
void keel_counter_unbind(struct keel_counter *counts);

/*
 * These need all locks. Any engine may count for a region, so such a counter has a share in each.
 */
int keel_counter_bind_region(struct fid *fid, struct keel_domain *domain,
			     struct keel_waitable **bound);
void keel_counter_unbind_region(struct keel_waitable *bound);
bool keel_counters_join_engine(struct keel_domain *domain, struct keel_engine *engine);

/* Sets cq->single, after an endpoint that is bound to the CQ has been enabled or closed. */
void keel_cq_find_single_endpoint(struct keel_cq *cq);

/* Points *place at the event queue behind `fid`, or at none for NULL, and counts its users. */
void keel_eq_bind(struct keel_eq **place, struct fid *fid);

/* Connection events. The first takes over `info`, which may be NULL. */
void keel_eq_post(struct keel_eq *eq, uint32_t kind, struct fid *fid, struct fi_info *info,
		  const void *data, size_t length);
void keel_eq_post_error(struct keel_eq *eq, struct fid *fid, int error, const void *data,
			size_t length);

/* Drops the unread events of an object that closes. `eq` may be NULL. */
void keel_eq_forget(struct keel_eq *eq, const struct fid *fid);

/* What keeps a CQ or a counter from being closed. */
atomic_size_t *keel_cq_users(struct fid *fid);
atomic_size_t *keel_counter_users(struct fid *fid);

/* For triggers. Any thread may call these, without a lock. The first gives NULL for another
 * domain's. */
struct keel_triggers *_Atomic *keel_counter_triggers(struct fid_cntr *fid,
						     const struct keel_domain *domain);
uint64_t keel_counter_value(struct fid_cntr *fid);

/* Sleeps once, unless the threshold is reached or `changed` is set. An alert ends the sleep. */
void keel_counter_await(struct fid_cntr *fid, uint64_t threshold, const atomic_bool *changed);
void keel_counter_alert(struct fid_cntr *fid);

/* The first must come before a counter is set. The second fails while an operation waits. */
void keel_triggers_note_value(struct keel_triggers *triggers);
bool keel_triggers_close(struct keel_triggers *triggers);

/* For a CQ, a counter or an event queue with this descriptor. Leaving takes NULL for no set. */
int keel_wait_set_join(struct fid_wait *fid, struct fid *member, int fd);
void keel_wait_set_leave(struct fid_wait *fid, const struct fid *member, int fd);

/* fi_trywait() for any object, and for each kind. */
int keel_try_wait(struct fid *fid);
int keel_wait_set_try_wait(struct fid *fid);
int keel_cq_try_wait(struct fid *fid);
int keel_counter_try_wait(struct fid *fid);
int keel_eq_try_wait(struct fid *fid);

/* FI_GETWAIT and FI_GETWAITOBJ, for an object whose descriptor is `fd`, or -1 if it has none. */
int keel_wait_control(int fd, enum fi_wait_obj wait_object, int command, void *argument);

/* For the strerror calls: the text, in the application's buffer if it gave one. */
const char *keel_error_text(const char *text, char *buffer, size_t size);

/* With FI_HMEM, the next survey prefers those near the process's GPU, if it has settled on one. */
void keel_prefer_adapters_for(const struct fi_info *info);

/* The mr_mode bits by which the domain's regions work. */
int keel_domain_mr_mode(const struct keel_domain *domain);

/* A domain's control commands, which are all about raw keys. */
int keel_mr_domain_control(struct fid *fid, int command, void *argument);

int keel_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op operation,
		      struct fi_atomic_attr *attr, uint64_t flags);
int keel_ep_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);
void keel_ep_print_stats(const struct keel_endpoint *endpoint);

extern struct fi_ops_mr keel_mr_ops;
extern struct fi_ops_msg keel_msg_ops;
extern struct fi_ops_tagged keel_tagged_ops;
extern struct fi_ops_rma keel_rma_ops;
extern struct fi_ops_atomic keel_atomic_ops;

/* A member of a wait set has a descriptor, which the set watches. */
static inline enum fi_wait_obj keel_own_wait_object(enum fi_wait_obj asked)
{
	return asked == FI_WAIT_SET ? FI_WAIT_FD : asked;
}

KEEL_INLINE struct keel_endpoint *keel_endpoint_of(struct fid_ep *fid)
{
	return container_of(fid, struct keel_endpoint, fid);
}

KEEL_INLINE struct keel_ep *keel_ep_of(struct keel_endpoint *endpoint)
{
	return container_of(endpoint, struct keel_ep, endpoint);
}

static inline struct keel_domain *keel_domain_of(struct fid_domain *fid)
{
	return container_of(fid, struct keel_domain, fid);
}

#endif
