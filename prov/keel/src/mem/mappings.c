/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mappings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

/* PROCMAP_QUERY, from Linux 6.11. The headers that keel is built with may be older. */
struct query {
	uint64_t size, flags, address;
	uint64_t start, end, rights, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY _IOWR('f', 17, struct query)
#define QUERY_OR_NEXT 0x10
#define RIGHTS_READ 0x01
#define RIGHTS_WRITE 0x02
#define RIGHTS_SHARED 0x08

/* The kernel formats as many lines as a read asks for, and most searches end early. */
#define READ_SIZE 1024

static bool is_own(bool shared, uint64_t inode, const char *name)
{
	/* Anonymous huge pages have a file, but one that nobody can open. */
	return !shared && (!inode || !strcmp(name, "/anon_hugepage (deleted)"));
}

bool keel_mappings_open(struct keel_mappings *mappings)
{
	mappings->fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
	mappings->by_text = false;
	mappings->passed = mappings->next = mappings->length = 0;
	return mappings->fd >= 0;
}

void keel_mappings_close(struct keel_mappings *mappings)
{
	close(mappings->fd);
}

static bool ask(struct keel_mappings *mappings, uintptr_t address, struct keel_mapping *mapping)
{
	struct query query = {
		.size = sizeof(query),
		.flags = QUERY_OR_NEXT,
		.address = address,
		.name_size = sizeof(mappings->text),
		.name = (uintptr_t)mappings->text,
	};

	mappings->text[0] = '\0';
	if (ioctl(mappings->fd, QUERY, &query)) {
		mappings->by_text = errno != ENOENT;
		return false;
	}
	mapping->range = (struct keel_range){query.start, query.end};
	mapping->own = is_own(query.rights & RIGHTS_SHARED, query.inode, mappings->text);
	mapping->rights = (query.rights & RIGHTS_READ ? PROT_READ : 0) |
			  (query.rights & RIGHTS_WRITE ? PROT_WRITE : 0);
	return true;
}

static char *read_line(struct keel_mappings *mappings)
{
	for (;;) {
		char *line = mappings->text + mappings->next;
		size_t left = mappings->length - mappings->next;
		char *end = memchr(line, '\n', left);
		ssize_t added;

		if (end) {
			*end = '\0';
			mappings->next = end + 1 - mappings->text;
			return line;
		}
		memmove(mappings->text, line, left);
		added = read(mappings->fd, mappings->text + left,
			     MIN(READ_SIZE, sizeof(mappings->text) - left));
		mappings->next = 0;
		mappings->length = left + MAX(added, 0);
		if (added <= 0)
			return NULL;
	}
}

static char *next_field(char *field)
{
	field += strcspn(field, " ");
	return field + strspn(field, " ");
}

/* A line is: start-end rights offset device inode name */
static bool scan(struct keel_mappings *mappings, uintptr_t address, struct keel_mapping *mapping)
{
	if (address < mappings->passed) {
		lseek(mappings->fd, 0, SEEK_SET);
		mappings->next = mappings->length = 0;
	}
	for (char *line; (line = read_line(mappings));) {
		char *rights = next_field(line), *inode;

		mapping->range.start = strtoull(line, &line, 16);
		mapping->range.end = *line == '-' ? strtoull(line + 1, NULL, 16) : 0;
		mappings->passed = mapping->range.end;
		if (mapping->range.end <= address)
			continue;
		inode = next_field(next_field(next_field(rights)));
		if (!*inode)
			return false;
		mapping->own =
			is_own(rights[3] != 'p', strtoull(inode, NULL, 10), next_field(inode));
		mapping->rights =
			(rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0);
		return true;
	}
	return false;
}

bool keel_mappings_find(struct keel_mappings *mappings, uintptr_t address,
			struct keel_mapping *mapping)
{
	if (!mappings->by_text && ask(mappings, address, mapping))
		return true;
	return mappings->by_text && scan(mappings, address, mapping);
}
