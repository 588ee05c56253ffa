/* SPDX-License-Identifier: BSD-2-Clause */
#include "churn.h"

#include <err.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* An area has the outgoing buffer in its first half, and the incoming one in its second. */
#define HALF ((size_t)128 << 10)
#define SIZE (2 * HALF)
#define SHORTEST (HALF / 2)

#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MUST(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "%s", #condition))

struct area {
	uint8_t *bytes;
	int fd;
};

struct way {
	const char *name;
	void (*create)(struct area *area);
	void (*replace)(struct area *area); /* at the same address if it can */
	void (*destroy)(struct area *area);
	bool main_thread_only;
};

static uint8_t *map(void *address, int flags, int fd)
{
	void *bytes = mmap(address, SIZE, WRITABLE, flags, fd, 0);

	MUST(bytes != MAP_FAILED);
	return bytes;
}

static void create_anonymous(struct area *area)
{
	area->bytes = map(NULL, ANONYMOUS, -1);
}

static void unmap(struct area *area)
{
	MUST(!munmap(area->bytes, SIZE));
}

static void by_munmap(struct area *area)
{
	unmap(area);
	area->bytes = map(area->bytes, ANONYMOUS, -1);
}

static void by_system_call(struct area *area)
{
	MUST(!syscall(SYS_munmap, area->bytes, SIZE));
	area->bytes = map(area->bytes, ANONYMOUS, -1);
}

static void by_map_fixed(struct area *area)
{
	map(area->bytes, ANONYMOUS | MAP_FIXED, -1);
}

static void move(uint8_t *from, uint8_t *to)
{
	MUST(mremap(from, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

static void by_mremap_onto(struct area *area)
{
	move(map(NULL, ANONYMOUS, -1), area->bytes);
}

static void by_mremap_away(struct area *area)
{
	struct area elsewhere = {map(NULL, ANONYMOUS, -1), -1};

	move(area->bytes, elsewhere.bytes);
	area->bytes = map(area->bytes, ANONYMOUS, -1);
	unmap(&elsewhere);
}

/* Only a part of each buffer. */
static void by_madvise(struct area *area)
{
	MUST(!madvise(area->bytes, HALF / 2, MADV_DONTNEED));
	MUST(!madvise(area->bytes + HALF, HALF / 2, MADV_DONTNEED));
}

static void raise_break(struct area *area)
{
	area->bytes = sbrk(SIZE);
	MUST(area->bytes != (void *)-1);
}

/* Unless malloc() has put something above it meanwhile. */
static void lower_break(struct area *area)
{
	if (sbrk(0) == area->bytes + SIZE)
		MUST(!brk(area->bytes));
}

static void by_brk(struct area *area)
{
	lower_break(area);
	raise_break(area);
}

static void *attach(void *address, int flags)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	void *bytes;

	MUST(id >= 0);
	bytes = shmat(id, address, flags);
	/* The other thread may have taken the address. */
	if (bytes == (void *)-1)
		bytes = shmat(id, NULL, 0);
	MUST(!shmctl(id, IPC_RMID, NULL) && bytes != (void *)-1);
	return bytes;
}

static void create_segment(struct area *area)
{
	area->bytes = attach(NULL, 0);
}

static void detach(struct area *area)
{
	MUST(!shmdt(area->bytes));
}

static void by_shmdt(struct area *area)
{
	detach(area);
	area->bytes = attach(area->bytes, 0);
}

static void by_shmat(struct area *area)
{
	MUST(attach(area->bytes, SHM_REMAP) == area->bytes);
}

static void allocate(struct area *area)
{
	area->bytes = malloc(SIZE);
	MUST(area->bytes);
}

static void release(struct area *area)
{
	free(area->bytes);
}

static void by_free(struct area *area)
{
	release(area);
	allocate(area);
}

static void create_file(struct area *area, int flags)
{
	area->fd = memfd_create("churn", MFD_CLOEXEC);
	MUST(area->fd >= 0 && !ftruncate(area->fd, SIZE));
	area->bytes = map(NULL, flags, area->fd);
}

static void create_shared_file(struct area *area)
{
	create_file(area, MAP_SHARED);
}

static void create_private_file(struct area *area)
{
	create_file(area, MAP_PRIVATE);
}

static void by_truncation(struct area *area)
{
	MUST(!ftruncate(area->fd, 0) && !ftruncate(area->fd, SIZE));
}

static void close_file(struct area *area)
{
	unmap(area);
	close(area->fd);
}

/* The parent writes while the child lives, which is when copy-on-write would move its pages. */
static void by_fork(struct area *area)
{
	int gate[2], status;
	pid_t child;
	char byte = 0;

	MUST(!pipe(gate));
	child = fork();
	MUST(child >= 0);
	if (!child) {
		close(gate[1]);
		status = read(gate[0], &byte, 1) != 1;
		memset(area->bytes, 0xcc, SIZE);
		_exit(status);
	}
	memset(area->bytes, 0, SIZE);
	MUST(write(gate[1], &byte, 1) == 1);
	MUST(waitpid(child, &status, 0) == child && !status);
	close(gate[0]);
	close(gate[1]);
}

static const struct way ways[] = {
	{"munmap", create_anonymous, by_munmap, unmap, false},
	{"munmap as a system call", create_anonymous, by_system_call, unmap, false},
	{"MAP_FIXED", create_anonymous, by_map_fixed, unmap, false},
	{"mremap onto it", create_anonymous, by_mremap_onto, unmap, false},
	{"mremap away", create_anonymous, by_mremap_away, unmap, false},
	{"madvise", create_anonymous, by_madvise, unmap, false},
	/* The main thread's malloc() moves the break too, and nothing locks it. */
	{"brk", raise_break, by_brk, lower_break, true},
	{"shmdt", create_segment, by_shmdt, detach, false},
	{"shmat with SHM_REMAP", create_anonymous, by_shmat, detach, false},
	{"free", allocate, by_free, release, false},
	{"truncation, shared", create_shared_file, by_truncation, close_file, false},
	{"truncation, private", create_private_file, by_truncation, close_file, false},
	{"fork", create_anonymous, by_fork, unmap, false},
};

#define WAYS (sizeof(ways) / sizeof(ways[0]))

static struct {
	atomic_uint trials, same_address, wrong;
} tally[WAYS];

struct worker {
	const struct churn *churn;
	int thread;
	uint64_t random; /* the same on both ranks */
};

static uint64_t draw(uint64_t *state)
{
	*state = *state * UINT64_C(6364136223846793005) + 1;
	return *state >> 24;
}

static void fill(uint8_t *bytes, size_t length, uint64_t state)
{
	for (size_t i = 0; i < length; i += sizeof(state)) {
		draw(&state);
		memcpy(bytes + i, &state, length - i < sizeof(state) ? length - i : sizeof(state));
	}
}

static bool exchange(struct worker *worker, uint8_t *bytes, size_t length, uint8_t *expected)
{
	uint64_t seed = draw(&worker->random) << 1;
	int rank = worker->churn->rank;

	fill(bytes, length, seed + rank);
	fill(expected, length, seed + !rank);
	memset(bytes + HALF, 0, length);
	worker->churn->exchange(worker->thread, bytes, bytes + HALF, length);
	return !memcmp(bytes + HALF, expected, length);
}

static void try_way(struct worker *worker, size_t index, uint8_t *expected)
{
	const struct way *way = &ways[index];
	size_t offset = draw(&worker->random) % 8192;
	size_t length = SHORTEST + draw(&worker->random) % (HALF - SHORTEST - offset);
	struct area area = {0};
	uintptr_t before;

	way->create(&area);
	tally[index].wrong += !exchange(worker, area.bytes + offset, length, expected);
	before = (uintptr_t)area.bytes;
	way->replace(&area);
	tally[index].trials++;
	tally[index].same_address += (uintptr_t)area.bytes == before;
	/* The second would show a registration that the first had left stale. */
	for (int i = 0; i < 2; i++)
		tally[index].wrong += !exchange(worker, area.bytes + offset, length, expected);
	way->destroy(&area);
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	uint8_t *expected = malloc(HALF);

	MUST(expected);
	for (int round = 0; round < worker->churn->rounds; round++) {
		size_t order[WAYS] = {0};

		for (size_t i = 0; i < WAYS; i++) {
			size_t other = draw(&worker->random) % (i + 1);

			order[i] = order[other];
			order[other] = i;
		}
		for (size_t i = 0; i < WAYS; i++)
			if (!worker->thread || !ways[order[i]].main_thread_only)
				try_way(worker, order[i], expected);
	}
	free(expected);
	return NULL;
}

uint64_t churn_run(const struct churn *churn)
{
	struct worker workers[CHURN_THREADS];
	pthread_t threads[CHURN_THREADS];
	uint64_t wrong = 0;

	/* Otherwise glibc soon stops giving areas of this size back to the kernel. */
	mallopt(M_MMAP_THRESHOLD, HALF);
	for (int i = 0; i < CHURN_THREADS; i++)
		workers[i] = (struct worker){churn, i, churn->seed * CHURN_THREADS + i};
	for (int i = 1; i < CHURN_THREADS; i++)
		MUST(!pthread_create(&threads[i], NULL, work, &workers[i]));
	work(&workers[0]);
	for (int i = 1; i < CHURN_THREADS; i++)
		MUST(!pthread_join(threads[i], NULL));
	for (size_t i = 0; i < WAYS; i++) {
		printf("%-24s %3u times, %3u at the same address, %3u wrong messages\n",
		       ways[i].name, tally[i].trials, tally[i].same_address, tally[i].wrong);
		wrong += tally[i].wrong;
	}
	fflush(stdout);
	return wrong;
}
