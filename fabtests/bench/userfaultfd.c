/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * keel caches no registration without userfaultfd, which valgrind 3.19 does not pass on. This does.
 * It is not for UCX, which turns its own cache off if it finds another munmap() in its way.
 */
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <valgrind/valgrind.h>

#define MOST_ARGUMENTS 6

static int descriptor = -1;

/* This runs on the real processor without thread-local storage, so it cannot call the C library. */
static long open_natively(long thread, long flags)
{
	long result = -ENOSYS;

	(void)thread, (void)flags;
#ifdef __x86_64__
	__asm__ volatile("syscall"
			 : "=a"(result)
			 : "a"((long)SYS_userfaultfd), "D"(flags)
			 : "rcx", "r11", "memory");
#endif
	return result;
}

static long open_past_valgrind(long flags)
{
	long result = (long)VALGRIND_NON_SIMD_CALL1(open_natively, flags);

	descriptor = result < 0 ? -1 : (int)result;
	if (result < 0) {
		errno = (int)-result;
		warn("there is no userfaultfd");
	}
	return descriptor;
}

long syscall(long sysno, ...)
{
	static long (*_Atomic next)(long, ...);
	long words[MOST_ARGUMENTS];
	va_list arguments;

	va_start(arguments, sysno);
	for (int i = 0; i < MOST_ARGUMENTS; i++)
		words[i] = va_arg(arguments, long);
	va_end(arguments);
	if (!next)
		next = dlsym(RTLD_NEXT, "syscall");
	if (sysno == SYS_userfaultfd && RUNNING_ON_VALGRIND)
		return open_past_valgrind(words[0]);
	/* keel's child unmaps all that it does not need. Without one, a thread reads the events. */
	if (sysno == SYS_clone && RUNNING_ON_VALGRIND) {
		errno = ENOSYS;
		return -1;
	}
	return next(sysno, words[0], words[1], words[2], words[3], words[4], words[5]);
}

/*
 * Unmapping watched memory waits until another thread has read the event, but valgrind runs no
 * other thread during munmap(). It does during madvise(), which reports the same range.
 */
int munmap(void *addr, size_t len)
{
	if (descriptor >= 0) {
		madvise(addr, len, MADV_DONTNEED);
		ioctl(descriptor, UFFDIO_UNREGISTER, &(struct uffdio_range){(uintptr_t)addr, len});
	}
	return (int)syscall(SYS_munmap, addr, len);
}
