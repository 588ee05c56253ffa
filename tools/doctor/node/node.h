/* SPDX-License-Identifier: BSD-2-Clause */
/* The check of one node. */
#ifndef DOCTOR_NODE_H
#define DOCTOR_NODE_H

#include "support/report.h"

/* Both leave the environment such that libfabric loads keel, if it can. */
json_t *node_check(void);
void node_find_provider(json_t *report);

#endif
