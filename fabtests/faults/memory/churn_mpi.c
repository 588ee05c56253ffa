/* SPDX-License-Identifier: BSD-2-Clause */
/* keel-mpi-churn SEED ROUNDS: the churn on two ranks of Open MPI, with its memory hooks active. */
#include <dlfcn.h>
#include <err.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "churn.h"

typedef void release_hook(void *start, size_t length, void *context, bool from_allocator);

static int rank;
static atomic_uint hooked_releases;

static void count_release(void *start, size_t length, void *context, bool from_allocator)
{
	(void)start, (void)length, (void)context, (void)from_allocator;
	hooked_releases++;
}

/* Open MPI patches libc once a component opens this framework, as those for UCX and verbs do. */
static void activate_hooks(void)
{
	int (*open_framework)(void *, int) = dlsym(RTLD_DEFAULT, "mca_base_framework_open");
	int (*add_hook)(release_hook *, void *) =
		dlsym(RTLD_DEFAULT, "opal_mem_hooks_register_release");
	void *framework = dlsym(RTLD_DEFAULT, "opal_memory_base_framework");

	if (!open_framework || !add_hook || !framework || open_framework(framework, 0) ||
	    add_hook(count_release, NULL))
		errx(EXIT_FAILURE, "cannot activate Open MPI's memory hooks");
}

static void exchange(int thread, const void *outgoing, void *incoming, size_t length)
{
	MPI_Sendrecv(outgoing, length, MPI_BYTE, !rank, thread, incoming, length, MPI_BYTE, !rank,
		     thread, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
	int threading, ranks;
	uint64_t wrong;

	MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &threading);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (argc != 3 || ranks != 2 || threading != MPI_THREAD_MULTIPLE)
		errx(2, "usage: mpirun -n 2 keel-mpi-churn SEED ROUNDS, with MPI_THREAD_MULTIPLE");
	activate_hooks();
	wrong = churn_run(&(struct churn){rank, strtoull(argv[1], NULL, 0),
					  strtol(argv[2], NULL, 0), exchange});
	printf("rank %d: %ju wrong messages; Open MPI's hooks saw %u releases\n", rank,
	       (uintmax_t)wrong, hooked_releases);
	MPI_Finalize();
	return wrong || !hooked_releases ? EXIT_FAILURE : EXIT_SUCCESS;
}
