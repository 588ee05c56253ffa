/* SPDX-License-Identifier: BSD-2-Clause */
/* keel-doctor --env: the variables with which a plain mpirun uses keel, for a shell to evaluate. */
#ifndef DOCTOR_ENVIRONMENT_H
#define DOCTOR_ENVIRONMENT_H

#include "support/support.h"

/* If jobs cannot use keel, it says why and prints a command that fails. */
enum exit_status environment_print(void);

#endif
