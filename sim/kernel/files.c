/* SPDX-License-Identifier: BSD-2-Clause */
/* The simulated files that a process has open. */
#include "kernel/kernel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct file *file_find(struct process *process, int number)
{
	struct file *file;

	HASH_FIND_INT(process->files, &number, file);
	return file;
}

static struct file *add_file(struct call *call, enum file_kind kind)
{
	/* Still taken if it was closed behind the shim's back, as by close_range(). */
	struct file *file = file_find(call->process, call->request->attached_fd);

	if (file)
		file_close(file);
	file = allocate(sizeof(*file));
	file->number = call->request->attached_fd;
	file->kind = kind;
	file->process = call->process;
	HASH_ADD_INT(call->process->files, number, file);
	return file;
}

struct file *file_adopt_events(struct call *call, enum file_kind kind)
{
	struct file *file;

	if (call->attached_fd < 0)
		return NULL;
	file = add_file(call, kind);
	file->events.fd = call->attached_fd;
	TAILQ_INIT(&file->events.events);
	call->attached_fd = -1;
	return file;
}

/* Without this check a forbidden DMA would only show as a program that waits for ever. */
static int check_dma(struct address_space *space)
{
	char byte;

	errno = 0;
	if (dma_read(space, &byte, 0, 1) || errno == EFAULT)
		return 0;
	report("cannot reach the memory of pid %d: %s; keel-sim needs process_vm_readv(2), "
	       "which a seccomp filter, Yama above level 1 or a set-user-id program forbids",
	       space->pid, strerror(errno));
	return EPERM;
}

int file_open_uverbs(struct call *call)
{
	const struct host *host = call->process->host;
	struct adapter *adapter = NULL;
	const struct model *model;
	struct context *context;
	size_t size;
	void *pages;

	for (unsigned int i = 0; i < host->adapter_count; i++)
		if (host->adapters[i]->uverbs_number == call->request->argument)
			adapter = host->adapters[i];
	if (!adapter)
		return ENOENT;
	if (check_dma(&call->process->space))
		return EPERM;
	model = adapter->family == FAMILY_MLX5 ? &mlx5_model : &mlx4_model;
	size = model->doorbell_pages * getpagesize();
	if (ftruncate(call->attached_fd, size))
		return errno;
	pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, call->attached_fd, 0);
	if (pages == MAP_FAILED)
		return errno;
	context = allocate(sizeof(*context));
	context->adapter = adapter;
	context->model = model;
	context->space = &call->process->space;
	context->pages = pages;
	context->pages_size = size;
	LIST_INSERT_HEAD(&engine.contexts, context, link);
	add_file(call, FILE_UVERBS)->context = context;
	return 0;
}

static void detach_events(struct context *context, const struct event_queue *events)
{
	struct cq *cq, *next;

	if (context->async_events == events)
		context->async_events = NULL;
	for (cq = LIST_FIRST(&context->notifying_cqs); cq; cq = next) {
		next = LIST_NEXT(cq, notifying_link);
		if (cq->channel == events) {
			LIST_REMOVE(cq, notifying_link);
			cq->channel = NULL;
		}
	}
}

void file_close(struct file *file)
{
	HASH_DEL(file->process->files, file);
	if (file->kind == FILE_UVERBS) {
		context_destroy(file->context);
		free(file);
		return;
	}
	if (file->kind == FILE_CM)
		cm_close(file);
	for (struct file *other = file->process->files; other; other = other->hh.next)
		if (other->context)
			detach_events(other->context, &file->events);
	event_clear(&file->events);
	close(file->events.fd);
	free(file);
}
