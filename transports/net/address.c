/* IPv4 and IPv6 differ only here. */
#include "net/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

enum {
    MOST_PATIENCE = 10000 /* ms, for an address that is not the last */
};

mr_status mr_address_resolve(const char *host, int port, struct addrinfo **out)
{
    char service[sizeof "-2147483648"];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int error = getaddrinfo(host, service, &hints, out);
    if (error)
        return mr_fail(MR_EIO, "cannot find the host \"%s\": %s", host, gai_strerror(error));
    return MR_OK;
}

int64_t mr_address_patience(const struct addrinfo *address, int64_t time_left)
{
    int64_t count = 1;
    while ((address = address->ai_next))
        count++;
    int64_t share = time_left > 0 ? time_left / count : 0;
    return count == 1 || share < MOST_PATIENCE ? share : MOST_PATIENCE;
}

static bool accepts_within(const struct addrinfo *address, int timeout)
{
    struct pollfd probe = {
        socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
        .events = POLLOUT};
    if (probe.fd < 0)
        return false;
    bool accepts =
        (connect(probe.fd, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS) &&
        poll(&probe, 1, timeout) == 1 && !(probe.revents & POLLERR);
    close(probe.fd);
    return accepts;
}

mr_status mr_address_choose(const char *host, int port, int64_t timeout, char out[NI_MAXHOST])
{
    struct addrinfo *addresses;
    mr_status status = mr_address_resolve(host, port, &addresses);
    if (status != MR_OK)
        return status;
    int64_t deadline = mr_deadline_after(timeout);
    const struct addrinfo *chosen = addresses;
    while (chosen->ai_next &&
           !accepts_within(chosen, (int)mr_address_patience(chosen, deadline - mr_steady_ms())))
        chosen = chosen->ai_next;
    int error =
        getnameinfo(chosen->ai_addr, chosen->ai_addrlen, out, NI_MAXHOST, NULL, 0, NI_NUMERICHOST);
    freeaddrinfo(addresses);
    return error ? mr_fail(MR_EIO, "cannot use the host \"%s\": %s", host, gai_strerror(error))
                 : MR_OK;
}

bool mr_address_is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    in_addr_t number = ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
    return number >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool mr_address_is_literal(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

/* Takes the host's first IPv4 address if it has one, since most clients try those first. */
mr_status mr_address_for_listener(const char *host, int port, union mr_socket_address *out)
{
    struct addrinfo *addresses;
    mr_status status = mr_address_resolve(host, port, &addresses);
    if (status != MR_OK)
        return status;
    const struct addrinfo *chosen = addresses;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    if (chosen->ai_family != AF_INET)
        chosen = addresses;
    *out = (union mr_socket_address){.v6 = {0}};
    memcpy(out, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(addresses);
    return MR_OK;
}

static bool is_ipv6(const union mr_socket_address *address)
{
    return address->any.sa_family == AF_INET6;
}

static int port_of(const union mr_socket_address *address)
{
    return ntohs(is_ipv6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

static bool covers(const union mr_socket_address *a, const union mr_socket_address *b,
                   bool ipv6_only)
{
    if (is_ipv6(a) && IN6_IS_ADDR_UNSPECIFIED(&a->v6.sin6_addr))
        return is_ipv6(b) || !ipv6_only;
    if (!is_ipv6(a) && a->v4.sin_addr.s_addr == htonl(INADDR_ANY))
        return !is_ipv6(b);
    if (is_ipv6(a) != is_ipv6(b))
        return false;
    return is_ipv6(a) ? IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr) &&
                            a->v6.sin6_scope_id == b->v6.sin6_scope_id
                      : a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
}

bool mr_address_clashes(const union mr_socket_address *a, const union mr_socket_address *b,
                        bool ipv6_only)
{
    return port_of(a) != 0 && port_of(a) == port_of(b) &&
           (covers(a, b, ipv6_only) || covers(b, a, ipv6_only));
}

/* Returns the socket, or -1 with errno set. */
static int bind_to(const union mr_socket_address *address, unsigned flags)
{
    int on = 1;
    int bound = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bound < 0)
        return -1;
    bool ipv6_only = is_ipv6(address) && flags & MR_LISTEN_IPV6_ONLY;
    if (setsockopt(bound, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        (!ipv6_only || setsockopt(bound, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) == 0) &&
        bind(bound, &address->any, is_ipv6(address) ? sizeof address->v6 : sizeof address->v4) == 0)
        return bound;
    int error = errno;
    close(bound);
    errno = error;
    return -1;
}

static mr_status refuse_listener(const char *host, int port, int error)
{
    return mr_fail(error == EADDRINUSE ? MR_EBUSY : MR_EIO, "cannot listen on %s:%d: %s", host,
                   port, strerror(error));
}

/* Only a privileged port is refused for its number, so any other is left alone. */
mr_status mr_address_try(const char *host, int port)
{
    union mr_socket_address address;
    mr_status status = mr_address_for_listener(host, port < IPPORT_RESERVED ? port : 0, &address);
    if (status != MR_OK)
        return status;
    int bound = bind_to(&address, 0);
    if (bound < 0)
        return errno == EADDRINUSE ? MR_OK : refuse_listener(host, port, errno);
    close(bound);
    return MR_OK;
}

mr_status mr_address_listen(const char *host, unsigned flags, int *port, int *out)
{
    union mr_socket_address address;
    mr_status status = mr_address_for_listener(host, *port, &address);
    if (status != MR_OK)
        return status;
    if (flags & MR_LISTEN_LOOPBACK_ONLY && !mr_address_is_loopback(&address.any))
        return mr_fail(MR_EDENIED,
                       "%s is open to other hosts: define users, or set allowAnonymous: true",
                       host);

    socklen_t size = sizeof address;
    int listener = bind_to(&address, flags);
    if (listener < 0 || listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, &address.any, &size) != 0) {
        int error = errno;
        if (listener >= 0)
            close(listener);
        return refuse_listener(host, *port, error);
    }
    *out = listener;
    *port = port_of(&address);
    return MR_OK;
}
