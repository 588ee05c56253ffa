/* SPDX-License-Identifier: BSD-2-Clause */
/* Calls of whichever libcuda.so.1 the usual search finds. */
#ifndef SIM_TEST_LIBCUDA_H
#define SIM_TEST_LIBCUDA_H

#include "cuda/api.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define CU(name) ((__typeof__(name) *)find_in_driver(#name))

static inline void *find_in_driver(const char *name)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	void *symbol = library ? dlsym(library, name) : NULL;

	if (!symbol) {
		fprintf(stderr, "%s\n", dlerror());
		exit(EXIT_FAILURE);
	}
	return symbol;
}

#endif
