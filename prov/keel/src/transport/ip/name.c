/* SPDX-License-Identifier: BSD-2-Clause */
#include "transport/ip/name.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TOKEN_OFFSET 32
#define SCHEME "fi_sockaddr"
#define DIGITS "0123456789"

/* Leaves out padding and the flow label, so that equal names have equal bytes. */
static union keel_ip canonical(const union keel_ip *ip)
{
	union keel_ip result;

	memset(&result, 0, sizeof(result));
	result.any.sa_family = ip->any.sa_family;
	result.v4.sin_port = ip->v4.sin_port;
	if (ip->any.sa_family == AF_INET6) {
		result.v6.sin6_addr = ip->v6.sin6_addr;
		result.v6.sin6_scope_id = ip->v6.sin6_scope_id;
	} else {
		result.v4.sin_addr = ip->v4.sin_addr;
	}
	return result;
}

struct keel_address keel_name_make(const union keel_ip *ip, uint64_t token)
{
	struct keel_address name = {.version = KEEL_NAME_VERSION};
	union keel_ip bytes = canonical(ip);

	memcpy(name.ports, &bytes, sizeof(bytes));
	memcpy(name.ports + TOKEN_OFFSET, &token, sizeof(token));
	/* A scope is an interface's number on one host. */
	name.id = keel_fnv1a(&bytes, offsetof(struct sockaddr_in6, sin6_scope_id)) | 1;
	keel_address_seal(&name);
	return name;
}

union keel_ip keel_name_ip(const struct keel_address *name)
{
	union keel_ip ip;

	memcpy(&ip, name->ports, sizeof(ip));
	return ip;
}

uint64_t keel_name_token(const struct keel_address *name)
{
	uint64_t token;

	memcpy(&token, name->ports + TOKEN_OFFSET, sizeof(token));
	return token;
}

bool keel_name_is_valid(const struct keel_address *name)
{
	union keel_ip ip = keel_name_ip(name);
	struct keel_address again = keel_name_make(&ip, keel_name_token(name));

	return (ip.any.sa_family == AF_INET || ip.any.sa_family == AF_INET6) &&
	       !memcmp(&again, name, sizeof(again));
}

static const char *look_up(const char *node, const char *service, int family, int flags,
			   union keel_ip *ip)
{
	struct addrinfo hints = {
		.ai_family = family, .ai_socktype = SOCK_STREAM, .ai_flags = flags};
	struct addrinfo *all, *best;
	int error;

	/* glibc would take the number modulo 65,536. */
	if (service && !service[strspn(service, DIGITS " ")] &&
	    strtoul(service, NULL, 10) > UINT16_MAX)
		return "a port is at most 65535";
	error = getaddrinfo(node && *node ? node : NULL, service && *service ? service : "0",
			    &hints, &all);
	if (error)
		return gai_strerror(error);
	for (best = all; best->ai_family != AF_INET && best->ai_next;)
		best = best->ai_next;
	best = best->ai_family == AF_INET ? best : all;
	memset(ip, 0, sizeof(*ip));
	memcpy(ip, best->ai_addr, MIN(best->ai_addrlen, sizeof(*ip)));
	freeaddrinfo(all);
	return NULL;
}

/* Reads fi_sockaddr[_in[6]]://[node][:[service]], and ignores what follows a slash or a query. */
static const char *read_text(const char *text, int family, int flags, union keel_ip *ip)
{
	char copy[NI_MAXHOST + NI_MAXSERV], *node = copy, *service;
	const char *rest = strstr(text, "://") + strlen("://");

	if (!strncmp(text, SCHEME "_in://", strlen(SCHEME "_in://")) && family != AF_INET6)
		family = AF_INET;
	else if (!strncmp(text, SCHEME "_in6://", strlen(SCHEME "_in6://")) && family != AF_INET)
		family = AF_INET6;
	else if (strncmp(text, SCHEME "://", strlen(SCHEME "://")) != 0)
		return "it is not of the form fi_sockaddr://HOST:PORT, or of another address "
		       "family";
	if (strcspn(rest, "/?") >= sizeof(copy))
		return "it is too long";
	snprintf(copy, sizeof(copy), "%.*s", (int)strcspn(rest, "/?"), rest);
	service = *node == '[' ? strchr(++node, ']') : node;
	if (!service)
		return "it lacks a closing bracket";
	if (*service == ']')
		*service++ = '\0';
	service = strchr(service, ':');
	if (service)
		*service++ = '\0';
	return look_up(node, service, family, flags, ip);
}

const char *keel_ip_resolve(const char *node, const char *service, int family, int flags,
			    union keel_ip *ip)
{
	if (!node || !strstr(node, "://"))
		return look_up(node, service, family, flags, ip);
	return service ? "an address in text form has its port in it"
		       : read_text(node, family, flags, ip);
}

/* Connecting a UDP socket sends nothing. */
union keel_ip keel_ip_source_for(const union keel_ip *destination)
{
	union keel_ip source = {.v6.sin6_family = destination->any.sa_family};
	int fd = socket(destination->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(source);

	if (fd < 0)
		return source;
	if (!connect(fd, &destination->any, keel_ip_size(destination)))
		getsockname(fd, &source.any, &size);
	close(fd);
	source.v4.sin_port = 0;
	return source;
}

static bool reaches_others(const struct ifaddrs *interface, int family)
{
	const union keel_ip *ip = (const void *)interface->ifa_addr;

	return ip && ip->any.sa_family == family &&
	       (interface->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING &&
	       (family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&ip->v6.sin6_addr));
}

union keel_ip keel_ip_for_peers(const union keel_ip *ip)
{
	union keel_ip result = *ip;
	struct ifaddrs *all, *each;

	if (!keel_ip_is_wildcard(ip))
		return result;
	if (ip->any.sa_family == AF_INET6)
		result.v6.sin6_addr = in6addr_loopback;
	else
		result.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	if (getifaddrs(&all))
		return result;
	for (each = all; each && !reaches_others(each, ip->any.sa_family); each = each->ifa_next)
		;
	if (each)
		memcpy(&result, each->ifa_addr, keel_ip_size(ip));
	freeifaddrs(all);
	result.v4.sin_port = ip->v4.sin_port;
	return result;
}

const char *keel_ip_text(const union keel_ip *ip, char text[KEEL_IP_TEXT_SIZE])
{
	char host[INET6_ADDRSTRLEN + IF_NAMESIZE] = "";

	getnameinfo(&ip->any, keel_ip_size(ip), host, sizeof(host), NULL, 0, NI_NUMERICHOST);
	snprintf(text, KEEL_IP_TEXT_SIZE,
		 ip->any.sa_family == AF_INET6 ? SCHEME "_in6://[%s]:%u" : SCHEME "_in://%s:%u",
		 host, keel_ip_port(ip));
	return text;
}
