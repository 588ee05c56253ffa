/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The files under /dev/infiniband. A uverbs device is a memfd: mmap() of it gives doorbell pages
 * that the daemon watches, and ioctl() fails with ENOTTY, which makes libibverbs use write(), for
 * all but register pages and dma-bufs. An event file is an eventfd that the daemon keeps readable
 * while it has events, so poll() and epoll need no hook.
 */
#include "shim/shim.h"

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define NODE_PREFIX "/dev/infiniband/"
#define MAX_FDS (1 << 20)
#define MISC_MAJOR 10

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);

enum kind {
	NOT_OURS,
	INHERITED,
	EVENT_FILE,
	CM_DEVICE,
	UVERBS_DEVICE
};

/* Indexed by descriptor, so that other files' reads and writes pay for one load. */
static struct file {
	uint8_t kind;
	uint8_t uverbs_number;
} files[MAX_FDS];
static int highest_fd = -1;
static gpu_exporter *_Atomic peer_memory;

/* A child may close what it inherited, but its commands must not reach its parent's objects. */
static void disown_files(void)
{
	for (int fd = 0; fd <= highest_fd; fd++)
		if (files[fd].kind)
			files[fd].kind = INHERITED;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, disown_files);
}

static enum kind kind_of(int fd)
{
	return fd >= 0 && fd < MAX_FDS ? __atomic_load_n(&files[fd].kind, __ATOMIC_ACQUIRE)
				       : NOT_OURS;
}

static int fail(int error)
{
	errno = error;
	return -1;
}

/* Sends a request with a new descriptor attached, and keeps it if the daemon agrees. */
static int exchange_new_file(struct sim_request *request, enum kind kind, const void *payload,
			     struct sim_reply *reply, void **data)
{
	int fd = request->attached_fd, error;

	*data = NULL;
	if (fd < 0)
		return errno;
	error = fd < MAX_FDS ? connection_retain() : EMFILE;
	if (error)
		goto close_fd;
	error = connection_exchange(request, payload, reply, data);
	if (error)
		goto release;
	if (fd > highest_fd)
		highest_fd = fd;
	files[fd].uverbs_number = request->argument;
	__atomic_store_n(&files[fd].kind, kind, __ATOMIC_RELEASE);
	return 0;
release:
	connection_release();
close_fd:
	NEXT(close)(fd);
	return error;
}

bool device_is_node(const char *path)
{
	/* The C library's headers promise a path, but its functions take NULL and say EFAULT. */
	const char *volatile given = path;

	return given && path[0] == '/' && path[1] == 'd' &&
	       (!strncmp(path, NODE_PREFIX "uverbs", strlen(NODE_PREFIX "uverbs")) ||
		!strcmp(path, NODE_PREFIX "rdma_cm")) &&
	       this_host()->simulated;
}

int device_open(const char *path, int flags)
{
	bool cm = !strcmp(path, NODE_PREFIX "rdma_cm");
	struct sim_request request = {.operation = cm ? SIM_OPEN_CM : SIM_OPEN_UVERBS};
	struct sim_reply reply;
	void *data;
	int error;

	if (cm) {
		request.attached_fd = eventfd(0, EFD_CLOEXEC | (flags & O_NONBLOCK));
	} else {
		request.argument = strtoul(path + strlen(NODE_PREFIX "uverbs"), NULL, 10);
		request.attached_fd = memfd_create("keel-sim-uverbs", MFD_CLOEXEC);
	}
	connection_lock();
	error = exchange_new_file(&request, cm ? CM_DEVICE : UVERBS_DEVICE, NULL, &reply, &data);
	connection_unlock();
	free(data);
	return error ? fail(error) : request.attached_fd;
}

bool device_number(int fd, dev_t *number)
{
	enum kind kind = kind_of(fd);

	if (kind == UVERBS_DEVICE)
		*number =
			makedev(SIM_UVERBS_MAJOR, SIM_UVERBS_FIRST_MINOR + files[fd].uverbs_number);
	else
		*number = makedev(MISC_MAJOR, 0);
	return kind == UVERBS_DEVICE || kind == CM_DEVICE;
}

/* Faults the pages in as pinning would, and fails where pinning would. */
static bool can_pin(const struct ib_uverbs_reg_mr *command)
{
	uint64_t start = command->start & -(uint64_t)getpagesize();
	bool writable = command->access_flags & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
						 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND);
	int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	size_t length = command->start - start + command->length;

	if (command->access_flags & IBV_ACCESS_ON_DEMAND)
		return true; /* the daemon refuses it with the right error */
	/* Before Linux 5.14 only holes can be found. */
	if (madvise((void *)start, 0, advice))
		return !msync((void *)start, length, MS_ASYNC);
	return !madvise((void *)start, length, advice);
}

void keel_sim_offer_peer_memory(gpu_exporter *exporter)
{
	peer_memory = exporter;
}

/* Returns whether the command makes an event file. One that registers GPU memory gets a file. */
static bool inspect_command(struct sim_request *request, const void *command)
{
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_reg_mr registration;

	if (request->length < sizeof(header))
		return false;
	memcpy(&header, command, sizeof(header));
	if (header.command == IB_USER_VERBS_CMD_REG_MR &&
	    request->length >= sizeof(header) + sizeof(registration)) {
		memcpy(&registration, (const char *)command + sizeof(header), sizeof(registration));
		if (!can_pin(&registration))
			request->flags |= SIM_UNPINNABLE;
		if (request->flags && peer_memory)
			request->attached_fd = peer_memory(registration.start, registration.length);
	}
	return header.command == IB_USER_VERBS_CMD_GET_CONTEXT ||
	       header.command == IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL;
}

/* The daemon never blocks; waiting for an event happens here, with the lock free. */
static int wait_for_event(int fd)
{
	struct pollfd readable = {.fd = fd, .events = POLLIN};

	if (fcntl(fd, F_GETFL) & O_NONBLOCK)
		return EAGAIN;
	return poll(&readable, 1, -1) < 0 ? errno : 0;
}

static int call_daemon(struct sim_request *request, const void *payload, bool makes_file,
		       struct sim_reply *reply, void **data)
{
	int error;

	*data = NULL;
	if (kind_of(request->fd) == INHERITED)
		return EACCES;
	for (;;) {
		connection_lock();
		if (makes_file) {
			request->attached_fd = eventfd(0, EFD_CLOEXEC);
			error = exchange_new_file(request, EVENT_FILE, payload, reply, data);
		} else {
			error = connection_exchange(request, payload, reply, data);
		}
		connection_unlock();
		if (error != EAGAIN)
			return error;
		free(*data);
		*data = NULL;
		error = wait_for_event(request->fd);
		if (error)
			return error;
	}
}

/* As in the kernel, no signal cuts the wait short. */
static void wait_in_kernel(uint64_t nanoseconds)
{
	struct timespec left = {(time_t)(nanoseconds / 1000000000),
				(long)(nanoseconds % 1000000000)};

	while (syscall(SYS_nanosleep, &left, &left) && errno == EINTR)
		continue;
}

static ssize_t write_command(int fd, const void *command, size_t length)
{
	struct sim_request request = {
		.operation = SIM_WRITE, .fd = fd, .attached_fd = -1, .length = length};
	int saved_errno = errno;
	bool makes_file = kind_of(fd) == UVERBS_DEVICE && inspect_command(&request, command);
	struct sim_reply reply = {0};
	void *data;
	int error = call_daemon(&request, command, makes_file, &reply, &data);

	if (!makes_file && request.attached_fd >= 0)
		close(request.attached_fd);
	if (!error && data && reply.address)
		memcpy((void *)reply.address, data, reply.length);
	free(data);
	if (reply.delay)
		wait_in_kernel(reply.delay);
	errno = saved_errno;
	return error ? fail(error) : (ssize_t)length;
}

static bool registers_dma_buf(const struct ib_uverbs_ioctl_hdr *command)
{
	return command->object_id == UVERBS_OBJECT_MR &&
	       command->method_id == UVERBS_METHOD_REG_DMABUF_MR;
}

/* The file that a command names, or -1 if there is none or it is not open. */
static int dma_buf_of(const struct ib_uverbs_ioctl_hdr *command)
{
	int fd = -1;

	for (unsigned int i = 0; registers_dma_buf(command) && i < command->num_attrs; i++)
		if (command->attrs[i].attr_id == UVERBS_ATTR_REG_DMABUF_MR_FD)
			memcpy(&fd, &command->attrs[i].data, sizeof(fd));
	return fd < 0 || fcntl(fd, F_GETFD) < 0 ? -1 : fd;
}

__attribute__((noinline)) static int ioctl_command(int fd, struct ib_uverbs_ioctl_hdr *command)
{
	struct sim_request request = {
		.operation = SIM_IOCTL,
		.fd = fd,
		.attached_fd = dma_buf_of(command),
		.length = command->length,
	};
	struct sim_reply reply = {0};
	void *data;
	int error;

	/*
	 * libmlx5 aborts if it cannot free a page, as a child does that closes what it inherited.
	 */
	if (kind_of(fd) == INHERITED && command->method_id == MLX5_IB_METHOD_UAR_OBJ_DESTROY)
		return 0;
	error = call_daemon(&request, command, false, &reply, &data);
	if (!error && data)
		memcpy(command, data, reply.length);
	free(data);
	if (reply.delay)
		wait_in_kernel(reply.delay);
	return error ? fail(error) : 0;
}

static ssize_t read_event(int fd, void *buffer, size_t length)
{
	struct sim_request request = {
		.operation = SIM_READ,
		.fd = fd,
		.attached_fd = -1,
		.argument = length < SIM_MAX_PAYLOAD ? length : SIM_MAX_PAYLOAD,
	};
	struct sim_reply reply = {0};
	void *data;
	int error = call_daemon(&request, NULL, false, &reply, &data);

	if (!error && data)
		memcpy(buffer, data, reply.length);
	free(data);
	return error ? fail(error) : (ssize_t)reply.length;
}

/* Waits for the daemon, so that no DMA arrives after close() has returned. */
static void forget_file(int fd)
{
	struct sim_request request = {.operation = SIM_CLOSE, .fd = fd, .attached_fd = -1};
	struct sim_reply reply;
	void *data;

	if (kind_of(fd) == INHERITED) {
		__atomic_store_n(&files[fd].kind, NOT_OURS, __ATOMIC_RELEASE);
		return;
	}
	/* A child of vfork() shares this table with its parent, so it must not change it. */
	if (!connection_is_mine())
		return;
	connection_lock();
	__atomic_store_n(&files[fd].kind, NOT_OURS, __ATOMIC_RELEASE);
	connection_exchange(&request, NULL, &reply, &data);
	connection_release();
	connection_unlock();
	free(data);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
	return kind_of(fd) ? write_command(fd, buffer, length) : NEXT(write)(fd, buffer, length);
}

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
	return kind_of(fd) ? read_event(fd, buffer, length) : NEXT(read)(fd, buffer, length);
}

ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
	if (kind_of(fd) && length <= room)
		return read_event(fd, buffer, length);
	return NEXT(__read_chk)(fd, buffer, length, room);
}

/* Not variadic, so that the ioctl() calls of a data path pay only a few instructions. */
EXPORT int hooked_ioctl(int fd, unsigned long request, void *argument) __asm__("ioctl");

int hooked_ioctl(int fd, unsigned long request, void *argument)
{
	struct ib_uverbs_ioctl_hdr *command = argument;

	if (request == RDMA_VERBS_IOCTL && kind_of(fd) &&
	    (command->object_id == MLX5_IB_OBJECT_UAR || registers_dma_buf(command)))
		return ioctl_command(fd, command);
	return NEXT(ioctl)(fd, request, argument);
}

EXPORT int close(int fd)
{
	if (kind_of(fd))
		forget_file(fd);
	return NEXT(close)(fd);
}
