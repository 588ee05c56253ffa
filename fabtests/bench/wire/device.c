/* SPDX-License-Identifier: BSD-2-Clause */
/* The rate of one message from a GPU to a GPU of another host. */
#include "job.h"

#include <stdbool.h>
#include <sys/param.h>

#include "../../mpi/device_memory.h"

#define RATE_SAMPLE 0.8 /* real time, in which the simulated copies also have to fit */

static char *on_host, *on_device;

static void load(struct trial *trial)
{
	fill(on_host, trial->size, 2 * trial->seed + rank);
	cuda_copy(on_device, on_host, trial->size);
}

static void pass(struct trial *trial)
{
	if (rank == 0)
		MPI_Send(on_device, (int)trial->size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	else
		MPI_Recv(on_device, (int)trial->size, MPI_BYTE, 0, 0, MPI_COMM_WORLD,
			 MPI_STATUS_IGNORE);
}

static void unload(struct trial *trial)
{
	cuda_copy(on_host, on_device, trial->size);
	check(on_host, trial->size, 2 * trial->seed);
}

/* By keel-sim's counters, the adapters have reached into the GPUs for all of it, or for none. */
static void measure(const char *size, bool staged)
{
	struct trial trial = {.prepare = load, .run = pass, .check = unload, .count = 1};
	double time, read, written;

	trial.size = parse_number(size, 1, 1024 * MIB);
	trial.payload = (double)trial.size;
	cuda_start(0);
	on_host = allocate(trial.size);
	on_device = cuda_allocate(trial.size);
	warm_up(&trial);
	time = run_best(&trial,
			slowdown_for(trial.payload / node_rate, RATE_SAMPLE, staged ? 2 : 1));
	read = counter("gpu_dma_read_bytes");
	written = counter("gpu_dma_written_bytes");
	if (staged ? read + written > 0 : MIN(read, written) < trial.seed * trial.payload)
		errx(EXIT_FAILURE, "the adapters read %.0f bytes of the GPUs and wrote %.0f", read,
		     written);
	print_figure("one-way", trial.size, trial.payload / time);
}

void measure_device_direct(char **size)
{
	measure(*size, false);
}

void measure_device_staged(char **size)
{
	measure(*size, true);
}
