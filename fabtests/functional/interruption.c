/* SPDX-License-Identifier: BSD-2-Clause */
/* Threads that get a signal, or are cancelled, while they are in a call. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "harness.h"

#define FOREVER (-1)
#define DEEPEST_STACK (64 * KIB)

enum wait {
	IN_CQ_SREAD,
	IN_EQ_SREAD,
	IN_CNTR_WAIT,
	WAITS,
};

struct sleeper {
	enum wait wait;
	struct endpoint *endpoint;
	struct fid_eq *eq;
	pthread_t thread;
	_Atomic pid_t id;
	ssize_t result;
};

static struct fid_eq *open_eq(struct endpoint *endpoint)
{
	struct fi_eq_attr attributes = {.flags = FI_WRITE, .wait_obj = FI_WAIT_FD};
	struct fid_eq *eq;

	CHECK_OFFERED(fi_eq_open(endpoint->fabric, &attributes, &eq, NULL), "event queues");
	endpoint_own(endpoint, &eq->fid);
	return eq;
}

/* AddressSanitizer misses the end of the frames that a cancellation unwinds, and trips on them. */
static void forget_frames(void *unused)
{
	(void)unused;
#ifdef __SANITIZE_ADDRESS__
	ASAN_UNPOISON_MEMORY_REGION((char *)__builtin_frame_address(0) - DEEPEST_STACK,
				    DEEPEST_STACK);
#endif
}

static void block(struct sleeper *sleeper)
{
	struct fi_cq_tagged_entry entry;
	uint32_t event;

	sleeper->id = gettid();
	if (sleeper->wait == IN_CQ_SREAD)
		sleeper->result = fi_cq_sread(sleeper->endpoint->cq, &entry, 1, NULL, FOREVER);
	else if (sleeper->wait == IN_EQ_SREAD)
		sleeper->result =
			fi_eq_sread(sleeper->eq, &event, &entry, sizeof(entry), FOREVER, 0);
	else
		sleeper->result = fi_cntr_wait(cntr_for(sleeper->endpoint, FI_READ), 1, FOREVER);
}

static void *wait_forever(void *sleeper)
{
	pthread_cleanup_push(forget_frames, NULL);
	block(sleeper);
	pthread_cleanup_pop(false);
	return NULL;
}

static void put_to_sleep(struct sleeper *sleeper)
{
	step("wait %d", sleeper->wait);
	sleeper->id = 0;
	CHECK_OK(pthread_create(&sleeper->thread, NULL, wait_forever, sleeper));
	while (!sleeper->id)
		sleep_milliseconds(1);
	await_asleep(sleeper->id);
}

static struct sleeper sleeper_with(bool thread_safe)
{
	struct endpoint *endpoint = endpoint_start(
		SETUP(.thread_safe = thread_safe, .wait = FI_WAIT_UNSPEC, .counted = FI_READ));

	return (struct sleeper){.endpoint = endpoint, .eq = open_eq(endpoint)};
}

static void note_signal(int number)
{
	(void)number;
}

/* A signal may find the thread waiting for the lock, so several are sent. True if it ended. */
static bool signal_until_ended(struct sleeper *sleeper, size_t most)
{
	for (size_t i = 0; i < most; i++) {
		CHECK_OK(pthread_kill(sleeper->thread, SIGUSR1));
		sleep_milliseconds(2);
		if (!pthread_tryjoin_np(sleeper->thread, NULL))
			return true;
	}
	return false;
}

CASE(interruption, signal_ends_a_read, .ranks = 1, .keel_only = true)
{
	struct sleeper sleeper = sleeper_with(true);

	for (int flags = 0; flags <= SA_RESTART; flags += SA_RESTART) {
		struct sigaction action = {.sa_handler = note_signal, .sa_flags = flags};

		CHECK_OK(sigaction(SIGUSR1, &action, NULL));
		for (sleeper.wait = IN_CQ_SREAD; sleeper.wait <= IN_EQ_SREAD; sleeper.wait++) {
			put_to_sleep(&sleeper);
			signal_until_ended(&sleeper, SIZE_MAX);
			CHECK_RETURNS(sleeper.result, -FI_EAGAIN);
		}
	}

	/* fi_cntr(3) lets only the threshold, an error or the timeout end this one. */
	sleeper.wait = IN_CNTR_WAIT;
	put_to_sleep(&sleeper);
	CHECK(!signal_until_ended(&sleeper, 10));
	CHECK_OK(fi_cntr_add(cntr_for(sleeper.endpoint, FI_READ), 1));
	CHECK_OK(pthread_join(sleeper.thread, NULL));
	CHECK_OK(sleeper.result);
}

static void join_cancelled(pthread_t thread)
{
	void *result;

	CHECK_OK(pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED);
}

/* A new thread is given the stack of the last one that ended. */
static void *overwrite_stack(void *unused)
{
	volatile char scratch[32 * KIB];

	for (size_t i = 0; i < sizeof(scratch); i++)
		scratch[i] = 0x55;
	return unused;
}

CASE(interruption, cancelled_in_a_wait, .ranks = 1)
{
	for (int thread_safe = 0; thread_safe <= 1; thread_safe++) {
		struct sleeper sleeper = sleeper_with(thread_safe);

		for (sleeper.wait = 0; sleeper.wait < WAITS; sleeper.wait++) {
			put_to_sleep(&sleeper);
			CHECK_OK(pthread_cancel(sleeper.thread));
			join_cancelled(sleeper.thread);
			CHECK_OK(pthread_create(&sleeper.thread, NULL, overwrite_stack, NULL));
			CHECK_OK(pthread_join(sleeper.thread, NULL));
			send_marker(sleeper.endpoint, rank);
			receive_marker(sleeper.endpoint, rank);
		}
	}
}

struct doomed {
	void (*calls)(struct endpoint *endpoint);
	struct endpoint *endpoint;
};

static void fail_early(void *unused)
{
	(void)unused;
	FAIL("the thread was cancelled in a call that does not block");
}

static void *run_doomed(void *argument)
{
	const struct doomed *doomed = argument;

	CHECK_OK(pthread_cancel(pthread_self()));
	pthread_cleanup_push(fail_early, NULL);
	doomed->calls(doomed->endpoint);
	pthread_cleanup_pop(false);
	pthread_cleanup_push(forget_frames, NULL);
	pthread_testcancel();
	pthread_cleanup_pop(false);
	return NULL;
}

/* With a cancellation pending from the start, any cancellation point in the calls acts on it. */
static void check_not_cancelled(void (*calls)(struct endpoint *endpoint), struct endpoint *endpoint)
{
	struct doomed doomed = {calls, endpoint};
	pthread_t thread;

	CHECK_OK(pthread_create(&thread, NULL, run_doomed, &doomed));
	join_cancelled(thread);
}

static void make_control_calls(struct endpoint *unused)
{
	static char memory[64 * KIB];
	struct fi_eq_entry entry = {0};
	struct endpoint *endpoint;
	struct fid *waited[3];
	struct fid_mr *region;
	struct fid_eq *eq;
	uint32_t event;

	(void)unused;
	step("opening");
	endpoint = endpoint_open(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE, .wait = FI_WAIT_FD,
				       .counted = FI_READ));
	step("addresses, one of which keel complains about");
	endpoint_insert(endpoint, rank);
	CHECK_RETURNS(fi_av_insert(endpoint->av, memory, 1, NULL, 0, NULL), 0);
	CHECK_OK(fi_av_remove(endpoint->av, &endpoint->peers[rank], 1, 0));
	step("a region");
	CHECK_OK(fi_mr_reg(endpoint->domain, memory, sizeof(memory), REMOTE_ACCESS, 0, 0, 0,
			   &region, NULL));
	CHECK_OK(fi_close(&region->fid));
	step("an event");
	eq = open_eq(endpoint);
	CHECK_RETURNS(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	CHECK_RETURNS(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), sizeof(entry));
	step("arming and waking descriptors");
	waited[0] = &eq->fid;
	waited[1] = &endpoint->cq->fid;
	waited[2] = &cntr_for(endpoint, FI_READ)->fid;
	CHECK_OK(fi_trywait(endpoint->fabric, waited, COUNT_OF(waited)));
	CHECK_OK(fi_cq_signal(endpoint->cq));
	CHECK_OK(fi_cntr_add(cntr_for(endpoint, FI_READ), 1));
	step("closing");
	endpoint_close(endpoint);
}

CASE(interruption, cancelled_in_control_calls, .ranks = 1, .keel_only = true,
     .environment = {"FI_KEEL_STATS=1"})
{
	/* libfabric's own start-up reads files. */
	endpoint_close(endpoint_open(SETUP()));
	check_not_cancelled(make_control_calls, NULL);
}

/* Each protocol, with buffers that are new to the cache. */
static const struct message traffic[] = {{.length = 8},
					 {.length = 20 * KIB},
					 {.length = MIB},
					 {.length = 2 * MIB, .call = CALL_VECTOR, .pieces = 2}};

static void send_traffic(struct endpoint *endpoint)
{
	for (size_t i = 0; i < COUNT_OF(traffic); i++) {
		step("sending %zu bytes", traffic[i].length);
		send_message(endpoint, partner(), &traffic[i]);
	}
}

static void receive_traffic(struct endpoint *endpoint)
{
	for (size_t i = 0; i < COUNT_OF(traffic); i++) {
		step("receiving %zu bytes", traffic[i].length);
		receive_message(endpoint, partner(), &traffic[i]);
	}
}

CASE(interruption, cancelled_in_transfers, .keel_only = true, .environment = {"FI_LOG_LEVEL=info"})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	check_not_cancelled(rank ? receive_traffic : send_traffic, endpoint);
	check_not_cancelled(rank ? send_traffic : receive_traffic, endpoint);
}

static void wake_partner(struct endpoint *endpoint)
{
	send_marker(endpoint, partner());
}

CASE(interruption, cancelled_while_waking_a_peer, .keel_only = true)
{
	struct sleeper sleeper = sleeper_with(false);

	greet_partner(sleeper.endpoint);
	if (rank) {
		struct transfer *receive = post_marker_receive(sleeper.endpoint, partner());
		struct fid *cq = &sleeper.endpoint->cq->fid;

		while (fi_trywait(sleeper.endpoint->fabric, &cq, 1))
			spin();
		quiet_barrier();
		quiet_barrier();
		finish_marker_receive(receive, partner());
	} else {
		barrier();
		check_not_cancelled(wake_partner, sleeper.endpoint);
		barrier();
	}
}

static void write_with_a_wrong_key(struct endpoint *endpoint)
{
	struct target target = {partner(), 1, {{.addr = KIB, .len = KIB, .key = 0x1234}}};
	struct transfer *write =
		post_write(endpoint, &target, MESSAGE(.length = KIB, .may_fail = true));

	await(&write->operation);
	CHECK_EQUAL(write->operation.entry.err, FI_EACCES);
	transfer_destroy(write);
	send_marker(endpoint, partner());
}

/* On the fabric, the refusal breaks the connection, and the thread that polls finds that out. */
CASE(interruption, cancelled_in_a_failure, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));

	greet_partner(endpoint);
	if (rank)
		receive_marker(endpoint, partner());
	else
		check_not_cancelled(write_with_a_wrong_key, endpoint);
}

static void send_to_nowhere(struct endpoint *endpoint)
{
	struct transfer *send = transfer_create_outgoing(endpoint, MESSAGE(.may_fail = true));
	ssize_t result;

	while ((result = try_send(send, partner())) == -FI_EAGAIN)
		spin();
	if (!result) {
		await(&send->operation);
		result = -send->operation.entry.err;
	}
	CHECK_RETURNS(result, -FI_EHOSTUNREACH);
	transfer_destroy(send);
}

CASE(interruption, cancelled_in_a_complaint, .ranks = 1, .keel_only = true, .transport = SHM_ONLY)
{
	struct endpoint *endpoint = endpoint_start(SETUP()), *gone = endpoint_start(SETUP());

	CHECK_RETURNS(fi_av_insert(endpoint->av, gone->addresses[rank].bytes, 1,
				   &endpoint->peers[partner()], 0, NULL),
		      1);
	endpoint_close(gone);
	check_not_cancelled(send_to_nowhere, endpoint);
	CHECK_OUTPUT("cannot reach");
}
