/* SPDX-License-Identifier: BSD-2-Clause */
#include "support/child.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_OUTPUT (1 << 20)

pid_t fork_dependent(void)
{
	pid_t parent = getpid(), pid;

	fflush(NULL);
	pid = fork();
	if (pid < 0)
		die("cannot start a process: %s", strerror(errno));
	if (!pid && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(EXIT_UNCHECKED);
	return pid;
}

struct child child_start(void)
{
	struct child child = {.output = memfd_create("output", MFD_CLOEXEC)};
	int ends[2];

	if (child.output < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		die("cannot prepare a process: %s", strerror(errno));
	child.pid = fork_dependent();
	child.channel = ends[!child.pid];
	close(ends[!!child.pid]);
	if (!child.pid) {
		dup2(child.output, STDOUT_FILENO);
		dup2(child.output, STDERR_FILENO);
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	}
	return child;
}

static int wait_until(pid_t pid, uint64_t deadline)
{
	int status = -1;

	while (!waitpid(pid, &status, WNOHANG) && keel_now() < deadline)
		keel_sleep(KEEL_MILLISECOND);
	return status;
}

int process_finish(pid_t pid, uint64_t deadline)
{
	int status = wait_until(pid, deadline);

	if (status == -1) {
		kill(pid, SIGKILL);
		/* One that waits for firmware does not die, and is left behind. */
		wait_until(pid, keel_now() + KEEL_SECOND);
	}
	return status;
}

int child_finish(struct child *child, uint64_t deadline)
{
	close(child->channel);
	close(child->output);
	return process_finish(child->pid, deadline);
}

void channel_send(const struct child *child, const json_t *message)
{
	char *bytes = json_dumps(message, JSON_COMPACT);
	size_t length = bytes ? strlen(bytes) : 0;

	send(child->channel, &length, sizeof(length), MSG_NOSIGNAL);
	send(child->channel, bytes, length, MSG_NOSIGNAL);
	free(bytes);
}

json_t *channel_receive(const struct child *child, uint64_t deadline)
{
	struct pollfd channel = {child->channel, POLLIN, 0};
	uint64_t now = keel_now();
	struct timespec wait = keel_timespec(MAX(deadline, now) - now);
	json_t *message = NULL;
	size_t length;
	char *bytes;

	if (ppoll(&channel, 1, &wait, NULL) != 1 ||
	    recv(child->channel, &length, sizeof(length), MSG_WAITALL) != sizeof(length))
		return NULL;
	bytes = allocate(length);
	if (recv(child->channel, bytes, length, MSG_WAITALL) == (ssize_t)length)
		message = json_loadb(bytes, length, 0, NULL);
	free(bytes);
	return message;
}

static char *read_from(int fd, off_t start)
{
	char *bytes = allocate(LONGEST_OUTPUT + 1);

	if (pread(fd, bytes, LONGEST_OUTPUT, start) < 0)
		*bytes = '\0';
	return bytes;
}

const char *complaints(void)
{
	static const char ours[] = "keel: ", theirs[] = "libibverbs: ";
	static char found[2 * KEEL_MESSAGE_SIZE];
	static off_t seen;
	char *output = read_from(STDERR_FILENO, seen), *rest = output;

	seen += strlen(output);
	*found = '\0';
	for (char *line; (line = strsep(&rest, "\n"));) {
		if (!strncmp(line, ours, strlen(ours)))
			line += strlen(ours);
		else if (strncmp(line, theirs, strlen(theirs)) != 0)
			continue;
		if (!strstr(found, line))
			keel_append(found, sizeof(found), "%s%s", *found ? "; " : "", line);
	}
	free(output);
	return found;
}

char *command_output(const char *const command[], uint64_t time_limit)
{
	struct child child = child_start();
	char *output = NULL;

	if (!child.pid) {
		execv(command[0], (char *const *)command);
		_exit(EXIT_UNCHECKED);
	}
	if (!process_finish(child.pid, keel_now() + time_limit))
		output = read_from(child.output, 0);
	close(child.channel);
	close(child.output);
	return output;
}
