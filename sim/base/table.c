/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/base.h"

#include <string.h>

uint32_t table_add(struct table *table, void *item)
{
	uint32_t index = table->count == table->capacity ? table->capacity : table->lowest_free;

	while (index < table->capacity && table->slots[index])
		index++;
	if (index == table->capacity) {
		table->capacity = MAX(16, 2 * index);
		table->slots = reallocate(table->slots, table->capacity, sizeof(void *));
		memset(table->slots + index, 0, (table->capacity - index) * sizeof(void *));
	}
	table->slots[index] = item;
	table->lowest_free = index + 1;
	table->count++;
	return index;
}

void table_remove(struct table *table, uint32_t index)
{
	table->slots[index] = NULL;
	table->lowest_free = MIN(table->lowest_free, index);
	table->count--;
}

void *table_get(const struct table *table, uint32_t index)
{
	return index < table->capacity ? table->slots[index] : NULL;
}
