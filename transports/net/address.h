/* Looking up hosts, and telling what kind of address one has. */
#ifndef MR_NET_ADDRESS_H
#define MR_NET_ADDRESS_H

#include <millrace/status.h>
#include <netdb.h>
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

/*
 * Opens a non-blocking listening socket, and sets *port to the one that it really has. MR_EBUSY if
 * that is in use; MR_EDENIED, before anything is bound, if the address breaks `loopback_only`.
 */
mr_status mr_address_listen(const char *host, bool loopback_only, int *port, int *out);

#endif
