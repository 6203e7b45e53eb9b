/* Looking up hosts, and telling what kind of address one has. */
#ifndef MR_NET_ADDRESS_H
#define MR_NET_ADDRESS_H

#include <millrace/status.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* May wait for a name server. The result is for freeaddrinfo. */
mr_status mr_address_resolve(const char *host, int port, struct addrinfo **out);

/* How long to wait for `address` before trying the next, if all that remain have `time_left`. */
int64_t mr_address_patience(const struct addrinfo *address, int64_t time_left);

/*
 * Writes, as a literal, the host's first address that accepts a connection, or else its last. It
 * waits, so it is for a caller that can connect to only one.
 */
mr_status mr_address_choose(const char *host, int port, int64_t timeout, char out[NI_MAXHOST]);

bool mr_address_is_loopback(const struct sockaddr *address);

/* Whether the host is an IPv4 or IPv6 address rather than a name. */
bool mr_address_is_literal(const char *host);

union mr_socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* The address that a listener on that host takes. May wait for a name server. */
mr_status mr_address_for_listener(const char *host, int port, union mr_socket_address *out);

/* Whether two listeners cannot both be open. With `ipv6_only`, [::] leaves IPv4 to the other. */
bool mr_address_clashes(const union mr_socket_address *a, const union mr_socket_address *b,
                        bool ipv6_only);

/* Fails if this process could never listen there. It opens no port, and minds none that is open. */
mr_status mr_address_try(const char *host, int port);

enum mr_listen_flag {
    MR_LISTEN_LOOPBACK_ONLY = 1,
    MR_LISTEN_IPV6_ONLY = 2 /* otherwise [::] takes IPv4 clients too, if the system lets it */
};

/*
 * Opens a non-blocking listening socket, and sets *port to the one that it really has. MR_EBUSY if
 * that is in use; MR_EDENIED, before anything is bound, if the address breaks
 * MR_LISTEN_LOOPBACK_ONLY.
 */
mr_status mr_address_listen(const char *host, unsigned flags, int *port, int *out);

#endif
