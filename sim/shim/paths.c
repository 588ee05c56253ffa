/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends look-ups of adapters, GPUs, NUMA nodes and the boot id to this host's files. */
#include "shim/shim.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Small enough for the stack of a signal handler; no simulated file has a longer path. */
#define REDIRECT_SIZE 512
#define PCI_PREFIX "/sys/bus/pci/devices/"

/* What programs built with _FORTIFY_SOURCE, or against glibc before 2.33, call instead. */
int __open_2(const char *path, int flags);
int __open64_2(const char *path, int flags);
int __xstat(int version, const char *path, struct stat *status);
int __xstat64(int version, const char *path, struct stat64 *status);
int __lxstat(int version, const char *path, struct stat *status);
int __lxstat64(int version, const char *path, struct stat64 *status);
int __fxstat(int version, int fd, struct stat *status);
int __fxstat64(int version, int fd, struct stat64 *status);
char *__realpath_chk(const char *path, char *resolved, size_t room);
ssize_t __readlink_chk(const char *path, char *target, size_t length, size_t room);

static bool find_in_host(const char *path, char *buffer)
{
	return this_host()->simulated &&
	       snprintf(buffer, REDIRECT_SIZE, "%s/hosts/%u%s", this_host()->root,
			this_host()->index, path) < REDIRECT_SIZE;
}

/* The real machine's PCI devices stay in view, and are all that a listing shows. */
static bool is_simulated_pci_device(const char *path, char *buffer)
{
	return !strncmp(path, PCI_PREFIX, strlen(PCI_PREFIX)) &&
	       isxdigit((unsigned char)path[strlen(PCI_PREFIX)]) && find_in_host(path, buffer) &&
	       !NEXT(access)(buffer, F_OK);
}

static const char *redirect(const char *path, char *buffer)
{
	static const char *const prefixes[] = {
		"/sys/class/net/bond",	    "/sys/class/infiniband",
		"/sys/class/misc/rdma_cm",  "/sys/module/nvidia_peermem",
		"/dev/infiniband",	    "/proc/sys/kernel/random/boot_id",
		"/sys/devices/system/node", /* must be last: it is only for hosts with NUMA
					       nodes */
	};
	const size_t count = sizeof(prefixes) / sizeof(prefixes[0]);
	const char *volatile given = path; /* may be NULL, whatever the headers promise */

	if (!given || *path != '/')
		return path;
	for (size_t i = 0; i < count; i++)
		if (!strncmp(path, prefixes[i], strlen(prefixes[i])) &&
		    (i < count - 1 || this_host()->has_numa_nodes) && find_in_host(path, buffer))
			return buffer;
	return is_simulated_pci_device(path, buffer) ? buffer : path;
}

#define REDIRECTED(type, name, parameters, ...) \
	EXPORT type name parameters             \
	{                                       \
		char buffer[REDIRECT_SIZE];     \
                                                \
		path = redirect(path, buffer);  \
		return NEXT(name)(__VA_ARGS__); \
	}

#define OPENER(name, parameters, ...)                                      \
	EXPORT int name parameters                                         \
	{                                                                  \
		char buffer[REDIRECT_SIZE];                                \
		va_list arguments;                                         \
		mode_t mode = 0;                                           \
                                                                           \
		va_start(arguments, flags);                                \
		if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) \
			mode = va_arg(arguments, mode_t);                  \
		va_end(arguments);                                         \
		if (device_is_node(path))                                  \
			return device_open(path, flags);                   \
		path = redirect(path, buffer);                             \
		return NEXT(name)(__VA_ARGS__, mode);                      \
	}

/* UCX skips an adapter whose node is not a character device. */
#define STATER(name, parameters, ...)                     \
	EXPORT int name parameters                        \
	{                                                 \
		bool is_node = device_is_node(path);      \
		char buffer[REDIRECT_SIZE];               \
		int result;                               \
                                                          \
		path = redirect(path, buffer);            \
		result = NEXT(name)(__VA_ARGS__);         \
		if (!result && is_node)                   \
			status->st_mode = S_IFCHR | 0666; \
		return result;                            \
	}

/* libibverbs checks that what it opened is the character device that sysfs names. */
#define DESCRIBER(name, parameters, ...)                     \
	EXPORT int name parameters                           \
	{                                                    \
		int result = NEXT(name)(__VA_ARGS__);        \
		dev_t number;                                \
                                                             \
		if (!result && device_number(fd, &number)) { \
			status->st_mode = S_IFCHR | 0666;    \
			status->st_rdev = number;            \
		}                                            \
		return result;                               \
	}

EXPORT int __open_2(const char *path, int flags)
{
	return open(path, flags, 0);
}

EXPORT int __open64_2(const char *path, int flags)
{
	return open64(path, flags, 0);
}

/* clang-format off */
OPENER(open, (const char *path, int flags, ...), path, flags)
OPENER(open64, (const char *path, int flags, ...), path, flags)
OPENER(openat, (int at, const char *path, int flags, ...), at, path, flags)
OPENER(openat64, (int at, const char *path, int flags, ...), at, path, flags)

DESCRIBER(fstat, (int fd, struct stat *status), fd, status)
DESCRIBER(fstat64, (int fd, struct stat64 *status), fd, status)
DESCRIBER(__fxstat, (int version, int fd, struct stat *status), version, fd, status)
DESCRIBER(__fxstat64, (int version, int fd, struct stat64 *status), version, fd, status)

REDIRECTED(FILE *, fopen, (const char *path, const char *mode), path, mode)
REDIRECTED(FILE *, fopen64, (const char *path, const char *mode), path, mode)
REDIRECTED(DIR *, opendir, (const char *path), path)
REDIRECTED(int, access, (const char *path, int mode), path, mode)
REDIRECTED(int, faccessat, (int at, const char *path, int mode, int flags), at, path, mode, flags)
STATER(stat, (const char *path, struct stat *status), path, status)
STATER(stat64, (const char *path, struct stat64 *status), path, status)
STATER(lstat, (const char *path, struct stat *status), path, status)
STATER(lstat64, (const char *path, struct stat64 *status), path, status)
STATER(fstatat, (int at, const char *path, struct stat *status, int flags),
	   at, path, status, flags)
STATER(fstatat64, (int at, const char *path, struct stat64 *status, int flags),
	   at, path, status, flags)
REDIRECTED(int, statx,
	   (int at, const char *path, int flags, unsigned int mask, struct statx *status),
	   at, path, flags, mask, status)
STATER(__xstat, (int version, const char *path, struct stat *status),
	   version, path, status)
STATER(__xstat64, (int version, const char *path, struct stat64 *status),
	   version, path, status)
STATER(__lxstat, (int version, const char *path, struct stat *status),
	   version, path, status)
STATER(__lxstat64, (int version, const char *path, struct stat64 *status),
	   version, path, status)
REDIRECTED(char *, realpath, (const char *path, char *resolved), path, resolved)
REDIRECTED(char *, __realpath_chk, (const char *path, char *resolved, size_t room),
	   path, resolved, room)
REDIRECTED(ssize_t, readlink, (const char *path, char *target, size_t length),
	   path, target, length)
REDIRECTED(ssize_t, __readlink_chk, (const char *path, char *target, size_t length, size_t room),
	   path, target, length, room)
REDIRECTED(int, scandir,
	   (const char *path, struct dirent ***list, int (*select)(const struct dirent *),
	    int (*compare)(const struct dirent **, const struct dirent **)),
	   path, list, select, compare)
/* clang-format on */
