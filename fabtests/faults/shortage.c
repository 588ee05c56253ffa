/* SPDX-License-Identifier: BSD-2-Clause */
/* A lack of descriptors or locked memory is waited out, and named if it lasts. */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rdma/fi_tagged.h>

#include "killing.h"

#define DESCRIPTOR_LIMIT 128
#define PAGE (4 * KIB)

static const struct message delivered = {.length = 100, .flags = FI_DELIVERY_COMPLETE};

static int hoarded[DESCRIPTOR_LIMIT];
static size_t hoarded_count;

static void limit_descriptors(void)
{
	struct rlimit limit;

	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = DESCRIPTOR_LIMIT;
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

static void keep_descriptors(size_t count)
{
	while (hoarded_count > count)
		close(hoarded[--hoarded_count]);
}

static void take_descriptors_but(size_t spare)
{
	limit_descriptors();
	for (int fd; (fd = dup(STDIN_FILENO)) >= 0;)
		hoarded[hoarded_count++] = fd;
	CHECK_EQUAL(errno, EMFILE);
	keep_descriptors(hoarded_count - spare);
}

/* The receive takes any source, so that only rank 0 connects. */
static struct transfer *begin_first_contact(struct endpoint *endpoint)
{
	quiet_barrier();
	return rank ? post_receive(endpoint, ANY_RANK, MESSAGE(.length = delivered.length))
		    : post_send(endpoint, 1, &delivered);
}

static void finish_first_contact(struct transfer *transfer)
{
	struct endpoint *endpoint = transfer->endpoint;

	if (rank)
		finish_receive(transfer, 0, &delivered);
	else
		finish_send(transfer);
	check_partner_answers(endpoint);
}

/* Each step of the handshake needs one more. */
CASE(shortage, of_descriptors_on_this_node)
{
	for (int poor = 0; poor < ranks; poor++) {
		for (size_t spare = 0; spare < 4; spare++) {
			struct endpoint *endpoint = endpoint_start(SETUP());
			struct transfer *transfer;

			step("rank %d has %zu descriptors", poor, spare);
			if (rank == poor)
				take_descriptors_but(spare);
			transfer = begin_first_contact(endpoint);
			spin_for(0.1);
			CHECK(spare || !transfer->operation.done);
			barrier();
			keep_descriptors(0);
			finish_first_contact(transfer);
			endpoint_finish_all();
		}
	}
}

static void lack_descriptors_for_long(int poor, size_t spare)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct transfer *transfer;

	if (rank == poor)
		take_descriptors_but(spare);
	transfer = begin_first_contact(endpoint);
	if (rank == poor) {
		await_output("ulimit -n");
		spin_for(0.3);
		keep_descriptors(0);
	}
	quiet_barrier();
	finish_first_contact(transfer);
	CHECK_EQUAL(output_count("keel: "), rank == poor);
}

CASE(shortage, of_the_active_sides_descriptors_is_named_on_this_node,
     .environment = {SHORT_TIMEOUT})
{
	lack_descriptors_for_long(0, 0);
}

CASE(shortage, of_the_callees_descriptors_is_named_on_this_node, .environment = {SHORT_TIMEOUT})
{
	lack_descriptors_for_long(1, 1);
}

/* The active side has no descriptor for the memory that comes with the answer. */
static struct transfer *fail_after_the_welcome(struct endpoint *endpoint)
{
	pid_t callee = broadcast(1, getpid());
	struct transfer *send;

	quiet_barrier();
	if (rank) {
		quiet_barrier();
		return post_receive(endpoint, ANY_RANK, MESSAGE(.length = delivered.length));
	}
	stop_process(callee);
	send = post_send(endpoint, 1, &delivered);
	take_descriptors_but(0);
	CHECK_OK(kill(callee, SIGCONT));
	quiet_barrier();
	return send;
}

CASE(shortage, after_the_welcome_on_this_node)
{
	struct transfer *transfer = fail_after_the_welcome(endpoint_start(SETUP()));

	spin_for(0.2);
	CHECK(!transfer->operation.done);
	barrier();
	keep_descriptors(0);
	finish_first_contact(transfer);
}

CASE(shortage, after_the_welcome_beside_an_adapter)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	finish_first_contact(fail_after_the_welcome(endpoint));
	CHECK(over_fabric(endpoint, partner()));
	keep_descriptors(0);
}

#define SPOKES (DESCRIPTOR_LIMIT + 32)

/* Rank 0 has more peers than descriptors. They then close, which it must notice. */
CASE(shortage, more_peers_than_descriptors_on_this_node, .no_traffic = true)
{
	struct endpoint *hub = endpoint_start(SETUP()), *spokes[SPOKES] = {0};
	int fd;

	if (!rank)
		limit_descriptors();
	quiet_barrier();
	for (size_t i = 0; rank && i < SPOKES; i++) {
		spokes[i] = endpoint_open(SETUP(.domain_of = hub, .cq_of = hub));
		spokes[i]->addresses[0] = hub->addresses[0];
		endpoint_insert(spokes[i], 0);
	}
	for (size_t i = 0; i < SPOKES; i++) {
		if (rank)
			send_message(spokes[i], 0, &delivered);
		else
			receive_message(hub, ANY_RANK, &delivered);
	}
	barrier();
	if (!rank) {
		CHECK_EQUAL(counter(hub, "connections"), SPOKES);
		CHECK((fd = dup(STDIN_FILENO)) >= 0);
		close(fd);
	}
	barrier();
	for (size_t i = 0; rank && i < SPOKES; i++)
		endpoint_close(spokes[i]);
	while (!rank && counter(hub, "peers_reclaimed") < SPOKES)
		spin_for(0.01);
	CHECK_EQUAL(counter(hub, "peers_lost"), 0);
}

static void check_no_socket_kept(size_t before)
{
	step("waiting for the socket to be closed");
	while (entries_in("/proc/self/fd") != before)
		spin_for(0.01);
}

CASE(shortage, sleepers_are_woken_without_a_socket_on_this_node)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.wait = FI_WAIT_UNSPEC));
	pid_t processes[2], own = getpid();
	size_t descriptors;

	gather(&own, processes, sizeof(own));
	if (rank)
		take_descriptors_but(DESCRIPTOR_LIMIT / 4);
	descriptors = entries_in("/proc/self/fd");
	quiet_barrier();
	greet_partner(endpoint);
	check_no_socket_kept(descriptors);
	for (int sleeper = 0; sleeper < ranks; sleeper++) {
		struct transfer *receive =
			rank == sleeper ? post_marker_receive(endpoint, partner()) : NULL;

		barrier();
		if (receive) {
			while (!receive->operation.done)
				progress_endpoint(endpoint, -1);
			finish_marker_receive(receive, partner());
		} else {
			sleep_milliseconds(50);
			await_asleep(processes[sleeper]);
			send_marker(endpoint, sleeper);
		}
	}
}

static void die_without_a_socket(struct scene *scene)
{
	size_t descriptors;

	if (rank == SURVIVOR)
		take_descriptors_but(DESCRIPTOR_LIMIT / 4);
	descriptors = entries_in("/proc/self/fd");
	quiet_barrier();
	victim_connects(scene);
	if (rank == SURVIVOR)
		check_no_socket_kept(descriptors);
	victim_dies();
}

CASE(shortage, a_death_is_noticed_without_a_socket_on_this_node, .ranks = KILLING_RANKS,
     .environment = {SHORT_TIMEOUT})
{
	play(SETUP(), die_without_a_socket);
}

static atomic_int interruptions;

/* Older kernels give up on tmpfs whenever a signal is pending. The provider binds to this one. */
int posix_fallocate(int fd, off_t offset, off_t len)
{
	if (interruptions > 0) {
		interruptions--;
		return EINTR;
	}
	return syscall(SYS_fallocate, fd, 0, offset, len) ? errno : 0;
}

CASE(shortage, an_interrupted_allocation_on_this_node)
{
	struct endpoint *endpoint;

	interruptions = 2;
	endpoint = endpoint_start(SETUP());
	CHECK_EQUAL(interruptions, 0);
	interruptions = rank ? 0 : 2;
	finish_first_contact(begin_first_contact(endpoint));
	CHECK_EQUAL(interruptions, 0);
}

static struct ibv_mr *pinned[32];
static size_t pinned_count;

/* As another library would. */
static struct ibv_pd *take_locked_memory(void)
{
	static _Alignas(PAGE) char memory[MIB];
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;
	struct ibv_pd *domain = context ? ibv_alloc_pd(context) : NULL;

	CHECK(domain);
	ibv_free_device_list(devices);
	for (size_t size = sizeof(memory); size >= PAGE; size /= 2)
		while ((pinned[pinned_count] = ibv_reg_mr(domain, memory, size, 0)))
			CHECK_THAT(++pinned_count, <, COUNT_OF(pinned));
	CHECK_EQUAL(errno, ENOMEM);
	return domain;
}

static void return_locked_memory(struct ibv_pd *domain)
{
	struct ibv_context *context = domain->context;

	while (pinned_count)
		CHECK_OK(ibv_dereg_mr(pinned[--pinned_count]));
	CHECK_OK(ibv_dealloc_pd(domain));
	CHECK_OK(ibv_close_device(context));
}

/* For longer than the timeout, so that either rank has had time to give up. */
static void lack_locked_memory(int poor)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct ibv_pd *hoard = rank == poor ? take_locked_memory() : NULL;
	struct transfer *transfer = begin_first_contact(endpoint);

	if (hoard) {
		spin_for(1.7 * SHORT_TIMEOUT_SECONDS);
		await_output("ulimit -l");
		CHECK(!transfer->operation.done);
		return_locked_memory(hoard);
	}
	quiet_barrier();
	finish_first_contact(transfer);
	CHECK_EQUAL(output_count("keel: "), rank == poor);
}

CASE(shortage, of_the_active_sides_locked_memory, .environment = {SHORT_TIMEOUT})
{
	lack_locked_memory(0);
}

CASE(shortage, of_the_callees_locked_memory, .environment = {SHORT_TIMEOUT})
{
	lack_locked_memory(1);
}
