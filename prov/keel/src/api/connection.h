/* SPDX-License-Identifier: BSD-2-Clause */
/* What connected endpoints share with passive ones. */
#ifndef KEEL_API_CONNECTION_H
#define KEEL_API_CONNECTION_H

#include "api/ep.h"

/* A caller whose request the application has yet to answer. */
struct keel_caller_request {
	int fd;
	struct keel_address address; /* of its carrier */
	uint64_t channel;
};

/* The serial number of the request behind a handle, which may be stale. 0 if there is none. */
uint64_t keel_passive_find_request(const struct fid *handle);

/* Hands the request and its socket over. False if it has been answered already. */
bool keel_passive_take_request(uint64_t serial, struct keel_caller_request *request);

/* Does nothing, and returns false, if the request has been answered already. */
bool keel_passive_reject(uint64_t serial, const void *data, size_t length);

/* Hands over the socket of a passive endpoint that does not listen; else a negative error. */
int keel_passive_take_socket(struct fid *fid, union keel_ip *ip);

/* False, with the reason reported, unless the data fits a message. */
bool keel_connection_data_fits(const void *data, size_t length);

#endif
