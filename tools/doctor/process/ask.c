/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds a process's service threads, and gets their answers. base/inquiry.h has the protocol. */
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/inquiry.h"
#include "options.h"
#include "process/process.h"

#define LONGEST_ANSWER (16 << 20)

/* A second answer after this time shows whether the application polls. */
#define OBSERVATION (300 * KEEL_MILLISECOND)
#define REDIAL_TIME (20 * KEEL_MILLISECOND)

struct process {
	pid_t pid;
	pid_t own_pid; /* as it sees it, in its namespace */
	uid_t user;
	char name[TEXT_SIZE], state;
};

/* Ends the program unless the process is running. A thread's id stands for its process. */
static struct process look_at(pid_t pid)
{
	struct process process = {.pid = pid, .own_pid = pid};
	char path[PATH_MAX], line[TEXT_SIZE], *rest;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	file = fopen(path, "re");
	if (!file && errno != ENOENT)
		die("cannot look at process %d: %s", pid, strerror(errno));
	if (!file)
		die("there is no process %d on %s: it has ended, or is on another node", pid,
		    this_host());
	while (fgets(line, sizeof(line), file)) {
		sscanf(line, "Name: %255[^\n]", process.name);
		sscanf(line, "State: %c", &process.state);
		if (!strncmp(line, "Tgid:", strlen("Tgid:")))
			process.own_pid = process.pid = strtol(line + strlen("Tgid:"), NULL, 10);
		if (!strncmp(line, "NStgid:", strlen("NStgid:")) && (rest = strrchr(line, '\t')))
			process.own_pid = strtol(rest, NULL, 10);
		/* The effective one is the second. */
		if (!strncmp(line, "Uid:\t", strlen("Uid:\t")) &&
		    (rest = strchr(line + strlen("Uid:\t"), '\t')))
			process.user = strtoul(rest, NULL, 10);
	}
	fclose(file);
	if (!process.state || strchr("ZX", process.state))
		die("process %d (%s) has ended", pid, process.name);
	if (process.state == 'T')
		die("process %d (%s) is stopped, so it cannot answer, and its peers wait for it; "
		    "kill -CONT %d resumes it",
		    pid, process.name, pid);
	if (process.state == 't')
		die("process %d (%s) stands in a debugger, so it cannot answer, and its peers wait "
		    "for it",
		    pid, process.name);
	return process;
}

static _Noreturn void blame_user(const struct process *process)
{
	die("process %d (%s) belongs to user %u, and keel answers only that user", process->pid,
	    process->name, process->user);
}

static bool has_loaded_keel(pid_t pid)
{
	char path[PATH_MAX], line[2 * PATH_MAX];
	bool found = false;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	file = fopen(path, "re");
	while (file && !found && fgets(line, sizeof(line), file))
		found = strstr(line, "/" PROVIDER_FILE);
	if (file)
		fclose(file);
	return found;
}

static _Noreturn void explain_absence(const struct process *process, json_t *others)
{
	char pids[TEXT_SIZE] = "";
	const char *pid;
	json_t *value;

	if (process->user != geteuid())
		blame_user(process);
	json_object_foreach(others, pid, value)
		list_item(pids, "%s", pid);
	die("process %d (%s) is not using keel%s%s%.200s", process->pid, process->name,
	    has_loaded_keel(process->pid)
		    ? ": it has loaded keel, but has no domain open. Its MPI has not started, has "
		      "finished, or has chosen something else (see keel-doctor --env)"
		    : "",
	    *pids ? ". Your processes that do: " : "", pids);
}

/* The names of its sockets, of which there is one for each engine. */
static json_t *find_sockets(const struct process *process)
{
	json_t *names = json_object(), *others = json_object();
	char path[PATH_MAX], line[TEXT_SIZE];
	struct stat status;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/net/unix", process->pid);
	file = fopen(path, "re");
	if (!file)
		die("cannot read %s: %s", path, strerror(errno));
	while (fgets(line, sizeof(line), file)) {
		char *name = strstr(line, " @" KEEL_INQUIRY_PREFIX);
		long owner = name ? strtol(name + strlen(" @" KEEL_INQUIRY_PREFIX), NULL, 10) : 0;

		line[strcspn(line, "\n")] = '\0';
		snprintf(path, sizeof(path), "/proc/%ld", owner);
		if (name && owner == process->own_pid)
			json_object_set_new(names, name + strlen(" @"), json_true());
		else if (name && !stat(path, &status) && status.st_uid == geteuid())
			json_object_set_new(others, path + strlen("/proc/"), json_true());
	}
	fclose(file);
	if (!json_object_size(names))
		explain_absence(process, others);
	json_decref(others);
	return names;
}

static bool shares_network(pid_t pid)
{
	struct stat ours, theirs;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/proc/%d/ns/net", pid);
	return stat(path, &theirs) || stat("/proc/self/ns/net", &ours) ||
	       ours.st_ino == theirs.st_ino;
}

/* Returns a connection, or a negative errno: -ECONNREFUSED unless the process has this socket. */
static int dial(const struct process *process, const char *name, uint64_t deadline)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), error;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	socklen_t size = sizeof(struct ucred), length = offsetof(struct sockaddr_un, sun_path) + 1;
	struct ucred owner;

	if (fd < 0)
		die("cannot make a socket: %s", strerror(errno));
	length += strlen(strncpy(address.sun_path + 1, name, sizeof(address.sun_path) - 2));
	while ((error = connect(fd, (struct sockaddr *)&address, length) ? errno : 0) == EAGAIN &&
	       keel_now() < deadline)
		keel_sleep(REDIAL_TIME);
	/* Anyone can take such a name. */
	if (!error &&
	    (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &size) || owner.pid != process->pid))
		error = ECONNREFUSED;
	if (error)
		close(fd);
	return error ? -error : fd;
}

static json_t *read_answer(int fd)
{
	struct stat status;
	json_t *answer = NULL;
	char *bytes;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode) || status.st_size > LONGEST_ANSWER)
		return NULL;
	bytes = allocate(status.st_size);
	if (pread(fd, bytes, status.st_size, 0) == status.st_size)
		answer = json_loadb(bytes, status.st_size, 0, NULL);
	free(bytes);
	return answer;
}

/* NULL if none comes in time. */
static json_t *await_answer(const struct process *process, int connection, uint64_t deadline)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} rights;
	uint8_t version = 0;
	struct msghdr message = {.msg_iov = &(struct iovec){&version, sizeof(version)},
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights)};
	uint64_t now = keel_now();
	struct timespec wait = keel_timespec(MAX(deadline, now) - now);
	json_t *answer;
	int fd;

	if (ppoll(&(struct pollfd){connection, POLLIN, 0}, 1, &wait, NULL) != 1)
		return NULL;
	if (recvmsg(connection, &message, MSG_CMSG_CLOEXEC) != 1 || !CMSG_FIRSTHDR(&message)) {
		if (process->user != geteuid())
			blame_user(process);
		return NULL;
	}
	if (version != KEEL_INQUIRY_VERSION)
		die("process %d (%s) has another release of keel; use that one's keel-doctor",
		    process->pid, process->name);
	memcpy(&fd, CMSG_DATA(&rights.header), sizeof(fd));
	answer = read_answer(fd);
	close(fd);
	return answer;
}

/* All at once, so that silent engines cost one wait. The answers by name; null for the silent. */
static json_t *ask_all(const struct process *process, json_t *names)
{
	uint64_t deadline = keel_now() + options.patience;
	json_t *answers = json_object(), *value;
	const char *name;

	json_object_foreach(names, name, value) {
		int connection = dial(process, name, deadline);

		if (connection != -ECONNREFUSED)
			json_object_set_new(answers, name, json_integer(connection));
	}
	json_object_foreach(answers, name, value) {
		int connection = json_integer_value(value);
		json_t *answer =
			connection < 0 ? NULL : await_answer(process, connection, deadline);

		if (connection >= 0)
			close(connection);
		json_object_set_new(answers, name, answer ? answer : json_null());
	}
	return answers;
}

static size_t count_answered(json_t *answers)
{
	const char *name;
	size_t count = 0;
	json_t *answer;

	json_object_foreach(answers, name, answer)
		count += json_is_object(answer);
	return count;
}

static _Noreturn void explain_silence(const struct process *process, bool connected)
{
	look_at(process->pid);
	if (process->user != geteuid())
		blame_user(process);
	if (!shares_network(process->pid))
		die("process %d (%s) is in another network namespace: run keel-doctor in its "
		    "container, or under nsenter --net --target %d",
		    process->pid, process->name, process->pid);
	if (!connected)
		explain_absence(process, NULL);
	die("process %d (%s) gave no answer in %g s: it is frozen, has no file descriptor left, or "
	    "is held up in a call to an adapter (see dmesg). On a very busy node, raise --patience",
	    process->pid, process->name, (double)options.patience / KEEL_SECOND);
}

/* Keeps the array in the order of this member. */
static void insert_by(json_t *array, json_t *item, const char *key)
{
	size_t place = json_array_size(array);

	while (place && integer_of(json_array_get(array, place - 1), key) > integer_of(item, key))
		place--;
	json_array_insert(array, place, item);
}

static void add_engine(json_t *engines, json_t *answer, const json_t *earlier)
{
	bool polls = integer_of(answer, "polls") != integer_of(earlier, "polls");
	const char *activity = flag_of(answer, "armed") ? "sleeping" : polls ? "polling" : "away";

	EACH(endpoint, array_of(answer, "endpoints")) {
		json_t *peers = json_array();

		EACH(peer, array_of(endpoint, "peers"))
			insert_by(peers, peer, "av_index");
		json_object_set_new(endpoint, "peers", peers);
		json_object_set_new(endpoint, "activity", json_string(activity));
	}
	insert_by(engines, answer, "opened");
}

static void add_endpoints(json_t *report, json_t *engines)
{
	json_t *endpoints = array_of(report, "endpoints");
	json_int_t count = 0;

	EACH(engine, engines) {
		json_object_set(report, "rank", json_object_get(engine, "rank"));
		json_array_extend(endpoints, array_of(engine, "endpoints"));
		count += integer_of(engine, "endpoint_count");
	}
	json_object_set_new(report, "endpoint_count", json_integer(count));
}

json_t *process_ask(pid_t pid)
{
	struct process process = look_at(pid);
	json_t *names = find_sockets(&process), *first = ask_all(&process, names), *second, *answer;
	json_t *report = report_create("process"), *engines = json_array();
	const char *name;

	if (!count_answered(first))
		explain_silence(&process, json_object_size(first));
	keel_sleep(OBSERVATION);
	second = ask_all(&process, names);
	if (!count_answered(second))
		explain_silence(&process, json_object_size(second));
	json_object_foreach(second, name, answer)
		if (json_is_object(answer))
			add_engine(engines, answer, json_object_get(first, name));
	json_object_update_new(
		report, json_pack("{ss si so sI}", "host", this_host(), "pid", process.pid,
				  "command", text("%s", process.name), "silent_engines",
				  (json_int_t)(json_object_size(second) - count_answered(second))));
	add_endpoints(report, engines);
	json_decref(engines);
	json_decref(second);
	json_decref(first);
	json_decref(names);
	return report;
}
