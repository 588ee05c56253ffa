/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps of a node's check. Each runs in a child process, and adds to the report. */
#ifndef DOCTOR_STEPS_H
#define DOCTOR_STEPS_H

#include "hca/port.h"
#include "node/node.h"
#include "support/causes.h"

/* `subject` is what the step is repeated for, if anything. */
typedef void step_function(json_t *report, const char *subject);

step_function check_settings, list_adapters, check_choice, check_spread, check_gpus, check_system;

/* The subject is a directory to try in place of FI_PROVIDER_PATH. */
step_function check_libfabric;

/* The subject is a port, or NULL for shared memory. */
step_function check_loopback;

/* These two need no child: they judge what the steps have recorded. */
void judge_ports(json_t *report);
void judge_locked_memory(json_t *report);

/* The FI_KEEL_* variables as the provider reads them. False after a complaint. */
bool read_params(struct keel_params *params);

/* The port's entry in the report, or NULL. */
json_t *entry_of(json_t *report, const struct keel_port *port);

/* Unsets them all. */
void clear_settings(void);

/* Adds a port's error counters from the kernel. */
void read_error_counters(json_t *port, const char *adapter_path);

/* Judges fork(), which has to be prepared for before the process has any queue. */
void check_fork(json_t *report, struct keel_adapter *adapter);

#endif
