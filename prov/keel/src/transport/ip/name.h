/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A name is an IP address and a TCP port, at which an endpoint can be asked for its address or for
 * a connection. It is kept in the 64 bytes of a keel_address, so that it can stand for one.
 */
#ifndef KEEL_TRANSPORT_IP_NAME_H
#define KEEL_TRANSPORT_IP_NAME_H

#include <netinet/in.h>

#include "transport/address.h"

#define KEEL_NAME_VERSION (0x80 | KEEL_ADDRESS_VERSION)
#define KEEL_IP_TEXT_SIZE 96

union keel_ip {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Its id is a hash of the IP address and the port. A listener may demand the token. */
struct keel_address keel_name_make(const union keel_ip *ip, uint64_t token);
union keel_ip keel_name_ip(const struct keel_address *name);
uint64_t keel_name_token(const struct keel_address *name);
bool keel_name_is_valid(const struct keel_address *name);

/*
 * Looks up a host and a port, either of which may be NULL, or reads a text like that of
 * keel_ip_text(). IPv4 goes first. `flags` are getaddrinfo()'s. Returns what is wrong, or NULL.
 */
const char *keel_ip_resolve(const char *node, const char *service, int family, int flags,
			    union keel_ip *ip);

/* The address from which this host reaches `destination`, with port 0; else the wildcard. */
union keel_ip keel_ip_source_for(const union keel_ip *destination);

/* The same port on an address that other hosts can use, if it has the wildcard address. */
union keel_ip keel_ip_for_peers(const union keel_ip *ip);

/* In libfabric's form, such as fi_sockaddr_in://192.0.2.1:7471. */
const char *keel_ip_text(const union keel_ip *ip, char text[KEEL_IP_TEXT_SIZE]);

static inline bool keel_address_is_name(const struct keel_address *address)
{
	return address->version == KEEL_NAME_VERSION;
}

static inline socklen_t keel_ip_size(const union keel_ip *ip)
{
	return ip->any.sa_family == AF_INET6 ? sizeof(ip->v6) : sizeof(ip->v4);
}

/* Both families keep it in the same place. */
static inline uint16_t keel_ip_port(const union keel_ip *ip)
{
	return ntohs(ip->v4.sin_port);
}

static inline bool keel_ip_is_wildcard(const union keel_ip *ip)
{
	return ip->any.sa_family == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&ip->v6.sin6_addr)
					     : ip->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

static inline bool keel_name_has_port(const struct keel_address *name)
{
	union keel_ip ip = keel_name_ip(name);

	return keel_ip_port(&ip);
}

#endif
