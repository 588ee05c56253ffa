/* SPDX-License-Identifier: BSD-2-Clause */
/* What address vectors share with named ones. */
#ifndef KEEL_API_AV_H
#define KEEL_API_AV_H

#include "api/objects.h"

/* These need all locks. The first has endpoints announce a changed address from this index on. */
void keel_av_announce(struct keel_av *av, fi_addr_t lowest);
void keel_av_remove_index(struct keel_av *av, fi_addr_t index);

/* named_av.c. Each process keeps a copy of the shared table in its own `av_table`. */
int keel_named_av_open(struct keel_av *av, struct fi_av_attr *attr);
void keel_named_av_close(struct keel_av *av);

/* Takes the table's lock and then all engines', and brings the copy up to date. */
int keel_named_av_lock(struct keel_av *av);
void keel_named_av_unlock(struct keel_av *av);

/* Needs those locks. Passes on what has been inserted at an index, or removed. */
bool keel_named_av_publish(struct keel_av *av, fi_addr_t index);

/* Without any lock: takes over what other processes have changed. */
void keel_named_av_catch_up(struct keel_av *av);

#endif
