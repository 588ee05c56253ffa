/* SPDX-License-Identifier: BSD-2-Clause */
/* Nameless shared memory, which goes away with its last user. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "transport/shm/shm.h"

size_t keel_shm_segment_size(uint32_t ring_size)
{
	return sizeof(struct keel_shm_segment) + 2 * (ring_size + KEEL_SHM_OVERHANG);
}

int keel_shm_create_segment(size_t size)
{
	int fd = memfd_create("keel", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	int error;

	if (fd < 0)
		return -errno;
	/* Allocated and sealed now, so that no later access can raise SIGBUS. */
	do
		error = posix_fallocate(fd, 0, (off_t)size);
	while (error == EINTR);
	if (!error && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK))
		error = errno;
	if (!error)
		return fd;
	close(fd);
	return -error;
}

void *keel_shm_map_segment(int fd, size_t size)
{
	struct stat status;
	void *segment;

	/* The kernel drops a passed descriptor for which the receiver has no room. */
	errno = fd < 0 ? EMFILE : EINVAL;
	if (fd < 0 || fstat(fd, &status) || (size_t)status.st_size < size)
		return NULL;
	segment = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
	if (segment == MAP_FAILED)
		return NULL;
	/* A child must neither write into its parent's rings nor keep their memory in use. */
	madvise(segment, size, MADV_DONTFORK);
	return segment;
}
