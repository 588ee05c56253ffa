/* SPDX-License-Identifier: BSD-2-Clause */
/* Where this process is on its node: how far from each adapter, and which of the node's ranks. */
#ifndef KEEL_HCA_LOCALITY_H
#define KEEL_HCA_LOCALITY_H

#include <infiniband/verbs.h>

/*
 * The NUMA distance from the adapter to the nearest processor that this thread may run on. For a
 * rank that is not bound, all adapters are equally near. UINT_MAX if the kernel does not say.
 */
unsigned int keel_numa_distance(const struct ibv_device *device);

/*
 * Identifies the top of the adapter's PCI path. The functions of a card, and the cards behind one
 * switch, have the same and share its link to the processor. 0 if the kernel does not say.
 */
uint64_t keel_pci_root_port(const struct ibv_device *device);

/*
 * How far the adapter is from the PCI device with this bus id: the hops between the two if they are
 * under one host bridge, and otherwise one of these.
 */
enum {
	KEEL_PCI_SAME_NODE = 100, /* NUMA node */
	KEEL_PCI_OTHER_NODE,
};
unsigned int keel_pci_distance(const struct ibv_device *device, const char *bus_id);

/* This thread's next surveys put the adapters first that are nearest to this GPU, or to none. */
void keel_assume_gpu(const char *bus_id);
/* keel_pci_distance() to that GPU, or 0. */
unsigned int keel_gpu_distance(const struct ibv_device *device);

/* As the launcher says, or -1. */
long keel_rank_in_job(void);

/* As the launcher says, or else one for each processor. */
unsigned int keel_ranks_on_node(void);

/*
 * Which of `count` equally good ports this process is to use, so that a node's ranks spread evenly.
 * `group` is the same for all ranks that choose among the same ports.
 */
unsigned int keel_choose_among_equals(unsigned int count, uint64_t group);

/* For keel-doctor: from now on, choose as this rank would on a node that runs no other job. */
void keel_assume_local_rank(unsigned int number);

#endif
