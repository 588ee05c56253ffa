/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends messages under keel-sim, for callgrind to count the host's work or keel-sim the adapter's.
 */
#include <dlfcn.h>
#include <getopt.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "counting.h"
#include "pair.h"
#include "usage.h"

#define SMALL_SIZE sizeof(uint64_t)
#define LARGEST_SIZE (16 << 20)
#define EMPTY_POLLS 16384

/* Enough for every stack's signalled sends, credits and refills to come round several times. */
#define MEASURED_MESSAGES 2048
#define MEASURED_LARGE_MESSAGES 512

/* The adapters of adapters.topo. */
#define SENDER_ADAPTER "mlx5_0"
#define RECEIVER_ADAPTER "mlx5_1"
#define COMMON_ADAPTER "mlx5_2"

static const char usage[] =
	"arguments: [OPTION]... STACK CALL, or --version\n"
	"  CALL                 inject, injectdata, senddata, shared-cq, counter, readfrom,\n"
	"                       thread-safe, hmem, put or get\n"
	"  --size BYTES         of a message; 8 by default\n"
	"  --traffic IN_FLIGHT  print the adapter's counts per message\n"
	"  --dc                 the messages must go by DC\n"
	"  --neighbour STACK    the receiver uses this stack, and has a second peer that does\n"
	"  --setting NAME=TEXT  a variable that all but the sender see\n"
	"  --second-adapter     keel's messages cross each side's second adapter; this needs\n"
	"                       adapters.topo";

struct options {
	const char *stack, *call, *neighbour_stack;
	char *setting;
	size_t size, traffic_in_flight;
	bool second_adapter, dc;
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

/*
 * The adapter must confirm that a large message went whole, from a buffer that stayed registered.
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
	hold_timers();
	CALLGRIND_ZERO_STATS;
	exchange_measured(pair, in_flight);
	release_timers();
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
	warm_up(pair, WINDOW);
	pair_settle(pair);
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
		{"second-adapter", no_argument, NULL, 'a'},
		{"dc", no_argument, NULL, 'd'},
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
		case 'a':
			options.second_adapter = true;
			break;
		case 'd':
			options.dc = true;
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

static void count(const struct options *options, struct pair *pair)
{
	if (options->traffic_in_flight)
		count_traffic(pair, options->traffic_in_flight);
	else
		count_instructions(pair);
}

/* It sends as much as a warm-up does, so that the receiver takes it for a busy peer. */
static struct pair add_neighbour(const struct options *options, const char *stack,
				 struct endpoint *receiver)
{
	struct endpoint *neighbour = endpoint_open(stack, options->call, SMALL_SIZE);
	struct pair pair = pair_connect(neighbour, receiver, SMALL_SIZE);

	warm_up(&pair, WINDOW);
	pair_settle(&pair);
	return pair;
}

static void expect_counter(struct endpoint *endpoint, const char *name, uint64_t expected)
{
	uint64_t value;

	if (!endpoint->keel_counter)
		errx(EXIT_FAILURE, "only keel has the counter %s", name);
	value = endpoint->keel_counter(endpoint, name);
	if (value != expected)
		errx(EXIT_FAILURE, "keel's %s is %ju, not %ju", name, (uintmax_t)value,
		     (uintmax_t)expected);
}

static void expect_dc(const struct pair *pair)
{
	struct endpoint *sender = pair->sender;
	long wqes = adapter_counter("dc_wqes");

	if ((uint64_t)wqes < pair->messages ||
	    (sender->keel_counter && sender->keel_counter(sender, "dc_packets") < pair->messages))
		errx(EXIT_FAILURE, "not all messages went by DC");
	printf("%ld of %ld WQEs on DC had the short address vector\n",
	       adapter_counter("dc_short_wqes"), wqes);
}

static void run_one_pair(const struct options *options)
{
	const char *neighbour_stack = options->neighbour_stack;
	struct endpoint *sender, *receiver, *neighbour = NULL;
	struct pair pair;

	sender = endpoint_open(options->stack, options->call, options->size);
	if (options->setting)
		putenv(options->setting);
	receiver = endpoint_open(neighbour_stack ? neighbour_stack : options->stack, options->call,
				 options->size);
	if (neighbour_stack)
		neighbour = add_neighbour(options, neighbour_stack, receiver).sender;
	pair = pair_connect(sender, receiver, options->size);
	/* Otherwise UCX's DCI would fill up, and every send would take the way of pending ones. */
	pair.reaps_each_send = options->dc && !sender->keel_counter;
	if (sender->rma)
		pair_use_rma(&pair, !strcmp(options->call, "get"));

	count(options, &pair);
	if (sender->rma && sender->keel_counter)
		expect_counter(sender, "rma_by_adapter", pair.messages);
	if (options->dc)
		expect_dc(&pair);

	endpoint_close(sender);
	if (neighbour)
		endpoint_close(neighbour);
	endpoint_close(receiver);
}

/* The senders have one CQ and the receivers another, so a round ends only if that CQ serves it. */
static void run_on_shared_cqs(const struct options *options)
{
	struct endpoint *sender = endpoint_open(options->stack, options->call, options->size);
	struct endpoint *receiver = endpoint_open(options->stack, options->call, options->size);
	struct endpoint *twin_sender = endpoint_open_beside(sender);
	struct endpoint *twin_receiver = endpoint_open_beside(receiver);
	struct pair pair = pair_connect(sender, receiver, options->size);
	struct pair twin = pair_connect(twin_sender, twin_receiver, options->size);

	pair.twin = &twin;
	count(options, &pair);
	expect_counter(sender, "fabric_bytes", pair.messages * pair.size);
	expect_counter(twin_sender, "fabric_bytes", pair.messages * pair.size);

	endpoint_close(twin_sender);
	endpoint_close(sender);
	endpoint_close(twin_receiver);
	endpoint_close(receiver);
}

/*
 * An endpoint with an adapter of its own and one that both sides have. Its first traffic is with a
 * neighbour on the former. Returns the two, with the endpoint as the receiver.
 */
static struct pair open_on_two_adapters(const struct options *options, const char *own_adapter)
{
	struct endpoint *endpoint;
	struct pair pair;
	char both[32];

	snprintf(both, sizeof(both), "%s," COMMON_ADAPTER, own_adapter);
	setenv("FI_KEEL_DEVICE", both, 1);
	endpoint = endpoint_open(options->stack, options->call, options->size);
	setenv("FI_KEEL_DEVICE", own_adapter, 1);
	pair = add_neighbour(options, options->stack, endpoint);
	pair_reply(&pair);
	return pair;
}

/* A rail counts the bytes that its endpoint sent, which is why each receiver replies once. */
static void run_on_second_adapter(const struct options *options)
{
	struct pair sides[] = {open_on_two_adapters(options, SENDER_ADAPTER),
			       open_on_two_adapters(options, RECEIVER_ADAPTER)};
	struct pair pair = pair_connect(sides[0].receiver, sides[1].receiver, options->size);

	pair_reply(&pair);
	count(options, &pair);
	expect_counter(pair.sender, "rail1_bytes", pair.messages * pair.size);
	expect_counter(pair.receiver, "rail1_bytes", pair.size);
	for (int i = 0; i < 2; i++) {
		expect_counter(sides[i].receiver, "rail0_bytes", SMALL_SIZE);
		expect_counter(sides[i].receiver, "connections", 2);
		expect_counter(sides[i].receiver, "idle_closes", 0);
	}

	for (int i = 0; i < 2; i++) {
		endpoint_close(sides[i].sender);
		endpoint_close(sides[i].receiver);
	}
}

int main(int argc, char **argv)
{
	struct options options = parse_options(argc, argv);

	if (!dlsym(RTLD_DEFAULT, "keel_sim_wait_idle"))
		errx(EXIT_FAILURE, "run this under keel-sim");
	ignore_yields();
	if (options.second_adapter)
		run_on_second_adapter(&options);
	else if (!strcmp(options.call, "shared-cq"))
		run_on_shared_cqs(&options);
	else
		run_one_pair(&options);
	return EXIT_SUCCESS;
}
