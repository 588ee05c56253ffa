/* SPDX-License-Identifier: BSD-2-Clause */
#include "group.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"
#include "progress.h"

int rank, ranks;
static int sockets[MAX_RANKS];

void group_join(int own_rank, int count, const int *links)
{
	rank = own_rank;
	ranks = count;
	memcpy(sockets, links, count * sizeof(*links));
}

static void hear(int from, void *data, size_t size, bool quiet)
{
	for (;;) {
		ssize_t got =
			recv(sockets[from], data, size, MSG_TRUNC | (quiet ? 0 : MSG_DONTWAIT));

		if (got == (ssize_t)size)
			return;
		if (got > 0)
			FAIL("rank %d is at another meeting point", from);
		if (!got || (errno != EAGAIN && errno != EINTR))
			_exit(EXIT_ABANDONED);
		if (!quiet && !progress())
			sched_yield();
	}
}

static void exchange(const void *own, void *all, size_t size, bool quiet)
{
	for (int other = 0; other < ranks; other++)
		if (other != rank && send(sockets[other], own, size, MSG_NOSIGNAL) != (ssize_t)size)
			_exit(EXIT_ABANDONED);
	for (int other = 0; other < ranks; other++) {
		char *slot = (char *)all + other * size;

		if (other == rank)
			memmove(slot, own, size);
		else
			hear(other, slot, size, quiet);
	}
}

void gather(const void *own, void *all, size_t size_each)
{
	exchange(own, all, size_each, false);
}

static uint64_t value_of(int root, uint64_t value, bool quiet)
{
	uint64_t all[MAX_RANKS] = {0};

	exchange(&value, all, sizeof(value), quiet);
	return all[root];
}

uint64_t broadcast(int root, uint64_t value)
{
	return value_of(root, value, false);
}

uint64_t quiet_broadcast(int root, uint64_t value)
{
	return value_of(root, value, true);
}

void barrier(void)
{
	broadcast(0, 0);
}

void quiet_barrier(void)
{
	quiet_broadcast(0, 0);
}

uint64_t sum_over_ranks(uint64_t value)
{
	uint64_t all[MAX_RANKS] = {0}, sum = 0;

	gather(&value, all, sizeof(value));
	for (int other = 0; other < ranks; other++)
		sum += all[other];
	return sum;
}
