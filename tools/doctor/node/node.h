/* SPDX-License-Identifier: BSD-2-Clause */
/* The check of one node. */
#ifndef DOCTOR_NODE_H
#define DOCTOR_NODE_H

#include "support/report.h"

/* Both leave the environment such that libfabric loads keel, if it can. */
json_t *node_check(void);
void node_find_provider(json_t *report);

/* Whether keel can use the port, and FI_KEEL_DEVICE lets it. */
static inline bool port_is_offered(const json_t *port)
{
	return flag_of(port, "usable") && flag_of(port, "allowed");
}

#endif
