/*
 * A listener on loopback is still within reach of every page that its operator's browser opens.
 * Such a page can send requests here, which give themselves away by their Origin, or can point its
 * own domain name at 127.0.0.1 and so read the answers, which gives itself away by its Host.
 */
#include "admin/exchange.h"

#include <event2/bufferevent.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "base/error.h"

enum {
    MOST_CREDENTIAL_DIGITS = 4096
};

static const char *header(struct evhttp_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

/* Without the port, and without an IPv6 address's brackets. */
static struct mr_text name_in(const char *host)
{
    return host[0] == '[' ? (struct mr_text){host + 1, strcspn(host + 1, "]")}
                          : (struct mr_text){host, strcspn(host, ":")};
}

static bool is_listed(struct mr_text name, const char *list)
{
    return name.size > 0 && mr_text_lists(mr_text_of(list), name);
}

static bool is_address_reached(struct mr_text name, struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    int socket = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char digits[NI_MAXHOST];
    if (getsockname(socket, (struct sockaddr *)&address, &size) != 0 ||
        getnameinfo((struct sockaddr *)&address, size, digits, sizeof digits, NULL, 0,
                    NI_NUMERICHOST) != 0)
        return false;
    struct mr_text reached = mr_text_of(digits), mapped = MR_TEXT("::ffff:");
    return mr_text_equal_any_case(
        name, mr_text_starts(reached, mapped) ? mr_text_after(reached, mapped.size) : reached);
}

bool mr_guard_host(struct evhttp_request *request, const char *hosts)
{
    const char *host = header(request, "Host");
    if (!host)
        return true; /* a browser always sends one; a load balancer's check may not */
    struct mr_text name = name_in(host);
    if (is_listed(name, "localhost,127.0.0.1,::1") || is_listed(name, hosts) ||
        is_address_reached(name, request))
        return true;
    mr_set_error("%.*s is not a name of this broker: add it to adminHosts", MR_TEXT_ARGS(name));
    return false;
}

/* The scheme is left out, since a proxy in front may have ended the TLS. */
static bool is_own_origin(const char *origin, const char *host)
{
    const char *authority = strstr(origin, "://");
    return authority && host && strcasecmp(authority + strlen("://"), host) == 0;
}

static bool is_link_to_console(struct evhttp_request *request)
{
    return evhttp_request_get_command(request) == EVHTTP_REQ_GET &&
           strcmp(evhttp_request_get_uri(request), "/") == 0 &&
           is_listed(mr_text_of(header(request, "Sec-Fetch-Dest")), "document");
}

bool mr_guard_site(struct evhttp_request *request)
{
    const char *origin = header(request, "Origin"), *site = header(request, "Sec-Fetch-Site");
    if ((!origin || is_own_origin(origin, header(request, "Host"))) &&
        (!site || is_listed(mr_text_of(site), "same-origin,none") || is_link_to_console(request)))
        return true;
    mr_set_error("requests from another site's pages are refused");
    return false;
}

static const struct mr_user *check_password(struct mr_access *access, char *credentials)
{
    const char *name = strsep(&credentials, ":");
    return mr_access_verify(access, name, credentials);
}

const struct mr_user *mr_guard_login(struct mr_access *access, const char *authorization)
{
    static const char scheme[] = "Basic ";
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0) {
        mr_set_error("log in as a user whose admin right covers every destination");
        return NULL;
    }
    struct mr_text digits = mr_text_of(authorization + strlen(scheme));
    unsigned char credentials[MOST_CREDENTIAL_DIGITS] = "";
    const struct mr_user *user = NULL;
    if (digits.size <= MOST_CREDENTIAL_DIGITS &&
        EVP_DecodeBlock(credentials, (const unsigned char *)digits.data, (int)digits.size) > 0)
        user = check_password(access, (char *)credentials);
    OPENSSL_cleanse(credentials, sizeof credentials);
    if (!user)
        mr_set_error("the user name or the password is wrong");
    return user;
}
