/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/copy.h"

int keel_buffers_set_vector(struct keel_buffers *buffers, const struct iovec *parts, size_t count)
{
	if (count > KEEL_IOV_LIMIT || (count && !parts))
		return -FI_EINVAL;
	buffers->count = count;
	buffers->length = buffers->on_gpu = 0;
	buffers->parts[0] = (struct iovec){0};
	for (size_t i = 0; i < count; i++) {
		buffers->parts[i] = parts[i];
		if (__builtin_add_overflow(buffers->length, parts[i].iov_len, &buffers->length))
			return -FI_EINVAL;
	}
	return 0;
}

struct keel_buffers keel_buffers_slice(const struct keel_buffers *buffers, size_t offset,
				       size_t length)
{
	struct keel_buffers slice = {0};

	while (slice.length < length && offset < buffers->length) {
		struct iovec run = keel_buffers_at(buffers, offset);

		run.iov_len = MIN(run.iov_len, length - slice.length);
		slice.gpus[slice.count] = keel_buffers_gpu_at(buffers, offset);
		slice.parts[slice.count++] = run;
		slice.length += run.iov_len;
		offset += run.iov_len;
	}
	return slice;
}

size_t keel_buffers_gpu_bytes(const struct keel_buffers *buffers, size_t offset, size_t length)
{
	struct keel_buffers slice = keel_buffers_slice(buffers, offset, length);
	size_t bytes = 0;

	for (size_t i = 0; i < slice.count; i++)
		bytes += slice.gpus[i] ? slice.parts[i].iov_len : 0;
	return bytes;
}

KEEL_INLINE void transfer(const struct keel_buffers *buffers, size_t offset, char *flat,
			  size_t length, bool into_buffers)
{
	while (length) {
		struct iovec run = keel_buffers_at(buffers, offset);
		size_t step = MIN(run.iov_len, length);

		if (!step)
			return;
		if (into_buffers)
			memcpy(run.iov_base, flat, step);
		else
			memcpy(flat, run.iov_base, step);
		flat += step;
		offset += step;
		length -= step;
	}
}

void keel_gather(void *target, const struct keel_buffers *source, size_t offset, size_t length)
{
	transfer(source, offset, target, length, false);
}

void keel_scatter(const struct keel_buffers *target, size_t offset, const void *source,
		  size_t length)
{
	transfer(target, offset, (char *)source, length, true);
}
