/* SPDX-License-Identifier: BSD-2-Clause */
/* Lists of host names as Slurm, pdsh and the MPIs write them, held as JSON arrays. */
#ifndef DOCTOR_HOSTLIST_H
#define DOCTOR_HOSTLIST_H

#include "support/support.h"

#define MAX_HOSTS 2048

/* Both add each name once, and end the program at a mistake. `origin` is for that message. */
void hostlist_parse(json_t *names, const char *list, const char *origin);
void hostlist_read(json_t *names, const char *path);

/* Letter case does not matter, and a short name equals every long one that begins with it. */
bool is_same_host(const char *name, const char *other);

/* Sorted, with ranges, such as node[01-04,07]. It lasts until the next call. */
const char *hostlist_text(const json_t *names);

#endif
