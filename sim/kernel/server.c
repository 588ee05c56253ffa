/* SPDX-License-Identifier: BSD-2-Clause */
/* The daemon's one thread: it answers requests, and runs the adapters between short naps. */
#include "kernel/kernel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/*
 * Doorbells raise no signal, so they are polled. Napping, rather than spinning, is what lets the
 * daemon preempt programs that spin on the same cores. Naps lengthen while nothing happens.
 */
#define SHORTEST_NAP (20 * MICROSECOND)
#define LONGEST_NAP MILLISECOND
#define NAP_SHARE_OF_QUIET 16
#define LONGEST_MODELLED_NAP 5 /* nanoseconds: under the clock a nap adds to the latency */

static int listener, epoll_fd;
static LIST_HEAD(, process) idle_waiters;
static uint64_t last_activity;

static void watch(int fd, struct process *process)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = process};

	if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event))
		die("epoll_ctl: %s", strerror(errno));
}

void server_listen(const char *root)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/" SIM_SOCKET_NAME, root);
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (epoll_fd < 0 || listener < 0 ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, SOMAXCONN))
		die("cannot listen on %s: %s", address.sun_path, strerror(errno));
	watch(listener, NULL);
}

static void accept_process(void)
{
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	struct process *process;
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (fd < 0 && (errno == EAGAIN || errno == ECONNABORTED))
		return;
	if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		die("cannot take on another process: %s", strerror(errno));
	process = allocate(sizeof(*process));
	process->socket = fd;
	process->space.pid = peer.pid;
	watch(fd, process);
}

static void drop_process(struct process *process)
{
	process->space.gone = true;
	while (process->files)
		file_close(process->files);
	engine_publish();
	if (process->awaits_idle)
		LIST_REMOVE(process, idle_link);
	close(process->socket);
	free(process->space.payload.ranges);
	free(process->space.completions.ranges);
	free(process);
}

static void send_reply(struct process *process, struct sim_reply reply, void *data)
{
	struct iovec parts[] = {{&reply, sizeof(reply)}, {data, reply.length}};

	/* A failure shows as a hang-up. */
	sendmsg(process->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
}

static void serve_control(struct process *process, const char *command)
{
	size_t length = 0;
	char *text = NULL;
	FILE *output;
	int error;

	if (control_is_wait(command)) {
		if (!process->awaits_idle)
			LIST_INSERT_HEAD(&idle_waiters, process, idle_link);
		process->awaits_idle = true;
		return;
	}
	output = open_memstream(&text, &length);
	if (!output)
		die("out of memory");
	engine_pass(true);
	error = control_execute(command, output);
	fclose(output);
	engine_publish();
	send_reply(process, (struct sim_reply){.error = error, .length = length}, text);
	free(text);
}

static int serve_file(struct call *call, const void *payload)
{
	struct file *file = call->file;

	if (call->request->operation == SIM_OPEN_UVERBS)
		return file_open_uverbs(call);
	if (call->request->operation == SIM_OPEN_CM)
		return file_adopt_events(call, FILE_CM) ? 0 : EMFILE;
	if (!file)
		return EBADF;
	if (call->request->operation == SIM_CLOSE) {
		file_close(file);
		return 0;
	}
	if (call->request->operation == SIM_READ && file->kind == FILE_EVENTS) {
		call->response_length = call->request->argument;
		return event_take(&file->events, call->out, &call->response_length);
	}
	if (call->request->operation == SIM_IOCTL && file->kind == FILE_UVERBS)
		return ioctl_execute(call, payload);
	if (call->request->operation == SIM_WRITE && file->kind != FILE_EVENTS)
		return (file->kind == FILE_CM ? cm_execute : uverbs_execute)(call, payload);
	return EINVAL;
}

static void serve(struct process *process)
{
	/* Twice the limit, so that any structure read at any offset within it stays inside. */
	uint64_t in[2 * SIM_MAX_PAYLOAD / 8] = {0}, out[2 * SIM_MAX_PAYLOAD / 8] = {0};
	struct sim_request request = {0};
	struct iovec parts[] = {{&request, sizeof(request)}, {in, SIM_MAX_PAYLOAD}};
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control;
	struct msghdr message = {.msg_iov = parts,
				 .msg_iovlen = 2,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control)};
	ssize_t size = recvmsg(process->socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	struct call call = {.process = process, .request = &request, .attached_fd = -1, .out = out};
	int error;

	if (size > 0 && CMSG_FIRSTHDR(&message))
		memcpy(&call.attached_fd, CMSG_DATA(&control.header), sizeof(int));
	if (size < (ssize_t)sizeof(request) || size - sizeof(request) != request.length ||
	    request.host >= topology.host_count) {
		drop_process(process);
	} else if (request.operation == SIM_CONTROL) {
		serve_control(process, (const char *)in);
	} else {
		process->host = topology.hosts[request.host];
		call.file = file_find(process, request.fd);
		error = serve_file(&call, in);
		engine_publish();
		send_reply(process,
			   (struct sim_reply){error,
					      error ? 0 : MIN(call.response_length, sizeof(out)),
					      call.response_address, call.delay},
			   out);
	}
	if (call.attached_fd >= 0)
		close(call.attached_fd);
}

static void serve_ready(void)
{
	struct epoll_event events[64];
	int count = epoll_wait(epoll_fd, events, ARRAY_LENGTH(events), 0);

	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr)
			serve(events[i].data.ptr);
		else
			accept_process();
	}
}

static void release_idle_waiters(void)
{
	struct process *process;

	LIST_FOREACH(process, &idle_waiters, idle_link) {
		process->awaits_idle = false;
		send_reply(process, (struct sim_reply){0}, NULL);
	}
	LIST_INIT(&idle_waiters);
}

static uint64_t nap_length(uint64_t deadline)
{
	uint64_t now = clock_now(), nap = SECOND;

	if (!LIST_EMPTY(&engine.contexts))
		nap = MIN(MAX((now - last_activity) / NAP_SHARE_OF_QUIET, SHORTEST_NAP),
			  LONGEST_NAP);
	if (!LIST_EMPTY(&engine.contexts) && engine.slowdown)
		nap = MIN(nap, MAX(wire_time(LONGEST_MODELLED_NAP), SHORTEST_NAP));
	deadline = MIN(deadline, engine_next_deadline());
	return deadline <= now ? 0 : MIN(nap, MAX(deadline - now, SHORTEST_NAP));
}

void server_run(int wake_fd, uint64_t deadline)
{
	struct pollfd watched[] = {{.fd = epoll_fd, .events = POLLIN},
				   {.fd = wake_fd, .events = POLLIN}};
	unsigned int violations = violation_count;

	do {
		bool waiters = !LIST_EMPTY(&idle_waiters);
		uint64_t nap;

		if (engine_pass(waiters))
			last_activity = engine.now;
		if (waiters && engine_idle())
			release_idle_waiters();
		nap = nap_length(deadline);
		if (ppoll(watched, 2, &(struct timespec){nap / SECOND, nap % SECOND}, NULL) <= 0)
			continue;
		if (watched[0].revents) {
			last_activity = engine.now = clock_now();
			serve_ready();
		}
	} while (!watched[1].revents && violations == violation_count && engine.now < deadline);
}
