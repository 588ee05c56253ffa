/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: threads-fabric STACK threads|processes
 *
 * Prints the millions of 8-byte messages a second that two workers pass together. Each has a
 * processor, and a sender and a receiver of its own. Threads open theirs in one domain.
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#define WORKERS 2
#define WARM_UP_SECONDS 0.02
#define SAMPLE_SECONDS 0.1
#define WINDOWS_PER_READING 64 /* of the clock */
#define TIME_LIMIT 60

/* Aligned so that the workers write no common cache line. */
struct worker {
	_Alignas(128) struct endpoint *sender;
	struct endpoint *receiver;
	int index;
	uint64_t messages;
	double rate;
};

static struct {
	pthread_barrier_t barrier;
	struct worker workers[WORKERS];
} * shared;

static void poll_both(struct worker *worker)
{
	poll_one(worker->receiver);
	poll_one(worker->sender);
}

static void pass_window(struct worker *worker)
{
	struct endpoint *sender = worker->sender, *receiver = worker->receiver;
	const size_t size = sizeof(uint64_t);
	uint64_t sent[WINDOW], received[WINDOW] = {0};

	for (int i = 0; i < WINDOW; i++) {
		while (!account_receive(receiver,
					receiver->post_receive(receiver, &received[i], size, i)))
			poll_both(worker);
	}
	for (int i = 0; i < WINDOW; i++) {
		sent[i] = ++worker->messages * WORKERS + worker->index;
		while (!account_send(sender, sender->send(sender, &sent[i], size, i)))
			poll_both(worker);
	}
	while (receiver->pending || sender->pending)
		poll_both(worker);
	if (memcmp(sent, received, sizeof(sent)) != 0)
		errx(EXIT_FAILURE, "a message arrived wrong");
}

/* Both workers start together, so each runs beside the other. */
static double rate_over(struct worker *worker, double seconds)
{
	uint64_t before = worker->messages;
	double start, time;

	pthread_barrier_wait(&shared->barrier);
	start = seconds_now();
	do {
		for (int i = 0; i < WINDOWS_PER_READING; i++)
			pass_window(worker);
	} while ((time = seconds_now() - start) < seconds);
	return (double)(worker->messages - before) / time;
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct address address;

	pin_to_processor(worker->index, true);
	endpoint_address(worker->receiver, &address);
	endpoint_connect(worker->sender, &address);
	rate_over(worker, WARM_UP_SECONDS);
	worker->rate = rate_over(worker, SAMPLE_SECONDS);
	pthread_barrier_wait(&shared->barrier);
	return NULL;
}

/* In the domain of owner, or in a new one. */
static void open_worker(struct worker *worker, const char *stack, struct endpoint *owner)
{
	worker->sender = owner ? endpoint_open_beside(owner)
			       : endpoint_open(stack, "thread-safe", sizeof(uint64_t));
	worker->receiver = endpoint_open_beside(worker->sender);
}

static void close_worker(struct worker *worker)
{
	endpoint_close(worker->receiver);
	endpoint_close(worker->sender);
}

static void run_threads(const char *stack)
{
	struct worker *first = &shared->workers[0], *second = &shared->workers[1];
	pthread_t thread;

	open_worker(first, stack, NULL);
	open_worker(second, stack, first->sender);
	if (pthread_create(&thread, NULL, work, second))
		errx(EXIT_FAILURE, "cannot start a thread");
	work(first);
	pthread_join(thread, NULL);
	close_worker(second);
	close_worker(first);
}

static void run_processes(const char *stack)
{
	pid_t child = fork();
	struct worker *worker = &shared->workers[!child];
	int status;

	if (child < 0)
		err(EXIT_FAILURE, "fork");
	alarm(TIME_LIMIT);
	open_worker(worker, stack, NULL);
	work(worker);
	close_worker(worker);
	if (!child)
		exit(EXIT_SUCCESS);
	if (waitpid(child, &status, 0) < 0 || status)
		errx(EXIT_FAILURE, "the second process failed");
}

int main(int argc, char **argv)
{
	bool threads = argc == 3 && !strcmp(argv[2], "threads");
	pthread_barrierattr_t attributes;

	if (argc != 3 || (!threads && strcmp(argv[2], "processes") != 0))
		errx(2, "arguments: STACK threads|processes");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (shared == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	pthread_barrierattr_init(&attributes);
	pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &attributes, WORKERS);
	shared->workers[1].index = 1;
	alarm(TIME_LIMIT);
	if (threads)
		run_threads(argv[1]);
	else
		run_processes(argv[1]);
	printf("%.3f\n", (shared->workers[0].rate + shared->workers[1].rate) / 1e6);
	return EXIT_SUCCESS;
}
