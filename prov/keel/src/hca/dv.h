/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds the direct verbs functions of libmlx5 and libmlx4 at run time. keel links neither: a node
 * may lack one, and each works only with the libibverbs of its own release, which an MPI may bring.
 */
#ifndef KEEL_HCA_DV_H
#define KEEL_HCA_DV_H

#include "config.h"
#include "hca/port.h"

struct keel_dv_library {
	const char *soname;
	const char *missing_name, *missing_version; /* of a function that was not found */
};

/* A function in the version that the headers describe, which configure has found, or NULL. */
#define KEEL_DV_FIND(library, function) \
	((__typeof__(function) *)keel_dv_find(library, #function, KEEL_VERSION_OF_##function))

/* Call it only once an adapter is open, since libibverbs has loaded its drivers by then. */
void *keel_dv_find(struct keel_dv_library *library, const char *name, const char *version);

/* Whether every function was found. If not, reports that this adapter gets the verbs driver. */
bool keel_dv_is_complete(const struct keel_dv_library *library, const struct keel_adapter *adapter);

#endif
