/* SPDX-License-Identifier: BSD-2-Clause */
/* Any bytes from a caller of a passive endpoint on loopback, and any text as an address. */
#include <netdb.h>
#include <unistd.h>

#include "fuzz.h"

static struct fid_eq *eq;
static struct fid_pep *pep;

static union keel_ip start_listening(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	size_t size = sizeof(union keel_ip);
	struct fid_fabric *fabric;
	union keel_ip ip;

	hints->ep_attr->type = FI_EP_MSG;
	hints->addr_format = FI_SOCKADDR_IN;
	fuzz_domain();
	REQUIRE(!keel_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	REQUIRE(!keel_fabric_open(info->fabric_attr, &fabric, NULL));
	REQUIRE(!fi_eq_open(fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &eq, NULL));
	REQUIRE(!fi_passive_ep(fabric, info, &pep, NULL));
	REQUIRE(!fi_pep_bind(pep, &eq->fid, 0) && !fi_listen(pep));
	REQUIRE(!fi_getname(&pep->fid, &ip, &size));
	fi_freeinfo(hints);
	fi_freeinfo(info);
	return ip;
}

/* True if there was a request. */
static bool reject_request(void)
{
	_Alignas(struct fi_eq_cm_entry)
		uint8_t buffer[sizeof(struct fi_eq_cm_entry) + 2 * KEEL_CM_DATA_SIZE];
	const struct fi_eq_cm_entry *entry = (const void *)buffer;
	uint32_t kind;
	ssize_t length = fi_eq_read(eq, &kind, buffer, sizeof(buffer), 0);

	if (length == -FI_EAGAIN)
		return false;
	REQUIRE(length >= (ssize_t)sizeof(*entry) && kind == FI_CONNREQ);
	REQUIRE(length - sizeof(*entry) <= KEEL_CM_DATA_SIZE);
	REQUIRE(!fi_reject(pep, entry->info->handle, entry->data, length - sizeof(*entry)));
	fi_freeinfo(entry->info);
	return true;
}

/* Every call must end, or libFuzzer's time limit does. */
static void call(const union keel_ip *ip, const uint8_t *bytes, size_t length, size_t cut)
{
	struct keel_ip_message answer;
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	/* A reset leaves no socket in TIME_WAIT, so the ports do not run out. */
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
		   sizeof(struct linger));
	REQUIRE(!connect(fd, &ip->any, keel_ip_size(ip)));
	send(fd, bytes, MIN(cut, length), MSG_NOSIGNAL);
	send(fd, bytes + MIN(cut, length), length - MIN(cut, length), MSG_NOSIGNAL);
	shutdown(fd, SHUT_WR);
	while (recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0 && errno == EAGAIN)
		if (!reject_request())
			sched_yield();
	close(fd);
}

static void read_text(struct input *input)
{
	char text[KEEL_IP_TEXT_SIZE] = "", again[KEEL_IP_TEXT_SIZE];
	union keel_ip ip, same;

	take(input, text, sizeof(text) - 1);
	if (keel_ip_resolve(text, NULL, AF_UNSPEC, AI_NUMERICHOST, &ip))
		return;
	REQUIRE(!keel_ip_resolve(keel_ip_text(&ip, again), NULL, AF_UNSPEC, AI_NUMERICHOST, &same));
	REQUIRE(keel_name_make(&ip, 0).id == keel_name_make(&same, 0).id);
}

void fuzz_listener(struct input *input)
{
	static union keel_ip ip;
	uint8_t choices = take_byte(input), cut = take_byte(input);
	struct {
		struct keel_ip_message message;
		uint8_t surplus[8];
	} bytes;

	if (choices & 1) {
		read_text(input);
		return;
	}
	if (!pep)
		ip = start_listening();
	take(input, &bytes, sizeof(bytes));
	/* No mutation finds the checksum. */
	if (choices & 2)
		keel_address_seal(&bytes.message.address);
	call(&ip, (const uint8_t *)&bytes,
	     choices & 4 ? cut : sizeof(bytes.message) + (choices & 8), cut);
}
