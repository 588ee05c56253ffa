/* SPDX-License-Identifier: BSD-2-Clause */
/* The kernel's small text files. */
#ifndef KEEL_BASE_SYSFS_H
#define KEEL_BASE_SYSFS_H

#include "base/compiler.h"

#define KEEL_SYSFS_SIZE 4096
#define KEEL_BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"

/* Returns `text`, which is empty if the file cannot be read. */
KEEL_PRINTF(2, 3) char *keel_sysfs_read(char text[KEEL_SYSFS_SIZE], const char *path_format, ...);

#endif
