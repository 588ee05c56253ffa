/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Whatever FI_PROVIDER says, libfabric 1.17 starts its verbs provider, which reads /proc/kallsyms
 * twice to look for GPU memory support. That takes 0.1 s in every rank, and seconds in an emulated
 * guest: more than most cases. Nothing here needs the answer, so the file is made to look absent.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
FILE *fopen(const char *path, const char *mode)
{
	FILE *(*next)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");

	if (strcmp(path, "/proc/kallsyms") != 0)
		return next(path, mode);
	errno = ENOENT;
	return NULL;
}
