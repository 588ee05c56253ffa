/* SPDX-License-Identifier: BSD-2-Clause */
/* An alias has default flags of its own, and leaves all else to the endpoint that it stands for. */
#include <stdlib.h>

#include "api/ep.h"
#include "api/limits.h"

static struct keel_ep *alias_of(struct fid *fid)
{
	return container_of(fid, struct keel_ep, endpoint.fid.fid);
}

static void follow_origin(struct keel_ep *alias)
{
	struct keel_endpoint *endpoint = &alias->endpoint;

	alias->send_completion = alias->origin->send_completion;
	endpoint->receive_completion = alias->origin->endpoint.receive_completion;
	endpoint->send_flags = alias->send_op_flags | alias->send_completion;
	endpoint->receive_flags = alias->receive_op_flags | endpoint->receive_completion;
}

void keel_aliases_follow(struct keel_ep *ep)
{
	struct keel_ep *alias;

	DL_FOREACH(ep->aliases, alias)
		follow_origin(alias);
}

static int alias_close(struct fid *fid)
{
	struct keel_ep *alias = alias_of(fid);

	if (keel_ep_is_inherited(alias))
		return 0;
	keel_lock_acquire(keel_ep_lock(alias));
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
	DL_DELETE(alias->origin->aliases, alias);
	keel_lock_release(keel_ep_lock(alias));
	free(alias);
	return 0;
}

static int alias_control(struct fid *fid, int command, void *argument)
{
	struct keel_ep *alias = alias_of(fid);
	int result;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG && command != FI_ALIAS)
		return keel_ep_control(fid, command, argument);
	keel_lock_acquire(keel_ep_lock(alias));
	result = command == FI_ALIAS
			 ? keel_alias_open(alias, argument)
			 : keel_ep_exchange_op_flags(alias, argument, command == FI_SETOPSFLAG);
	follow_origin(alias);
	keel_lock_release(keel_ep_lock(alias));
	return result;
}

int keel_alias_open(struct keel_ep *model, struct fi_alias *request)
{
	static struct fi_ops fid_ops = {.size = sizeof(struct fi_ops),
					.close = alias_close,
					.bind = keel_ep_bind,
					.control = alias_control,
					.ops_open = keel_ep_ops_open};
	struct keel_ep *alias;
	int error;

	if (!request || !request->fid)
		return -FI_EINVAL;
	alias = keel_allocate_apart(sizeof(*alias));
	if (!alias)
		return -FI_ENOMEM;
	alias->origin = model->origin ? model->origin : model;
	alias->send_op_flags = model->send_op_flags;
	alias->receive_op_flags = model->receive_op_flags;
	error = keel_ep_exchange_op_flags(alias, &request->flags, true);
	if (error) {
		free(alias);
		return error;
	}
	alias->endpoint.fid = model->endpoint.fid;
	alias->endpoint.fid.fid.ops = &fid_ops;
	alias->endpoint.engine = model->endpoint.engine;
	alias->endpoint.is_indirect = true;
	follow_origin(alias);
	DL_APPEND(alias->origin->aliases, alias);
	*request->fid = &alias->endpoint.fid.fid;
	return 0;
}
