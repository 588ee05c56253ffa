/* SPDX-License-Identifier: BSD-2-Clause */
/* Passive endpoints. One has no domain, so it listens with a service thread of its own. */
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "api/connection.h"
#include "api/format.h"
#include "api/unsupported.h"
#include "base/log.h"

/* Each request holds a descriptor until it is answered. Further callers wait in the kernel. */
#define DEFAULT_BACKLOG 256

struct passive {
	struct fid_pep fid;
	struct keel_opened opened;
	struct keel_fabric *fabric;
	struct fi_info *info;
	struct keel_eq *eq;
	struct keel_address source;
	uint64_t token;
	pid_t pid;

	struct keel_lock lock; /* for all but the next two */
	struct keel_service service;
	struct keel_listener listener;
	size_t backlog, pending; /* need the mutex of the requests */
};

/* What an FI_CONNREQ's handle points to. It can outlive its passive endpoint. */
struct request {
	struct fid fid;
	struct request *prev, *next;
	uint64_t serial;
	struct passive *passive;
	struct keel_caller_request caller;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct request *requests;

/*
 * Answered requests are freed late. A program's error path may reject a handle that it has already
 * used, and that pointer must not be a new request's by then.
 */
static struct request *answered[1024];
static size_t answered_count;

static struct passive *passive_of(void *fid)
{
	return fid;
}

uint64_t keel_passive_find_request(const struct fid *handle)
{
	const struct request *request;
	uint64_t serial = 0;

	pthread_mutex_lock(&mutex);
	DL_FOREACH(requests, request)
		serial = &request->fid == handle ? request->serial : serial;
	pthread_mutex_unlock(&mutex);
	return serial;
}

bool keel_passive_take_request(uint64_t serial, struct keel_caller_request *caller)
{
	struct request *request;
	bool found;

	pthread_mutex_lock(&mutex);
	DL_SEARCH_SCALAR(requests, request, serial, serial);
	found = request;
	if (found) {
		DL_DELETE(requests, request);
		if (request->passive)
			request->passive->pending--;
		*caller = request->caller;
		free(answered[answered_count % count_of(answered)]);
		answered[answered_count++ % count_of(answered)] = request;
	}
	pthread_mutex_unlock(&mutex);
	return found;
}

bool keel_passive_reject(uint64_t serial, const void *data, size_t length)
{
	struct keel_ip_message message = {.data_length = length};
	struct keel_caller_request caller;

	if (!keel_passive_take_request(serial, &caller))
		return false;
	keel_copy(message.data, data, length);
	keel_ip_send(caller.fd, KEEL_IP_REJECT, &message);
	close(caller.fd);
	return true;
}

static int request_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;

	return keel_passive_reject(keel_passive_find_request(fid), NULL, 0) ? 0 : -FI_EINVAL;
}

static bool describe_end(struct fi_info *info, int fd, bool remote)
{
	socklen_t size = sizeof(union keel_ip);
	struct keel_address name;
	union keel_ip ip;

	if (remote ? getpeername(fd, &ip.any, &size) : getsockname(fd, &ip.any, &size))
		return false;
	name = keel_name_make(&ip, 0);
	return keel_format_replace(info->addr_format, &name,
				   remote ? &info->dest_addr : &info->src_addr,
				   remote ? &info->dest_addrlen : &info->src_addrlen);
}

static void announce_request(struct passive *passive, struct keel_ip_call *call)
{
	static struct fi_ops fid_ops = KEEL_FID_OPS(request_close, keel_no_bind, keel_no_control);
	static uint64_t last_serial;
	const struct keel_ip_message *message = &call->message;
	struct request *request = malloc(sizeof(*request));
	struct fi_info *info = fi_dupinfo(passive->info);

	if (!request || !info || !describe_end(info, call->watch.fd, false) ||
	    !describe_end(info, call->watch.fd, true)) {
		fi_freeinfo(info);
		free(request);
		return;
	}
	*request = (struct request){.fid = {FI_CLASS_CONNREQ, NULL, &fid_ops},
				    .passive = passive,
				    .caller = {call->watch.fd, message->address, message->channel}};
	call->watch.fd = -1;
	pthread_mutex_lock(&mutex);
	request->serial = ++last_serial;
	passive->pending++;
	DL_APPEND(requests, request);
	pthread_mutex_unlock(&mutex);
	info->handle = &request->fid;
	keel_eq_post(passive->eq, FI_CONNREQ, &passive->fid.fid, info, message->data,
		     message->data_length);
}

static void serve(struct keel_listener *listener, struct keel_ip_call *call)
{
	struct passive *passive = container_of(listener, struct passive, listener);

	if (call->message.step == KEEL_IP_CONNECT &&
	    (!passive->token || call->message.token == passive->token))
		announce_request(passive, call);
	else
		keel_ip_send(call->watch.fd, KEEL_IP_REJECT, &(struct keel_ip_message){0});
}

static bool has_room(struct keel_listener *listener)
{
	struct passive *passive = container_of(listener, struct passive, listener);
	bool result;

	pthread_mutex_lock(&mutex);
	result = passive->pending < passive->backlog;
	pthread_mutex_unlock(&mutex);
	return result;
}

/* Where the application has named no port, only a holder of keel's own name for it may connect. */
static int bind_to(struct passive *passive, const struct keel_address *name)
{
	union keel_ip ip = keel_name_ip(name);

	passive->token = 0;
	if (passive->info->addr_format == FI_FORMAT_UNSPEC && !keel_ip_port(&ip) &&
	    getrandom(&passive->token, sizeof(passive->token), 0) < 0)
		return -errno;
	return keel_listener_bind(&passive->listener, &ip);
}

static int bind_if_due(struct passive *passive)
{
	return passive->listener.watch.fd < 0 ? bind_to(passive, &passive->source) : 0;
}

static int passive_setname(fid_t fid, void *bytes, size_t length)
{
	KEEL_UNCANCELLABLE;
	struct passive *passive = passive_of(fid);
	struct keel_address name;
	int error;

	if (!keel_format_read_name("fi_setname", passive->info->addr_format, bytes, length, &name))
		return -FI_EINVAL;
	keel_lock_acquire(&passive->lock);
	error = passive->listener.service ? -FI_EOPBADSTATE : bind_to(passive, &name);
	keel_lock_release(&passive->lock);
	return error;
}

static int passive_getname(fid_t fid, void *buffer, size_t *length)
{
	KEEL_UNCANCELLABLE;
	struct passive *passive = passive_of(fid);
	struct keel_address name;
	int error;

	keel_lock_acquire(&passive->lock);
	error = bind_if_due(passive);
	if (!error) {
		union keel_ip ip = keel_ip_for_peers(&passive->listener.ip);

		name = keel_name_make(&ip, passive->token);
	}
	keel_lock_release(&passive->lock);
	return error ? error : keel_format_give(passive->info->addr_format, &name, buffer, length);
}

static int passive_listen(struct fid_pep *fid)
{
	KEEL_UNCANCELLABLE;
	struct passive *passive = passive_of(fid);
	int error;

	keel_lock_acquire(&passive->lock);
	if (passive->listener.service)
		error = -FI_EOPBADSTATE;
	else
		error = passive->eq ? bind_if_due(passive) : -FI_ENOEQ;
	if (!error)
		error = keel_listener_start(&passive->listener, &passive->service);
	keel_lock_release(&passive->lock);
	return error;
}

int keel_passive_take_socket(struct fid *fid, union keel_ip *ip)
{
	struct passive *passive = passive_of(fid);
	int result;

	keel_lock_acquire(&passive->lock);
	result = passive->listener.service ? -FI_EOPBADSTATE : bind_if_due(passive);
	if (!result) {
		result = passive->listener.watch.fd;
		*ip = passive->listener.ip;
		passive->listener.watch.fd = -1;
	}
	keel_lock_release(&passive->lock);
	return result;
}

static int passive_reject(struct fid_pep *fid KEEL_UNUSED, fid_t handle, const void *data,
			  size_t length)
{
	KEEL_UNCANCELLABLE;

	return keel_connection_data_fits(data, length) &&
			       keel_passive_reject(keel_passive_find_request(handle), data, length)
		       ? 0
		       : -FI_EINVAL;
}

static int passive_bind(struct fid *fid, struct fid *other, uint64_t flags KEEL_UNUSED)
{
	struct passive *passive = passive_of(fid);
	int error = other && other->fclass == FI_CLASS_EQ ? 0 : -FI_EINVAL;

	keel_lock_acquire(&passive->lock);
	if (passive->listener.service)
		error = -FI_EOPBADSTATE;
	if (!error)
		keel_eq_bind(&passive->eq, other);
	keel_lock_release(&passive->lock);
	return error;
}

static int passive_control(struct fid *fid, int command, void *argument)
{
	const int *backlog = argument;

	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	if (!backlog || *backlog < 1)
		return -FI_EINVAL;
	pthread_mutex_lock(&mutex);
	passive_of(fid)->backlog = *backlog;
	pthread_mutex_unlock(&mutex);
	return 0;
}

static int passive_getopt(fid_t fid KEEL_UNUSED, int level, int name, void *value, size_t *length)
{
	return level == FI_OPT_ENDPOINT && name == FI_OPT_CM_DATA_SIZE
		       ? keel_option_give(KEEL_CM_DATA_SIZE, value, length)
		       : -FI_ENOPROTOOPT;
}

static int passive_setopt(fid_t fid KEEL_UNUSED, int level KEEL_UNUSED, int name KEEL_UNUSED,
			  const void *value KEEL_UNUSED, size_t length KEEL_UNUSED)
{
	return -FI_ENOPROTOOPT;
}

static void destroy(struct passive *passive)
{
	keel_lock_destroy(&passive->lock);
	fi_freeinfo(passive->info);
	free(passive);
}

/* The requests that the application has not read yet are rejected. */
static int passive_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct passive *passive = passive_of(fid);
	struct request *request;

	if (passive->pid != getpid())
		return 0;
	keel_lock_acquire(&passive->lock);
	keel_listener_close(&passive->listener);
	keel_lock_release(&passive->lock);
	keel_service_stop(&passive->service);
	keel_opened_remove(&passive->opened);
	keel_eq_forget(passive->eq, fid);
	keel_eq_bind(&passive->eq, NULL);
	pthread_mutex_lock(&mutex);
	DL_FOREACH(requests, request)
		request->passive = request->passive == passive ? NULL : request->passive;
	pthread_mutex_unlock(&mutex);
	atomic_fetch_sub(&passive->fabric->users, 1);
	destroy(passive);
	return 0;
}

static struct fi_ops passive_fid_ops = KEEL_FID_OPS(passive_close, passive_bind, passive_control);

static struct fi_ops_ep passive_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = keel_no_cancel,
	.getopt = passive_getopt,
	.setopt = passive_setopt,
	.tx_ctx = keel_tx_context,
	.rx_ctx = keel_rx_context,
	.rx_size_left = keel_no_size_left,
	.tx_size_left = keel_no_size_left,
};

static struct fi_ops_cm passive_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = passive_setname,
	.getname = passive_getname,
	.getpeer = keel_no_getpeer,
	.connect = keel_no_connect,
	.listen = passive_listen,
	.accept = keel_no_accept,
	.reject = passive_reject,
	.shutdown = keel_no_shutdown,
	.join = keel_no_join,
};

int keel_passive_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **result,
		      void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_address source;
	struct passive *passive;
	int error;

	if (!result || !keel_ep_info_fits(NULL, info) || !info->ep_attr ||
	    info->ep_attr->type != FI_EP_MSG || !keel_format_read_source(info, &source))
		return -FI_EINVAL;
	passive = malloc(sizeof(*passive));
	if (!passive)
		return -FI_ENOMEM;
	*passive = (struct passive){
		.fid = {{FI_CLASS_PEP, context, &passive_fid_ops}, &passive_ops, &passive_cm_ops},
		.fabric = container_of(fabric, struct keel_fabric, fid),
		.info = fi_dupinfo(info),
		.source = source,
		.pid = getpid(),
		.backlog = DEFAULT_BACKLOG};
	keel_lock_init(&passive->lock, true);
	keel_listener_init(&passive->listener);
	passive->listener.serve = serve;
	passive->listener.has_room = has_room;
	error = passive->info ? keel_service_start(&passive->service, &passive->lock) : -FI_ENOMEM;
	if (error) {
		destroy(passive);
		return error;
	}
	atomic_fetch_add(&passive->fabric->users, 1);
	keel_opened_add(&passive->opened, &passive->fid.fid);
	*result = &passive->fid;
	return 0;
}
