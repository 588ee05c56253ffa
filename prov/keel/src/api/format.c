/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/format.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

bool keel_format_is_known(uint32_t format)
{
	return format == FI_FORMAT_UNSPEC || format == FI_SOCKADDR || format == FI_SOCKADDR_IN ||
	       format == FI_SOCKADDR_IN6 || format == FI_ADDR_STR;
}

int keel_format_family(uint32_t format)
{
	return format == FI_SOCKADDR_IN	   ? AF_INET
	       : format == FI_SOCKADDR_IN6 ? AF_INET6
					   : AF_UNSPEC;
}

static int family_in(const void *bytes)
{
	sa_family_t family;

	memcpy(&family, bytes, sizeof(family));
	return family;
}

size_t keel_format_stride(uint32_t format, const void *bytes)
{
	if (format == FI_FORMAT_UNSPEC)
		return sizeof(struct keel_address);
	if (format == FI_ADDR_STR)
		return strlen(bytes) + 1;
	return (format == FI_SOCKADDR ? family_in(bytes) : keel_format_family(format)) == AF_INET6
		       ? sizeof(struct sockaddr_in6)
		       : sizeof(struct sockaddr_in);
}

static const char *read_own(const void *bytes, size_t length, struct keel_address *address,
			    char text[KEEL_ADDRESS_TEXT_SIZE])
{
	if (length != KEEL_ANY_LENGTH && length != sizeof(*address))
		return "its length is not that of a keel address";
	memcpy(address, bytes, sizeof(*address));
	if (!keel_address_is_name(address))
		return keel_address_check(address, text);
	return keel_name_is_valid(address) ? NULL : "it is corrupt: its checksum is wrong";
}

static const char *read_socket_address(uint32_t format, const void *bytes, size_t length,
				       union keel_ip *ip)
{
	int family = length < sizeof(sa_family_t) ? AF_UNSPEC : family_in(bytes);

	if ((family != AF_INET && family != AF_INET6) ||
	    (format != FI_SOCKADDR && family != keel_format_family(format)))
		return "its address family is not that of the address format";
	if (length < keel_format_stride(format, bytes))
		return "it is too short for its address family";
	memcpy(ip, bytes, keel_format_stride(format, bytes));
	return NULL;
}

const char *keel_format_read(uint32_t format, const void *bytes, size_t length,
			     struct keel_address *address, char text[KEEL_ADDRESS_TEXT_SIZE])
{
	const char *fault;
	union keel_ip ip;

	if (!bytes)
		return "it is NULL";
	if (format == FI_FORMAT_UNSPEC)
		return read_own(bytes, length, address, text);
	if (format != FI_ADDR_STR)
		fault = read_socket_address(format, bytes, length, &ip);
	else if ((length != KEEL_ANY_LENGTH && !memchr(bytes, '\0', length)) ||
		 !strstr(bytes, "://"))
		fault = "it is no text of the form fi_sockaddr://HOST:PORT";
	else
		fault = keel_ip_resolve(bytes, NULL, AF_UNSPEC, 0, &ip);
	if (!fault)
		*address = keel_name_make(&ip, 0);
	return fault;
}

size_t keel_format_write(uint32_t format, const struct keel_address *address, void *buffer,
			 size_t room)
{
	union keel_ip ip = keel_name_ip(address);
	char text[KEEL_IP_TEXT_SIZE];
	const void *bytes = &ip;
	size_t length;

	if (format == FI_FORMAT_UNSPEC)
		bytes = address;
	else if (format == FI_ADDR_STR)
		bytes = keel_ip_text(&ip, text);
	length = keel_format_stride(bytes == &ip ? FI_SOCKADDR : format, bytes);
	if (buffer)
		memcpy(buffer, bytes, MIN(room, length));
	return length;
}

int keel_format_give(uint32_t format, const struct keel_address *address, void *buffer,
		     size_t *length)
{
	size_t room;

	if (!length)
		return -FI_EINVAL;
	room = buffer ? *length : 0;
	*length = keel_format_write(format, address, buffer, room);
	return room < *length ? -FI_ETOOSMALL : 0;
}

bool keel_format_replace(uint32_t format, const struct keel_address *address, void **bytes,
			 size_t *length)
{
	/* Programs copy a later name of the endpoint's over it, which may be longer. */
	free(*bytes);
	*bytes = calloc(1, KEEL_IP_TEXT_SIZE);
	*length = *bytes ? keel_format_write(format, address, *bytes, KEEL_IP_TEXT_SIZE) : 0;
	return *bytes;
}

bool keel_format_read_name(const char *call, uint32_t format, const void *bytes, size_t length,
			   struct keel_address *name)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];
	const char *fault = keel_format_read(format, bytes, length, name, text);

	if (!fault && !keel_address_is_name(name))
		fault = "it has no IP address; get one from fi_getinfo with a node and a service";
	if (fault)
		keel_report("%s cannot use its address: %s", call, fault);
	return !fault;
}

bool keel_format_read_source(const struct fi_info *info, struct keel_address *name)
{
	union keel_ip wildcard = {.v6.sin6_family = info->addr_format == FI_SOCKADDR_IN6 ? AF_INET6
											 : AF_INET};
	char text[KEEL_ADDRESS_TEXT_SIZE];
	const char *fault = NULL;

	*name = (struct keel_address){0};
	if (!keel_format_is_known(info->addr_format))
		fault = "its format is none of keel's";
	else if (info->src_addr)
		fault = keel_format_read(info->addr_format, info->src_addr, info->src_addrlen, name,
					 text);
	if (fault)
		keel_report("an endpoint cannot have the source address of its fi_info: %s", fault);
	else if (!keel_address_is_name(name))
		*name = keel_name_make(&wildcard, 0);
	return !fault;
}
