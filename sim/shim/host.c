/* SPDX-License-Identifier: BSD-2-Clause */
/* Which simulated host this process runs on, and the calls that tell it so. */
#include "shim/shim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

EXPORT const char *__asan_default_options(void);
EXPORT int __gethostname_chk(char *name, size_t length, size_t room);

static struct identity identity;
static bool identified;

/* So that a program which asks for its limit hears the one that the adapters enforce. */
static void show_locked_memory(rlim_t budget)
{
	struct rlimit limit;

	if (!budget || getrlimit(RLIMIT_MEMLOCK, &limit))
		return;
	limit.rlim_cur = budget;
	if (limit.rlim_max < budget)
		limit.rlim_max = budget;
	setrlimit(RLIMIT_MEMLOCK, &limit);
}

/* Raw system calls, which cannot come back through the shim's own hooks. */
static bool read_identity(const char *root, const char *choice)
{
	char path[256], text[128] = "", *rest;
	size_t start = snprintf(path, sizeof(path), "%s/hosts/", root);
	long fd, length;

	if (strchr(choice, '/'))
		return false;
	snprintf(path + start, sizeof(path) - start, "%s/identity", choice);
	for (char *letter = path + start; *letter; letter++)
		*letter += *letter >= 'A' && *letter <= 'Z' ? 'a' - 'A' : 0;
	fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	length = syscall(SYS_read, fd, text, sizeof(text) - 1);
	syscall(SYS_close, fd);
	if (length <= 0)
		return false;
	identity.index = strtoul(text, &rest, 10);
	identity.has_numa_nodes = strtoul(rest, &rest, 10);
	show_locked_memory(strtoull(rest, &rest, 10));
	snprintf(identity.name, sizeof(identity.name), "%s", rest + 1);
	return true;
}

/* Other libraries' constructors may need this first; either way it runs before main(). */
__attribute__((constructor)) static void identify(void)
{
	const char *root = getenv(SIM_ROOT_VARIABLE), *choice = getenv("KEEL_SIM_HOST");
	int saved_errno = errno;

	if (identified || !environ)
		return;
	identified = true;
	if (!root || strlen(root) >= sizeof(identity.root))
		return;
	snprintf(identity.root, sizeof(identity.root), "%s", root);
	identity.named = choice && *choice;
	identity.simulated = read_identity(root, identity.named ? choice : "0");
	if (!identity.simulated && identity.named && read_identity(root, "0")) {
		fprintf(stderr,
			"keel-sim: KEEL_SIM_HOST is '%s', but no host has that name or index "
			"(the first is '%s', index 0)\n",
			choice, identity.name);
		_exit(SIM_EXIT_FAILURE);
	}
	errno = saved_errno;
}

const struct identity *this_host(void)
{
	if (!identified)
		identify();
	return &identity;
}

int keel_sim_open_host_file(const char *name)
{
	const struct identity *host = this_host();
	char path[256];

	snprintf(path, sizeof(path), "%s/hosts/%u/%s", host->root, host->index, name);
	return host->simulated ? open(path, O_RDWR | O_CLOEXEC) : -1;
}

EXPORT int gethostname(char *name, size_t length)
{
	const struct identity *host = this_host();

	if (!host->simulated || !host->named)
		return NEXT(gethostname)(name, length);
	if (strlen(host->name) >= length) {
		errno = ENAMETOOLONG;
		return -1;
	}
	memcpy(name, host->name, strlen(host->name) + 1);
	return 0;
}

int __gethostname_chk(char *name, size_t length, size_t room)
{
	return gethostname(name, length < room ? length : room);
}

EXPORT int uname(struct utsname *name)
{
	const struct identity *host = this_host();
	int result = syscall(SYS_uname, name);

	if (!result && host->simulated && host->named)
		memcpy(name->nodename, host->name, sizeof(host->name));
	return result;
}

/* AddressSanitizer insists on being loaded first, but the shim leaves the allocator alone. */
const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
