/* SPDX-License-Identifier: BSD-2-Clause */
/* The part that Linux would play: processes, their open files, and the commands on them. */
#ifndef SIM_KERNEL_H
#define SIM_KERNEL_H

#include "adapter/adapter.h"
#include "protocol.h"

#include <rdma/rdma_user_ioctl_cmds.h>
#include <uthash.h>

enum file_kind {
	FILE_UVERBS,
	FILE_EVENTS,
	FILE_CM
};

struct file {
	int number; /* the application's descriptor */
	enum file_kind kind;
	struct process *process;
	struct context *context;   /* FILE_UVERBS */
	struct event_queue events; /* the others */
	UT_hash_handle hh;
};

struct process {
	int socket;
	struct host *host;
	struct address_space space;
	struct file *files;
	bool awaits_idle;
	LIST_ENTRY(process) idle_link;
};

/* One command. Both buffers are zero beyond what was given, so no handler checks a length. */
struct call {
	struct process *process;
	struct file *file;
	struct context *context;
	const struct sim_request *request;
	int attached_fd; /* a handler that keeps it sets this to -1 */
	bool extended;
	const void *in;
	void *out;
	struct driver_data driver;
	uint64_t response_address;
	size_t response_length;
	uint64_t delay; /* see struct sim_reply */
};

/* server.c */
void server_listen(const char *root);
/* Serves until wake_fd is readable, the deadline passes, or there is a new violation. */
void server_run(int wake_fd, uint64_t deadline);

/* files.c. Here and below, functions that return int give 0 or an errno value. */
struct file *file_find(struct process *process, int number);
int file_open_uverbs(struct call *call);
/* Makes a file of the eventfd that came with the call; NULL if none did. */
struct file *file_adopt_events(struct call *call, enum file_kind kind);
void file_close(struct file *file);

/* objects.c */
void *object_create(struct context *context, enum object_kind kind, size_t size,
		    struct object *domain);
void *object_find(struct context *context, uint32_t handle, enum object_kind kind);
/* Charges whole pages against the process's locked-memory budget. */
int object_pin(struct object *object, uint64_t start, uint64_t length);
void object_destroy(struct object *object);
void context_destroy(struct context *context);

/* uverbs.c, and the commands that it hands on */
int uverbs_execute(struct call *call, const void *bytes);

int device_get_context(struct call *call);
int device_query(struct call *call);
int device_query_port(struct call *call);

int memory_allocate_domain(struct call *call);
int memory_register(struct call *call);

int queue_create_channel(struct call *call);
int queue_create_cq(struct call *call);
int queue_create_srq(struct call *call);
int queue_modify_srq(struct call *call);
int queue_query_srq(struct call *call);
int queue_create_qp(struct call *call);

int attributes_create_address(struct call *call);
int attributes_modify_qp(struct call *call);
int attributes_query_qp(struct call *call);

/* ioctl.c, and the commands that it hands on */
int ioctl_execute(struct call *call, const void *command);
struct ib_uverbs_attr *ioctl_find(const struct call *call, uint16_t id);
/* Values of up to 8 bytes. False if the attribute is missing or of the wrong size. */
bool ioctl_get(const struct call *call, uint16_t id, void *value, size_t size);
bool ioctl_put(const struct call *call, uint16_t id, uint64_t value, size_t size);

int memory_register_dma_buf(struct call *call);
int registers_execute(struct call *call, uint16_t method);

/* gpus.c */
void gpus_print_counters(FILE *output);
/* On one host, or with NULL on all. False if there is no such thing to refuse. */
bool gpus_refuse(const char *what, const struct host *host);
void gpus_heal(void);
void gpus_follow_clock(void);

/* cm.c */
int cm_execute(struct call *call, const void *command);
void cm_close(struct file *file);

/* connections.c */
void connections_print(const struct target *place, FILE *output);

/* counters.c */
void counters_print(FILE *output);

/* control.c. Writes the command's output, or the reason why it failed. */
int control_execute(const char *command, FILE *output);
bool control_is_wait(const char *command);
void control_print_help(FILE *output);

#endif
