/* SPDX-License-Identifier: BSD-2-Clause */
/* The preloaded library that stands where the kernel's RDMA devices would be. */
#ifndef SIM_SHIM_H
#define SIM_SHIM_H

/* The shim defines the very functions that these options rename or wrap. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include "gpu.h"
#include "protocol.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))

/* The definition that this library hides: the C library's, or a sanitizer's. */
#define NEXT(name)                                                         \
	({                                                                 \
		static void *cache;                                        \
		void *found = __atomic_load_n(&cache, __ATOMIC_RELAXED);   \
		if (!found) {                                              \
			found = dlsym(RTLD_NEXT, #name);                   \
			__atomic_store_n(&cache, found, __ATOMIC_RELAXED); \
		}                                                          \
		(__typeof__(name) *)found;                                 \
	})

/* host.c */
struct identity {
	bool simulated; /* false if the library was loaded outside keel-sim */
	bool has_numa_nodes;
	bool named; /* KEEL_SIM_HOST is set */
	unsigned int index;
	char name[64];
	char root[SIM_MAX_ROOT];
};

const struct identity *this_host(void);

/* connection.c. Callers hold the lock; the connection lasts while it is retained. */
void connection_lock(void);
void connection_unlock(void);
int connection_retain(void);
void connection_release(void);
bool connection_is_mine(void);
/* Returns 0 or an errno value. *data is the reply's payload, to be freed. */
int connection_exchange(struct sim_request *request, const void *payload, struct sim_reply *reply,
			void **data);

/* devices.c */
bool device_is_node(const char *path);
int device_open(const char *path, int flags);
/* False if the descriptor is not a simulated character device. */
bool device_number(int fd, dev_t *number);

/* control.c: for programs, which find them with dlsym(RTLD_DEFAULT, ...). */
EXPORT int keel_sim_wait_idle(void);
EXPORT int keel_sim_control(const char *command, char **output);

/* For the stand-in libcuda, likewise. */
EXPORT int keel_sim_open_host_file(const char *name);
EXPORT void keel_sim_offer_peer_memory(gpu_exporter *exporter);

#endif
