/* SPDX-License-Identifier: BSD-2-Clause */
/* The MPI on PATH, and the settings that send its traffic through keel. */
#ifndef DOCTOR_MPI_SETTINGS_H
#define DOCTOR_MPI_SETTINGS_H

#include "support/report.h"

/* Adds "mpi" and a finding. `node` is a report that says where libfabric found keel. */
void mpi_check(json_t *report, const json_t *node);

/* As lines for a shell. */
void mpi_print(const json_t *report);

/* The value of one of Open MPI's basic MCA parameters, or "", to be freed. */
char *open_mpi_parameter(const json_t *mpi, const char *name);

#endif
