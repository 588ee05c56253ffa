/* SPDX-License-Identifier: BSD-2-Clause */
#include "killing.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_tagged.h>

#define NEVER_SENT 0xdead

static struct scene the_scene;

static void on_doomed_entry(struct operation *operation, const struct fi_cq_err_entry *entry,
			    fi_addr_t source)
{
	struct doomed *doomed = (struct doomed *)operation;

	(void)source;
	CHECK(entry->err);
	CHECK_EQUAL(++doomed->completions, 1);
	fi_cq_strerror(the_scene.endpoint->cq, entry->prov_errno, entry->err_data,
		       doomed->explanation, sizeof(doomed->explanation));
}

static void on_lost_inject(struct operation *operation, const struct fi_cq_err_entry *entry,
			   fi_addr_t source)
{
	enum inject_kind kind = entry->flags & FI_TAGGED ? TAGGED_INJECT
				: entry->flags & FI_MSG	 ? UNTAGGED_INJECT
				: entry->flags & FI_RMA	 ? WRITE_INJECT
							 : ATOMIC_INJECT;
	char explanation[1024];

	(void)operation;
	(void)source;
	CHECK(entry->err && (entry->flags & (FI_SEND | FI_WRITE)));
	CHECK(the_scene.doomed_injects[kind]--);
	CHECK_OUTPUT("keel: ", fi_cq_strerror(the_scene.endpoint->cq, entry->prov_errno,
					      entry->err_data, explanation, sizeof(explanation)));
}

void *doom(struct scene *scene)
{
	struct doomed *doomed = &scene->doomed[scene->doomed_count++];

	CHECK(scene->doomed_count <= MAX_DOOMED);
	doomed->operation.may_fail = true;
	doomed->operation.on_entry = on_doomed_entry;
	return doomed;
}

void survivor_waits(struct scene *scene)
{
	if (rank == SURVIVOR)
		POST(fi_trecv(scene->endpoint->ep, NULL, 0, NULL, scene->endpoint->peers[VICTIM],
			      NEVER_SENT, 0, doom(scene)));
}

void victim_connects(struct scene *scene)
{
	survivor_waits(scene);
	if (rank == SURVIVOR) {
		send_marker(scene->endpoint, VICTIM);
		receive_marker(scene->endpoint, VICTIM);
		CHECK_EQUAL(peer_state(scene->endpoint, VICTIM).path, options.sides[0].path);
	} else if (rank == VICTIM) {
		receive_marker(scene->endpoint, SURVIVOR);
		send_marker(scene->endpoint, SURVIVOR);
	}
	barrier();
	quiet_barrier();
}

void victim_dies(void)
{
	quiet_barrier();
	if (rank == VICTIM)
		raise(SIGKILL);
	quiet_barrier();
}

/* The victim is a child, so that its rank can go on meeting the others. True in the parent. */
static bool stood_in_for_victim(void)
{
	pid_t child = fork();
	int status;

	CHECK(child >= 0);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		return false;
	}
	CHECK_RETURNS(waitpid(child, &status, 0), child);
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	quiet_barrier();
	return true;
}

static void await_failures(struct scene *scene)
{
	double start = seconds_now();

	CHECK(scene->doomed_count);
	for (size_t i = 0; i < scene->doomed_count; i++) {
		step("waiting for operation %zu to fail", i);
		while (!scene->doomed[i].completions)
			spin_for(0.01);
	}
	for (enum inject_kind kind = 0; kind < INJECT_KINDS; kind++) {
		step("waiting for injects of kind %d to fail", kind);
		while (scene->doomed_injects[kind])
			spin_for(0.01);
	}
	scene->seconds_to_notice = seconds_now() - start;
	if (scene->transfer) {
		await(&scene->transfer->operation);
		CHECK(scene->transfer->operation.entry.err);
	}
	/* The operator and the MPI are told the same. */
	for (size_t i = 0; i < scene->doomed_count; i++) {
		CHECK(*scene->doomed[i].explanation);
		CHECK_OUTPUT("keel: ", scene->doomed[i].explanation);
	}
	CHECK_EQUAL(peer_state(scene->endpoint, VICTIM).state, FI_KEEL_PEER_LOST);
	CHECK_EQUAL(counter(scene->endpoint, "peers_lost"), 1);
}

static void check_later_calls(struct scene *scene)
{
	fi_addr_t victim = scene->endpoint->peers[VICTIM];
	struct fid_ep *ep = scene->endpoint->ep;
	struct doomed *receive = doom(scene);
	ssize_t result;

	step("later calls");
	result = fi_tinject(ep, NULL, 0, victim, 0);
	CHECK(result < 0 && result != -FI_EAGAIN);
	result = fi_tsend(ep, NULL, 0, NULL, victim, 0, NULL);
	CHECK(result < 0 && result != -FI_EAGAIN);
	result = fi_trecv(ep, NULL, 0, NULL, victim, NEVER_SENT, 0, receive);
	CHECK(result != -FI_EAGAIN);
	while (!result && !receive->completions)
		spin();
}

static void exchange_with(struct endpoint *endpoint, int peer, struct transfer *receive)
{
	send_marker(endpoint, peer);
	finish_marker_receive(receive, peer);
}

const struct scene *play(const struct setup *setup, void (*script)(struct scene *scene))
{
	static struct operation lost_injects = {.may_fail = true, .on_entry = on_lost_inject};
	struct scene *scene = &the_scene;
	struct transfer *from_anyone;
	struct endpoint *endpoint;

	if (rank == VICTIM && stood_in_for_victim()) {
		quiet_barrier();
		return NULL;
	}
	endpoint = scene->endpoint = endpoint_start(setup);
	endpoint->remote_event = &lost_injects;
	scene->victim = broadcast(VICTIM, getpid());
	if (rank != VICTIM)
		exchange_with(endpoint, partner(), post_marker_receive(endpoint, partner()));
	barrier();
	script(scene);
	CHECK(rank != VICTIM);

	from_anyone = post_marker_receive(endpoint, ANY_RANK);
	if (rank == SURVIVOR) {
		await_failures(scene);
		check_later_calls(scene);
	}
	quiet_barrier();
	step("carrying on");
	exchange_with(endpoint, partner(), from_anyone);
	if (scene->transfer)
		transfer_destroy(scene->transfer);
	return rank == SURVIVOR ? scene : NULL;
}
