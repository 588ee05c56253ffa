/* SPDX-License-Identifier: BSD-2-Clause */
/* The virtual clock, and what stands in for base/service.c: each node's timers and sockets. */
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "model.h"
#include "transport/shm/shm.h"

#define MOST_WATCHES 256
#define MOST_STEPS 5000000

struct node nodes[MOST_NODES], *running;
int node_count;
bool verbose;

static uint64_t now, random_state, episode_seed;
static struct keel_service own_events;
static struct {
	struct keel_watch *watch;
	struct node *node;
} watches[MOST_WATCHES];
static size_t watch_count, steps;
static bool sockets_changed; /* since a poll found none readable */

void note(const char *format, ...)
{
	va_list arguments;

	if (!verbose)
		return;
	printf("%12.6f ", (double)now / KEEL_SECOND);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

void fail(const char *format, ...)
{
	va_list arguments;

	printf("FAIL at %.6f s: ", (double)now / KEEL_SECOND);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	printf("\nTo see each step, run it with --episode %ju\n", (uintmax_t)episode_seed);
	fflush(stdout);
	_Exit(EXIT_FAILURE);
}

static uint64_t random_bits(void)
{
	random_state = random_state * UINT64_C(6364136223846793005) + 1;
	return (random_state ^ random_state >> 29) * KEEL_HASH_MULTIPLIER;
}

uint64_t random_below(uint64_t limit)
{
	return (unsigned __int128)random_bits() * limit >> 64;
}

bool one_in(uint64_t count)
{
	return !random_below(count);
}

uint64_t random_time(uint64_t shortest, uint64_t longest)
{
	uint64_t top = longest >> random_below(64 - __builtin_clzll(longest / shortest));

	return top - random_below(top / 2 + 1);
}

void world_reset(uint64_t seed)
{
	CHECK(RB_EMPTY(&own_events.timers) && !watch_count, "an event has outlived its episode");
	episode_seed = seed;
	random_state = keel_hash(seed);
	now = KEEL_SECOND;
	steps = 0;
}

static int compare_timers(const struct keel_timer *one, const struct keel_timer *other)
{
	return (one->due > other->due) - (one->due < other->due);
}

// NOLINTNEXTLINE: the analyser cannot know the tree's invariants
RB_GENERATE_INTERNAL(keel_timers, keel_timer, node, compare_timers, KEEL_UNUSED static)

void keel_timer_cancel(struct keel_service *service, struct keel_timer *timer)
{
	if (timer->due)
		RB_REMOVE(keel_timers, &service->timers, timer);
	timer->due = 0;
}

/* Of two timers for one moment the later gets the next nanosecond, so addresses decide nothing. */
void keel_timer_start(struct keel_service *service, struct keel_timer *timer, uint64_t delay)
{
	keel_timer_cancel(service, timer);
	for (timer->due = now + delay; RB_INSERT(keel_timers, &service->timers, timer);)
		timer->due++;
}

void event_start(struct keel_timer *event, uint64_t delay)
{
	keel_timer_start(&own_events, event, delay);
}

void event_cancel(struct keel_timer *event)
{
	keel_timer_cancel(&own_events, event);
}

/* Only a passive endpoint has a thread of its own, and the model opens none. */
int keel_service_start(struct keel_service *service KEEL_UNUSED, struct keel_lock *lock KEEL_UNUSED)
{
	return -FI_ENOSYS;
}

void keel_service_stop(struct keel_service *service KEEL_UNUSED)
{
}

int keel_service_watch(struct keel_service *service KEEL_UNUSED, struct keel_watch *watch)
{
	CHECK(watch_count < MOST_WATCHES, "too many sockets");
	sockets_changed = true;
	watches[watch_count].watch = watch;
	watches[watch_count++].node = running;
	return fcntl(watch->fd, F_SETFL, O_NONBLOCK);
}

void keel_service_unwatch(struct keel_service *service KEEL_UNUSED, struct keel_watch *watch)
{
	for (size_t i = 0; i < watch_count; i++)
		if (watches[i].watch == watch)
			watches[i] = watches[--watch_count];
	sockets_changed = true;
}

/* Nobody asks the model's engines, and a socket for each would only slow it down. */
void keel_inquiry_open(struct keel_inquiry *inquiry KEEL_UNUSED,
		       struct keel_service *service KEEL_UNUSED,
		       keel_inquiry_answer *answer KEEL_UNUSED)
{
}

void keel_inquiry_close(struct keel_inquiry *inquiry KEEL_UNUSED)
{
}

void hang_up_sockets(const struct node *node)
{
	/* A listener that pauses is not watched, and its connections must be reset too. */
	struct keel_timer *pause = &node->interface->shm.resume_listening;

	running = &nodes[node->index];
	if (pause->due)
		pause->expired(pause);
	running = NULL;
	/* A connection whose HELLO waits for the worker is no longer watched. */
	for (struct keel_shm_request request; keel_shm_take_request(node->interface, &request);)
		keel_shm_free_request(&request);
	for (size_t i = watch_count; i--;) {
		if (watches[i].node != node)
			continue;
		/* The end of a process also resets the connections that it had not accepted yet. */
		for (int fd; (fd = accept(watches[i].watch->fd, NULL, NULL)) >= 0;)
			close(fd);
		shutdown(watches[i].watch->fd, SHUT_RDWR);
		watches[i] = watches[--watch_count];
	}
	sockets_changed = true;
}

static uint64_t service_time(const struct node *node)
{
	return node->life == DEAD || !node->resources
		       ? UINT64_MAX
		       : MAX(node->stopped_until, node->service_ready);
}

static void enter_service(struct node *node)
{
	running = node;
	keel_lock_acquire(&node->resources->lock);
}

/* A real service thread also has to wait for a processor. */
static void leave_service(struct node *node)
{
	keel_lock_release(&node->resources->lock);
	running = NULL;
	node->service_ready =
		now + (one_in(200) ? random_time(KEEL_MICROSECOND, 20 * KEEL_MILLISECOND) : 0);
	application_wake(node);
}

static bool serve_a_socket(void)
{
	struct pollfd sockets[MOST_WATCHES];
	size_t count = watch_count, first;

	for (size_t i = 0; i < count; i++)
		sockets[i] = (struct pollfd){watches[i].watch->fd, POLLIN, 0};
	sockets_changed = poll(sockets, count, 0) > 0;
	first = sockets_changed ? random_below(count) : 0;
	for (size_t i = 0; i < count && sockets_changed; i++) {
		size_t each = (first + i) % count;
		struct node *node = watches[each].node;

		if (!sockets[each].revents || service_time(node) > now)
			continue;
		enter_service(node);
		watches[each].watch->readable(watches[each].watch);
		leave_service(node);
		return true;
	}
	return false;
}

/* Runs the next timer or event, if one is due by `end`. */
static bool step(uint64_t end)
{
	struct keel_timer *timer = RB_MIN(keel_timers, &own_events.timers);
	uint64_t due = timer ? timer->due : UINT64_MAX;
	struct node *owner = NULL;

	CHECK(++steps < MOST_STEPS, "the episode goes round in circles");
	if (sockets_changed && serve_a_socket())
		return true;
	FOR_EACH_NODE(node) {
		struct keel_timer *first =
			node->resources ? RB_MIN(keel_timers, &node->resources->service.timers)
					: NULL;

		if (first && MAX(first->due, service_time(node)) < due) {
			due = MAX(first->due, service_time(node));
			timer = first;
			owner = node;
		}
	}
	if (!timer || due > end)
		return false;
	now = MAX(now + 1, due);
	timer->lateness = now - timer->due;
	keel_timer_cancel(owner ? &owner->resources->service : &own_events, timer);
	if (owner)
		enter_service(owner);
	timer->expired(timer);
	if (owner)
		leave_service(owner);
	return true;
}

void run_for(uint64_t time)
{
	uint64_t end = now + time;

	while (step(end))
		continue;
	now = MAX(now, end);
}

bool is_short(enum shortage shortage)
{
	return running && running->short_until[shortage] > now;
}

void *allocate(size_t size)
{
	void *memory = reallocarray(NULL, 1, MAX(size, 1));

	CHECK(memory, "out of memory");
	return memset(memory, 0, size);
}

/* The linker sends the provider's calls of these functions here. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

WRAP(clock_gettime);
int __wrap_clock_gettime(clockid_t clock KEEL_UNUSED, struct timespec *time)
{
	*time = keel_timespec(now);
	return 0;
}

/* Only a closing endpoint sleeps. The rest of the job goes on meanwhile. */
WRAP(nanosleep);
int __wrap_nanosleep(const struct timespec *span, struct timespec *left KEEL_UNUSED)
{
	struct node *sleeper = running;

	running = NULL;
	run_for(span->tv_nsec * (1 + random_below(16)));
	while (sleeper->stopped_until > now)
		run_for(sleeper->stopped_until - now);
	running = sleeper;
	return 0;
}

WRAP(sched_yield);
int __wrap_sched_yield(void)
{
	return 0;
}

/* Ids decide whose handshake stands. Sockets' names decide nothing, and must not collide. */
WRAP(getrandom);
ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned int flags)
{
	if (size != sizeof(uint64_t))
		return __real_getrandom(bytes, size, flags);
	memcpy(bytes, &(uint64_t){random_bits() | 1}, size);
	return (ssize_t)size;
}

WRAP(malloc);
void *__wrap_malloc(size_t size)
{
	return is_short(SHORT_OF_HEAP) ? (errno = ENOMEM, NULL) : __real_malloc(size);
}

WRAP(calloc);
void *__wrap_calloc(size_t count, size_t size)
{
	return is_short(SHORT_OF_HEAP) ? (errno = ENOMEM, NULL) : __real_calloc(count, size);
}

WRAP(keel_report);
void __wrap_keel_report(const char *format, ...)
{
	char line[KEEL_MESSAGE_SIZE];
	va_list arguments;

	if (!verbose)
		return;
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	note("node %d says: %s", running ? running->index : -1, line);
}

WRAP(keel_shm_map_segment);
void *__wrap_keel_shm_map_segment(int fd, size_t size)
{
	if (!is_short(SHORT_OF_DESCRIPTORS) || one_in(2))
		return __real_keel_shm_map_segment(fd, size);
	errno = EMFILE;
	return NULL;
}

WRAP(send);
ssize_t __wrap_send(int fd, const void *bytes, size_t size, int flags)
{
	sockets_changed = true;
	return __real_send(fd, bytes, size, flags);
}

WRAP(keel_shm_dial);
int __wrap_keel_shm_dial(const struct keel_address *address)
{
	sockets_changed = true;
	return is_short(WITHOUT_SOCKETS) ? -ECONNREFUSED : __real_keel_shm_dial(address);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
