/* SPDX-License-Identifier: BSD-2-Clause */
/* The data transfer calls that a context does not have: each returns -FI_ENOSYS. */
#include "api/ep.h"

/* It reads no argument, so it can stand for any of them. */
static ssize_t refuse(void)
{
	return -FI_ENOSYS;
}

#define REFUSAL(table, call) ((__typeof__(((struct table *)0)->call))(void (*)(void))refuse)
#define RMA(call) .call = REFUSAL(fi_ops_rma, call)
#define ATOMIC(call) .call = REFUSAL(fi_ops_atomic, call)
#define BOTH(call) \
	(msg->call = REFUSAL(fi_ops_msg, call), tagged->call = REFUSAL(fi_ops_tagged, call))

struct fi_ops_rma keel_no_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	RMA(read),
	RMA(readv),
	RMA(readmsg),
	RMA(write),
	RMA(writev),
	RMA(writemsg),
	RMA(inject),
	RMA(writedata),
	RMA(injectdata),
};

struct fi_ops_atomic keel_no_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	ATOMIC(write),
	ATOMIC(writev),
	ATOMIC(writemsg),
	ATOMIC(inject),
	ATOMIC(readwrite),
	ATOMIC(readwritev),
	ATOMIC(readwritemsg),
	ATOMIC(compwrite),
	ATOMIC(compwritev),
	ATOMIC(compwritemsg),
	ATOMIC(writevalid),
	ATOMIC(readwritevalid),
	ATOMIC(compwritevalid),
};

void keel_refuse_sends(struct fi_ops_msg *msg, struct fi_ops_tagged *tagged)
{
	BOTH(send);
	BOTH(sendv);
	BOTH(sendmsg);
	BOTH(inject);
	BOTH(senddata);
	BOTH(injectdata);
}

void keel_refuse_receives(struct fi_ops_msg *msg, struct fi_ops_tagged *tagged)
{
	BOTH(recv);
	BOTH(recvv);
	BOTH(recvmsg);
}
