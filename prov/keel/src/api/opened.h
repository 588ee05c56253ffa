/* SPDX-License-Identifier: BSD-2-Clause */
/* The process's open fabrics and domains, which fi_getinfo reports and which hints may name. */
#ifndef KEEL_API_OPENED_H
#define KEEL_API_OPENED_H

#include "base/compiler.h"

struct keel_opened {
	struct keel_opened *next;
	struct fid *fid;
};

void keel_opened_add(struct keel_opened *entry, struct fid *fid);
void keel_opened_remove(struct keel_opened *entry);

/* The oldest object that `matches` accepts, or NULL. */
struct fid *keel_opened_find(bool (*matches)(struct fid *fid, const void *argument),
			     const void *argument);

/* Safe for a pointer to another provider's object, or to one that has been closed. */
bool keel_is_open(const void *object, size_t fclass);

#endif
