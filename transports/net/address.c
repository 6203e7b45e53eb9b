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

static mr_status listen_at(const char *host, const struct addrinfo *address, bool loopback_only,
                           int *port, int *out)
{
    int on = 1;
    if (loopback_only && !mr_address_is_loopback(address->ai_addr))
        return mr_fail(MR_EDENIED,
                       "%s is open to other hosts: define users, or set allowAnonymous: true",
                       host);

    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound = {.v6 = {0}};
    socklen_t size = sizeof bound;
    int listener = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(listener, address->ai_addr, address->ai_addrlen) != 0 ||
        listen(listener, SOMAXCONN) != 0 || getsockname(listener, &bound.any, &size) != 0) {
        int error = errno;
        if (listener >= 0)
            close(listener);
        return mr_fail(error == EADDRINUSE ? MR_EBUSY : MR_EIO, "cannot listen on %s:%d: %s", host,
                       *port, strerror(error));
    }
    *out = listener;
    *port = ntohs(address->ai_family == AF_INET6 ? bound.v6.sin6_port : bound.v4.sin_port);
    return MR_OK;
}

/* Takes the host's first IPv4 address if it has one, since most clients try those first. */
mr_status mr_address_listen(const char *host, bool loopback_only, int *port, int *out)
{
    struct addrinfo *addresses;
    mr_status status = mr_address_resolve(host, *port, &addresses);
    if (status != MR_OK)
        return status;
    const struct addrinfo *chosen = addresses;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    if (chosen->ai_family != AF_INET)
        chosen = addresses;
    status = listen_at(host, chosen, loopback_only, port, out);
    freeaddrinfo(addresses);
    return status;
}
