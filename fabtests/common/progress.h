/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads completion queues, and hands each entry to the operation that it belongs to. */
#ifndef HARNESS_PROGRESS_H
#define HARNESS_PROGRESS_H

#include <stdatomic.h>

#include "buffer.h"
#include "check.h"
#include "endpoint.h"

/* The context of every posted operation. A second entry for one fails the case. */
struct operation {
	struct fi_context2 provider_space; /* FI_CLAIM needs it */
	atomic_bool done;
	bool silent;		      /* any entry but an error fails the case */
	bool may_fail;		      /* otherwise an error entry fails the case */
	struct buffer *outgoing;      /* scribbled over as soon as the entry is read */
	struct fi_cq_err_entry entry; /* what the CQ's format lacks is zero */
	fi_addr_t source;
	unsigned char stranger[ADDRESS_LIMIT]; /* the err_data of FI_EADDRNOTAVAIL */
	/* Replaces all of the above, for a context that gets many entries. */
	void (*on_entry)(struct operation *operation, const struct fi_cq_err_entry *entry,
			 fi_addr_t source);
};

/* Reads the endpoint's CQ once, and returns the number of entries. Blocks unless timeout is 0. */
size_t progress_endpoint(struct endpoint *endpoint, int timeout);

/* The same for all open endpoints, without blocking. */
size_t progress(void);

/* Keeps the calling thread's progress() to one endpoint. */
void progress_only(struct endpoint *endpoint);

/* One turn of a waiting loop: progress that yields the processor now and then. */
void spin(void);

/* Long enough for something that must not happen to show itself. */
void spin_a_while(void);

void await(struct operation *operation);

/* Checks that the operation completed with these flags, among those that say what it was. */
void check_entry_flags(const struct fi_cq_err_entry *entry, uint64_t flags);

/* Repeats a libfabric call while it returns -FI_EAGAIN. */
#define POST(call)                                                        \
	do {                                                              \
		ssize_t posted_;                                          \
		while ((posted_ = (call)) == -FI_EAGAIN)                  \
			spin();                                           \
		if (posted_)                                              \
			fail_call(__FILE__, __LINE__, #call, posted_, 0); \
	} while (0)

#endif
