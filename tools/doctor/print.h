/* SPDX-License-Identifier: BSD-2-Clause */
/* Reports for people. */
#ifndef DOCTOR_PRINT_H
#define DOCTOR_PRINT_H

#include "support/report.h"

/* Concludes the report, and prints it in the form that the options ask for. */
enum exit_status report_print(json_t *report);

#endif
