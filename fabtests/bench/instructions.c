/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends messages under keel-sim, for callgrind to count the host's work or keel-sim the adapter's.
 */
#include <dlfcn.h>
#include <getopt.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "counting.h"
#include "pair.h"
#include "usage.h"

#define SMALL_SIZE sizeof(uint64_t)
#define LARGEST_SIZE (16 << 20)
#define EMPTY_POLLS 16384

/* Enough for every stack's signalled sends, credits and refills to come round several times. */
#define MEASURED_MESSAGES 2048
#define MEASURED_LARGE_MESSAGES 512

static const char usage[] =
	"arguments: [OPTION]... STACK inject|injectdata|senddata, or --version\n"
	"  --size BYTES         of a message; 8 by default\n"
	"  --traffic IN_FLIGHT  print the adapter's counts per message\n"
	"  --neighbour STACK    the receiver uses this stack, and has a second peer that does\n"
	"  --setting NAME=TEXT  a variable that all but the sender see";

struct options {
	const char *stack, *call, *neighbour_stack;
	char *setting;
	size_t size, traffic_in_flight;
};

/* Shows that the counts of locks, allocations and system calls would see one of each. */
static MEASURED void measured_control(void)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static volatile _Atomic int word;
	void *volatile memory = malloc(1);

	free(memory);
	pthread_mutex_lock(&mutex);
	pthread_mutex_unlock(&mutex);
	word++;
	getppid();
}

static size_t measured_messages(const struct pair *pair)
{
	return pair->size < LARGE_SIZE ? MEASURED_MESSAGES : MEASURED_LARGE_MESSAGES;
}

static void warm_up(struct pair *pair, size_t in_flight)
{
	pair_exchange(pair, measured_messages(pair) / 2, in_flight);
	wait_for_idle_adapters();
}

/* The adapter must confirm that a large message went whole, from a buffer that stayed registered.
 */
static void exchange_measured(struct pair *pair, size_t in_flight)
{
	size_t messages = measured_messages(pair);
	bool large = pair->size >= LARGE_SIZE;
	long registrations = large ? adapter_counter("registrations") : 0;
	long reads = large ? adapter_counter("payload_dma_reads") : 0;

	pair_exchange(pair, messages, in_flight);
	wait_for_idle_adapters();
	if (!large)
		return;
	if (adapter_counter("registrations") != registrations)
		errx(EXIT_FAILURE, "memory was registered after the warm-up: no cache is at work");
	if ((adapter_counter("payload_dma_reads") - reads) / messages > pair->size / LARGE_SIZE)
		errx(EXIT_FAILURE, "the messages were copied in fragments, not sent by rendezvous");
}

static void count_messages(struct pair *pair, const char *name, size_t in_flight)
{
	warm_up(pair, in_flight);
	CALLGRIND_ZERO_STATS;
	exchange_measured(pair, in_flight);
	dump_counts(name, (int)measured_messages(pair));
}

static void count_empty_polls(struct pair *pair)
{
	pair_settle(pair);
	CALLGRIND_ZERO_STATS;
	pair_poll_idly(pair, EMPTY_POLLS);
	dump_counts("empty", EMPTY_POLLS);
}

static void count_instructions(struct pair *pair)
{
	count_messages(pair, "window", WINDOW);
	count_messages(pair, "single", 1);
	count_empty_polls(pair);
	measured_control();
	dump_counts("control", 1);
}

static void count_traffic(struct pair *pair, size_t in_flight)
{
	static const char *const names[] = {"wqes", "doorbells",    "blueflame_posts",
					    "cqes", "wire_packets", "payload_dma_reads"};
	long before[sizeof(names) / sizeof(names[0])];

	pair->waits_before_sends = true;
	warm_up(pair, in_flight);
	for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
		before[i] = adapter_counter(names[i]);
	exchange_measured(pair, in_flight);
	for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
		printf("figure %s %.6f\n", names[i],
		       (double)(adapter_counter(names[i]) - before[i]) / measured_messages(pair));
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{"size", required_argument, NULL, 's'},
		{"traffic", required_argument, NULL, 't'},
		{"neighbour", required_argument, NULL, 'n'},
		{"setting", required_argument, NULL, 'e'},
		{"version", no_argument, NULL, 'v'},
		{0},
	};
	struct options options = {.size = SMALL_SIZE};

	for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		switch (letter) {
		case 's':
			options.size = parse_number(optarg, SMALL_SIZE, LARGEST_SIZE);
			break;
		case 't':
			options.traffic_in_flight = parse_number(optarg, 1, WINDOW);
			if (WINDOW % options.traffic_in_flight)
				errx(2, "the messages in flight must divide %d", WINDOW);
			break;
		case 'n':
			options.neighbour_stack = optarg;
			break;
		case 'e':
			options.setting = optarg;
			break;
		case 'v':
			print_library_version();
			exit(EXIT_SUCCESS);
		default:
			errx(2, "%s", usage);
		}
	}
	if (argc - optind != 2)
		errx(2, "%s", usage);
	options.stack = argv[optind];
	options.call = argv[optind + 1];
	return options;
}

/* It sends as much as a warm-up does, so that the receiver takes it for a busy peer. */
static struct endpoint *add_neighbour(const struct options *options, struct endpoint *receiver)
{
	struct endpoint *neighbour =
		endpoint_open(options->neighbour_stack, options->call, SMALL_SIZE);
	struct pair pair = pair_connect(neighbour, receiver, SMALL_SIZE);

	warm_up(&pair, WINDOW);
	pair_settle(&pair);
	return neighbour;
}

int main(int argc, char **argv)
{
	struct options options = parse_options(argc, argv);
	struct endpoint *sender, *receiver, *neighbour = NULL;
	struct pair pair;

	if (!dlsym(RTLD_DEFAULT, "keel_sim_wait_idle"))
		errx(EXIT_FAILURE, "run this under keel-sim");
	ignore_yields();
	sender = endpoint_open(options.stack, options.call, options.size);
	if (options.setting)
		putenv(options.setting);
	receiver = endpoint_open(options.neighbour_stack ? options.neighbour_stack : options.stack,
				 options.call, options.size);
	if (options.neighbour_stack)
		neighbour = add_neighbour(&options, receiver);
	pair = pair_connect(sender, receiver, options.size);

	if (options.traffic_in_flight)
		count_traffic(&pair, options.traffic_in_flight);
	else
		count_instructions(&pair);

	endpoint_close(sender);
	if (neighbour)
		endpoint_close(neighbour);
	endpoint_close(receiver);
	return EXIT_SUCCESS;
}
