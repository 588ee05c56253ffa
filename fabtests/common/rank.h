/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a rank's process. */
#ifndef HARNESS_RANK_H
#define HARNESS_RANK_H

/* Runs the case that identity, the value of RANK_VARIABLE, names. */
int rank_main(const char *identity);

/*
 * Runs body in a child that has the variable set. libfabric and keel read their parameters once in
 * a process, so the rank itself must not have called libfabric yet.
 */
void with_variable(const char *name, const char *value,
		   void (*body)(const char *name, const char *value));

#endif
