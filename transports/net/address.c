/* IPv4 and IPv6 differ only here. */
#include "net/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/error.h"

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
