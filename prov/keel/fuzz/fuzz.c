/* SPDX-License-Identifier: BSD-2-Clause */
/* libFuzzer's entry points. KEEL_FUZZ_TARGET picks the target. */
#include "fuzz.h"

#include <stdio.h>

#include "core/worker.h"
#include "proto/progress.h"

struct fi_provider *fi_prov_ini(void);
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void (*target)(struct input *input);
static struct fi_info *info;

void take(struct input *input, void *bytes, size_t size)
{
	size_t available = MIN(size, input->left);

	memset(bytes, 0, size);
	memcpy(bytes, input->next, available);
	input->next += available;
	input->left -= available;
}

uint8_t take_byte(struct input *input)
{
	uint8_t byte;

	take(input, &byte, 1);
	return byte;
}

struct fid_domain *fuzz_domain(void)
{
	static struct fid_fabric *fabric;
	static struct fid_domain *domain;
	struct fi_info *hints;

	if (domain)
		return domain;
	hints = fi_allocinfo();
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV;
	/* Without FI_MR_VIRT_ADDR, the addresses in a region are small enough to be guessed. */
	hints->domain_attr->mr_mode = 0;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	REQUIRE(!fi_prov_ini()->getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	REQUIRE(!keel_fabric_open(info->fabric_attr, &fabric, NULL));
	REQUIRE(!fi_domain(fabric, info, &domain, NULL));
	return domain;
}

void station_open(struct station *station)
{
	struct fi_cq_attr cq_attributes = {.format = FI_CQ_FORMAT_TAGGED};
	struct fi_av_attr av_attributes = {.type = FI_AV_TABLE};
	struct fid_domain *domain = fuzz_domain();

	REQUIRE(!fi_av_open(domain, &av_attributes, &station->av, NULL));
	REQUIRE(!fi_cq_open(domain, &cq_attributes, &station->cq, NULL));
	REQUIRE(!fi_endpoint(domain, info, &station->ep, NULL));
	REQUIRE(!fi_ep_bind(station->ep, &station->av->fid, 0));
	REQUIRE(!fi_ep_bind(station->ep, &station->cq->fid, FI_TRANSMIT | FI_RECV));
	REQUIRE(!fi_enable(station->ep));
	station->endpoint = keel_endpoint_of(station->ep);
}

void station_stop(struct station *station)
{
	struct keel_lock *lock = keel_engine_lock(station->endpoint->engine);

	keel_lock_acquire(lock);
	keel_worker_stop(&station->endpoint->worker);
	keel_progress(station->endpoint);
	keel_lock_release(lock);
}

void station_close(struct station *station)
{
	REQUIRE(!fi_close(&station->ep->fid));
	REQUIRE(!fi_close(&station->cq->fid));
	REQUIRE(!fi_close(&station->av->fid));
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is libFuzzer's
int LLVMFuzzerInitialize(int *argc KEEL_UNUSED, char ***argv KEEL_UNUSED)
{
	const char *name = getenv("KEEL_FUZZ_TARGET");

	if (name && !strcmp(name, "address"))
		target = fuzz_address;
	else if (name && !strcmp(name, "handshake"))
		target = fuzz_handshake;
	else if (name && !strcmp(name, "listener"))
		target = fuzz_listener;
	else if (name && !strcmp(name, "packet"))
		target = fuzz_packet;
	if (target)
		return 0;
	fputs("KEEL_FUZZ_TARGET must be address, handshake, listener or packet\n", stderr);
	exit(EXIT_FAILURE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	target(&(struct input){data, size});
	return 0;
}
