/* SPDX-License-Identifier: BSD-2-Clause */
#include "cluster/meeting.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "options.h"
#include "support/report.h"

#define RUN_PREFIX "run-"
#define FILE_PATH_SIZE (PATH_MAX + 2 * NAME_MAX)
#define BEAT_INTERVAL (50 * KEEL_MILLISECOND)

/* Hundreds of hosts must not keep a file server busy. */
#define SHORTEST_NAP (10 * KEEL_MILLISECOND)
#define LONGEST_NAP KEEL_SECOND

static volatile sig_atomic_t caught_signal;

static const char *file_path(char path[FILE_PATH_SIZE], const struct meeting *meeting,
			     const char *owner, const char *kind)
{
	snprintf(path, FILE_PATH_SIZE, "%s/%s.%s", meeting->path, owner, kind);
	return path;
}

/* Opening a directory also makes an NFS client forget what it has cached of it. */
static DIR *open_directory(const char *path)
{
	DIR *directory = opendir(path);

	if (!directory)
		die("cannot read %s on %s: %s", path, this_host(), strerror(errno));
	return directory;
}

static void fill_file(int fd, const char *path, const json_t *content, size_t style)
{
	FILE *file = fd < 0 ? NULL : fdopen(fd, "w");

	if (!file || json_dumpf(content, file, style) || fclose(file))
		die("cannot write %s on %s: %s", path, this_host(), strerror(errno));
}

static void replace_file(const char *path, const json_t *content, size_t style)
{
	char draft[FILE_PATH_SIZE + 8];

	snprintf(draft, sizeof(draft), "%s~XXXXXX", path);
	fill_file(mkostemp(draft, O_CLOEXEC), path, content, style);
	/* An NFS client that had to repeat its request finds the draft gone. */
	if (rename(draft, path) && errno != ENOENT)
		die("cannot write %s on %s: %s", path, this_host(), strerror(errno));
}

void meeting_put(const struct meeting *meeting, const char *owner, const char *kind,
		 const json_t *content)
{
	char path[FILE_PATH_SIZE];

	replace_file(file_path(path, meeting, owner, kind), content, JSON_COMPACT);
}

bool meeting_claim(const struct meeting *meeting, const char *owner, const char *kind,
		   const json_t *content)
{
	char path[FILE_PATH_SIZE];
	int fd = open(file_path(path, meeting, owner, kind),
		      O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);

	if (fd < 0 && errno == EEXIST)
		return false;
	fill_file(fd, path, content, JSON_COMPACT);
	return true;
}

json_t *meeting_get(const struct meeting *meeting, const char *owner, const char *kind)
{
	char path[FILE_PATH_SIZE];

	closedir(open_directory(meeting->path));
	return json_load_file(file_path(path, meeting, owner, kind), 0, NULL);
}

json_t *meeting_list(const struct meeting *meeting, const char *kind)
{
	DIR *directory = open_directory(meeting->path);
	json_t *owners = json_array();

	for (struct dirent *entry; (entry = readdir(directory));) {
		const char *dot = strrchr(entry->d_name, '.');

		if (dot && !strcmp(dot + 1, kind))
			json_array_append_new(
				owners, text("%.*s", (int)(dot - entry->d_name), entry->d_name));
	}
	closedir(directory);
	return owners;
}

static void write_state(struct meeting *meeting, enum phase phase)
{
	json_t *state;

	if (phase == meeting->phase && keel_now() < meeting->beat_time + BEAT_INTERVAL)
		return;
	meeting->phase = phase;
	meeting->beat_time = keel_now();
	state = json_pack("{si si sI ss}", "format_version", MEETING_VERSION, "phase", phase,
			  "beat", ++meeting->beat, "leader", this_host());
	meeting_put(meeting, "run", "state", state);
	json_decref(state);
}

static void remove_files(struct meeting *meeting)
{
	DIR *directory = open_directory(meeting->path);

	for (struct dirent *entry; (entry = readdir(directory));) {
		if (strcmp(entry->d_name, "run.state") != 0)
			unlinkat(dirfd(directory), entry->d_name, 0);
		write_state(meeting, meeting->phase);
	}
	closedir(directory);
}

static void note_signal(int number)
{
	caught_signal = number;
}

void meeting_catch_signals(void)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
	struct sigaction once = {.sa_handler = note_signal, .sa_flags = SA_RESTART | SA_RESETHAND};

	/* Under nohup, SIGHUP stays ignored. */
	for (size_t i = 0; i < count_of(numbers); i++)
		if (signal(numbers[i], SIG_IGN) != SIG_IGN)
			sigaction(numbers[i], &once, NULL);
}

void meeting_beat(struct meeting *meeting, enum phase phase)
{
	write_state(meeting, caught_signal ? PHASE_ABANDONED : phase);
	if (meeting->phase == PHASE_ABANDONED) {
		remove_files(meeting);
		raise(caught_signal);
	}
}

/* Whether it has changed. */
static bool read_state(struct meeting *meeting)
{
	json_t *state = meeting_get(meeting, "run", "state");
	bool changed = state && integer_of(state, "beat") != meeting->beat;

	if (changed && meeting->beat && integer_of(state, "format_version") != MEETING_VERSION)
		die("%s has another release of keel-doctor than %s", text_of(state, "leader"),
		    this_host());
	if (changed) {
		meeting->beat = integer_of(state, "beat");
		meeting->phase = integer_of(state, "phase");
		meeting->beat_time = keel_now();
	}
	json_decref(state);
	return changed;
}

static void nap(uint64_t waiting_since)
{
	keel_sleep(MIN(MAX((keel_now() - waiting_since) / 8, SHORTEST_NAP), LONGEST_NAP));
}

void meeting_await(struct meeting *meeting, enum phase phase)
{
	for (uint64_t start = keel_now();; nap(start)) {
		read_state(meeting);
		if (meeting->phase == PHASE_ABANDONED ||
		    keel_now() > meeting->beat_time + MAX(options.timeout, step_time_limit()))
			die("%s gives up: the process that leads %s has stopped", this_host(),
			    meeting->path);
		if (meeting->phase >= phase)
			return;
	}
}

/* A new file shows who we are to the file server, and what time it is there. */
static struct stat ask_server(void)
{
	char path[FILE_PATH_SIZE];
	struct stat status;
	int fd = -1;

	if (strlen(options.directory) > PATH_MAX / 2)
		die("--cluster: the path is longer than %d characters", PATH_MAX / 2);
	snprintf(path, sizeof(path), "%s/.keel-doctor-XXXXXX", options.directory);
	if (!mkdir(options.directory, S_IRWXU) || errno == EEXIST)
		fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status))
		die("cannot write in \"%s\" on %s: %s", options.directory, this_host(),
		    strerror(errno));
	close(fd);
	unlink(path);
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		die("%s does not keep files private; use another file system", options.directory);
	return status;
}

/* Returns the number of our user's newest run, or 0. `highest` counts other users' too. */
static unsigned int newest_run(uid_t user, unsigned int *highest)
{
	DIR *directory = open_directory(options.directory);
	unsigned int newest = 0;

	*highest = 0;
	for (struct dirent *entry; (entry = readdir(directory));) {
		char number_text[10], excess;
		unsigned int number;
		struct stat status;

		if (sscanf(entry->d_name, RUN_PREFIX "%9[0-9]%c", number_text, &excess) != 1 ||
		    *number_text == '0')
			continue;
		number = strtoul(number_text, NULL, 10);
		*highest = MAX(*highest, number);
		if (number > newest &&
		    !fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) &&
		    S_ISDIR(status.st_mode) && status.st_uid == user &&
		    !(status.st_mode & (S_IWGRP | S_IWOTH)))
			newest = number;
	}
	closedir(directory);
	return newest;
}

static void select_run(struct meeting *meeting, unsigned int number)
{
	*meeting = (struct meeting){0};
	snprintf(meeting->path, sizeof(meeting->path), "%s/" RUN_PREFIX "%u", options.directory,
		 number);
}

static bool is_alive(struct meeting *meeting, time_t server_time)
{
	uint64_t start = keel_now(), longest_silence = 3 * options.patience;
	char path[FILE_PATH_SIZE];
	struct stat status;

	read_state(meeting);
	if (meeting->phase >= PHASE_FINISHED ||
	    (!stat(file_path(path, meeting, "run", "state"), &status) &&
	     server_time - status.st_mtime > (time_t)(step_time_limit() / KEEL_SECOND) + 1))
		return false;
	for (; keel_now() < start + longest_silence; nap(start))
		if (read_state(meeting))
			return meeting->phase != PHASE_ABANDONED;
	return false;
}

void meeting_join(struct meeting *meeting)
{
	struct stat server = ask_server();
	unsigned int dead = 0, taken = 0, highest;

	for (;;) {
		unsigned int newest = newest_run(server.st_uid, &highest);

		if (newest > dead) {
			select_run(meeting, newest);
			if (is_alive(meeting, server.st_mtime))
				return;
			dead = newest;
			continue;
		}
		if (highest < taken)
			die("cannot make a new run in %s: empty it", options.directory);
		select_run(meeting, highest + 1);
		meeting->leads = !mkdir(meeting->path, S_IRWXU);
		if (meeting->leads)
			return;
		if (errno != EEXIST)
			die("cannot make %s on %s: %s", meeting->path, this_host(),
			    strerror(errno));
		taken = highest + 1;
	}
}

void meeting_finish(struct meeting *meeting, const json_t *report)
{
	char path[FILE_PATH_SIZE];

	remove_files(meeting);
	replace_file(file_path(path, meeting, "report", "json"), report, REPORT_STYLE);
	write_state(meeting, PHASE_FINISHED);
}
