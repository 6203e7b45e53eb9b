/* Looking up hosts, and telling what kind of address one has. */
#ifndef MR_NET_ADDRESS_H
#define MR_NET_ADDRESS_H

#include <millrace/status.h>
#include <netdb.h>
#include <stdbool.h>

/* May wait for a name server. The result is for freeaddrinfo. */
mr_status mr_address_resolve(const char *host, int port, struct addrinfo **out);

bool mr_address_is_loopback(const struct sockaddr *address);

/* Whether the host is an IPv4 or IPv6 address rather than a name. */
bool mr_address_is_literal(const char *host);

#endif
