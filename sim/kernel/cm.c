/* SPDX-License-Identifier: BSD-2-Clause */
#include "kernel/kernel.h"

#include <errno.h>

int cm_execute(struct call *call, const void *command)
{
	(void)call;
	(void)command;
	return ENOSYS;
}

void cm_close(struct file *file)
{
	(void)file;
}
