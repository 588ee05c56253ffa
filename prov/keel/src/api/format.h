/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The application's address formats. FI_FORMAT_UNSPEC is keel's 64 bytes, which hold an address or
 * an IP name. The socket formats and FI_ADDR_STR hold only names.
 */
#ifndef KEEL_API_FORMAT_H
#define KEEL_API_FORMAT_H

#include "transport/ip/name.h"

/* For an address whose length the call does not give. */
#define KEEL_ANY_LENGTH SIZE_MAX

bool keel_format_is_known(uint32_t format);

/* AF_UNSPEC unless the format fixes it. */
int keel_format_family(uint32_t format);

/* The bytes that an address takes in an array, whether it is valid or not. */
size_t keel_format_stride(uint32_t format, const void *bytes);

/* Returns what is wrong, possibly in `text`, or NULL. A text's host name is looked up. */
const char *keel_format_read(uint32_t format, const void *bytes, size_t length,
			     struct keel_address *address, char text[KEEL_ADDRESS_TEXT_SIZE]);

/* Writes as much as fits, and returns the whole length. `buffer` may be NULL. */
size_t keel_format_write(uint32_t format, const struct keel_address *address, void *buffer,
			 size_t room);

/* The same as fi_getname() does it. Returns 0 or a negative error. */
int keel_format_give(uint32_t format, const struct keel_address *address, void *buffer,
		     size_t *length);

/* Replaces one of an fi_info's addresses. False if memory is short. */
bool keel_format_replace(uint32_t format, const struct keel_address *address, void **bytes,
			 size_t *length);

/* Reads the argument of a call that takes only an IP name. Else reports why, and returns false. */
bool keel_format_read_name(const char *call, uint32_t format, const void *bytes, size_t length,
			   struct keel_address *name);

/* The IP name that an fi_info gives its endpoint: its source, or else the wildcard with port 0. */
bool keel_format_read_source(const struct fi_info *info, struct keel_address *name);

#endif
