/* SPDX-License-Identifier: BSD-2-Clause */
#include "launcher/launcher.h"
#include "protocol.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TEMPLATE "/keel-sim.XXXXXX"

static char root[SIM_MAX_ROOT];

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status;
	(void)type;
	(void)place;
	remove(path);
	return 0;
}

static void remove_workspace(void)
{
	nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *workspace_create(void)
{
	const char *parent = getenv("TMPDIR");

	/* The path has to fit a socket's address, and may have to stand in LD_PRELOAD. */
	if (!parent || *parent != '/' || strlen(parent) + sizeof(TEMPLATE) > sizeof(root) ||
	    strpbrk(parent, " :"))
		parent = "/tmp";
	snprintf(root, sizeof(root), "%s" TEMPLATE, parent);
	if (!mkdtemp(root))
		die("cannot make a directory in %s: %s; set TMPDIR", parent, strerror(errno));
	atexit(remove_workspace);
	return root;
}
