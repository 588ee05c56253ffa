/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Device memory, through the public driver API of whichever libcuda.so.1 is found. No context stays
 * current between two of these calls, so keel can rely on none.
 */
#ifndef HARNESS_GPU_H
#define HARNESS_GPU_H

#include <rdma/fi_domain.h>

#include "options.h"

/* Whether this rank's buffers and regions are in device memory: as the command line says, or as
 * set. */
bool on_gpu(void);
void use_gpu(bool wanted);

/* 0 without a driver. It creates no context. */
int gpu_count(void);
/* For the rank's next allocations; 0 unless set. */
void gpu_select(int ordinal);
bool gpu_has_context(int ordinal);
/* Destroys the context of the selected GPU with all that is in it, as cudaDeviceReset() does. */
void gpu_reset(void);

/* These skip the case if there is no GPU. */
void *gpu_allocate(size_t size);
void *gpu_allocate_pinned_host(size_t size);
void gpu_free(void *memory);
/* From now on, freed allocations of up to this size are given out again, as most frameworks do. For
 * one thread. */
void gpu_keep_freed(size_t size);
/* A dma-buf of whole pages, or -1 if the driver has none. */
int gpu_export(void *memory, size_t size);

bool is_device_memory(const void *memory);

/* For memory of either kind. They return once the bytes are there. */
void memory_copy(void *to, const void *from, size_t length);
void memory_set(void *memory, unsigned char byte, size_t length);
uint64_t word_at(const void *memory);
void word_set(void *memory, uint64_t value);

/* fi_mr_regattr() for memory of either kind. */
int memory_register(struct fid_domain *domain, void *memory, size_t length, uint64_t access,
		    uint64_t key, struct fid_mr **mr);

/* A registration for local use, which ends with its domain at the latest. */
struct registration;

struct registration *registration_open(struct fid_domain *domain, void *memory, size_t length);
void *registration_descriptor(const struct registration *registration);
void registration_close(struct registration *registration);
void registrations_end(const struct fid_domain *domain);

#endif
