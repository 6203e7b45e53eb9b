/*
 * A URI is one allocation that holds a copy of its text. Parsing cuts that copy into strings and
 * decodes each in place, which only ever shortens it. A failover URI's members are parsed likewise.
 */
#include "base/uri.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/error.h"

#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-."

static size_t count_of(const char *text, char wanted)
{
    size_t count = 0;
    for (; *text; text++)
        count += *text == wanted;
    return count;
}

/* Ends `text` at the first separator. Returns what followed, or NULL if there is none. */
static char *cut(char *text, char separator)
{
    char *found = strchr(text, separator);
    if (!found)
        return NULL;
    *found = '\0';
    return found + 1;
}

static mr_status decode(char *text)
{
    char *to = text;
    for (const char *from = text; *from; from++) {
        if (*from != '%') {
            *to++ = *from;
            continue;
        }
        if (!isxdigit((unsigned char)from[1]) || !isxdigit((unsigned char)from[2]))
            return mr_fail(MR_EINVAL, "in a URI, %% must be followed by two hexadecimal digits; "
                                      "write a per cent sign as %%25");
        *to = (char)strtol((char[]){from[1], from[2], '\0'}, NULL, 16);
        if (*to++ == '\0')
            return mr_fail(MR_EINVAL, "a URI may not hold %%00");
        from += 2;
    }
    *to = '\0';
    return MR_OK;
}

static mr_status parse_query(struct mr_uri *uri, char *query, const char *prefix)
{
    for (char *name = query, *next; name; name = next) {
        next = cut(name, '&');
        if (!*name)
            continue;
        char *value = cut(name, '=');
        if (!value)
            return mr_fail(MR_EINVAL, "URI option %zu has no value: write NAME=VALUE",
                           uri->option_count + 1);
        if (decode(name) != MR_OK || decode(value) != MR_OK)
            return MR_EINVAL;
        if (strncasecmp(name, prefix, strlen(prefix)) == 0)
            name += strlen(prefix);
        uri->options[uri->option_count++] = (struct mr_uri_option){name, value};
    }
    return MR_OK;
}

static mr_status parse_host_and_port(struct mr_uri *uri, char *host)
{
    char *port;
    if (*host == '[') {
        char *after = cut(++host, ']');
        if (!after || (*after && *after != ':'))
            return mr_fail(MR_EINVAL, "write an IPv6 address in a URI as [ADDRESS]:PORT");
        port = *after ? after + 1 : NULL;
    } else {
        port = cut(host, ':');
    }
    if (port) {
        int64_t number;
        if (!isdigit((unsigned char)*port) || !mr_text_to_int(mr_text_of(port), &number) ||
            number > UINT16_MAX)
            return mr_fail(MR_EINVAL, "the port in a URI must be a number from 0 to 65535");
        uri->port = (int)number;
    }
    uri->host = host;
    return decode(host);
}

static mr_status parse_authority(struct mr_uri *uri, char *authority)
{
    char *at = strrchr(authority, '@');
    if (!at)
        return parse_host_and_port(uri, authority);

    *at = '\0';
    char *password = cut(authority, ':');
    uri->user = authority;
    uri->password = password;
    if (decode(authority) != MR_OK || (password && decode(password) != MR_OK))
        return MR_EINVAL;
    return parse_host_and_port(uri, at + 1);
}

/* `rest` follows the scheme's colon. */
static mr_status parse_address(struct mr_uri *uri, char *rest)
{
    if (strncmp(rest, "//", 2) != 0)
        return mr_fail(MR_EINVAL, "a URI must start with SCHEME://, as in stomp://127.0.0.1:61613");
    char *query = cut(rest, '?');

    /* Moving the authority over the slashes makes room to end it without losing the path's own. */
    size_t size = strcspn(rest + 2, "/");
    char *path = rest + 2 + size;
    memmove(rest, rest + 2, size);
    rest[size] = '\0';

    uri->path = path;
    if (parse_authority(uri, rest) != MR_OK || decode(path) != MR_OK)
        return MR_EINVAL;
    return parse_query(uri, query, "jms.");
}

/* Returns the URI's own copy of the text in *copy. */
static mr_status allocate(const char *text, struct mr_uri **out, char **copy)
{
    size_t size = text ? strnlen(text, MR_MAX_URI_SIZE + 1) : 0;
    if (size == 0)
        return mr_fail(MR_EINVAL, "the URI or destination is empty");
    if (size > MR_MAX_URI_SIZE)
        return mr_fail(MR_EINVAL, "a URI may be at most %d bytes long", MR_MAX_URI_SIZE);

    size_t options = count_of(text, '&') + 1, members = count_of(text, ',') + 1;
    struct mr_uri *uri = malloc(sizeof *uri + options * sizeof(struct mr_uri_option) +
                                members * sizeof(struct mr_uri *) + size + 1);
    if (!uri)
        return mr_out_of_memory();
    *uri = (struct mr_uri){.scheme = "", .host = "", .port = MR_NO_PORT, .path = ""};
    uri->options = (struct mr_uri_option *)(uri + 1);
    uri->members = (struct mr_uri **)(uri->options + options);
    *copy = memcpy(uri->members + members, text, size + 1);
    *out = uri;
    return MR_OK;
}

/* Takes the scheme off the text. Returns what follows its colon, or "" if there is none. */
static char *parse_scheme(struct mr_uri *uri, char *text)
{
    size_t size = strspn(text, SCHEME_CHARACTERS);
    if (size == 0 || text[size] != ':')
        return strchr(text, '\0');
    text[size] = '\0';
    for (char *letter = text; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    uri->scheme = text;
    return text + size + 1;
}

static char *trim(char *text)
{
    char *end = strchr(text, '\0');
    while (end > text && end[-1] == ' ')
        *--end = '\0';
    return text + strspn(text, " ");
}

static mr_status add_member(struct mr_uri *uri, char *text)
{
    if (!*text)
        return mr_fail(MR_EINVAL, "a failover URI lacks a member: write failover:(URI,URI)");
    struct mr_uri *member;
    char *copy;
    mr_status status = allocate(text, &member, &copy);
    if (status != MR_OK)
        return status;
    uri->members[uri->member_count++] = member;

    char *rest = parse_scheme(member, copy);
    if (strcmp(member->scheme, "failover") == 0)
        return mr_fail(MR_EINVAL, "a failover URI may not hold another");
    return parse_address(member, rest);
}

static mr_status parse_failover(struct mr_uri *uri, char *members)
{
    char *query = NULL;
    if (strncmp(members, "//", 2) == 0)
        members += 2;
    if (*members == '(') {
        char *after = cut(++members, ')');
        if (!after || (*after && *after != '?'))
            return mr_fail(MR_EINVAL, "write a failover URI as failover:(URI,URI)?OPTIONS");
        query = *after ? after + 1 : NULL;
    }
    for (char *member = members, *next; member; member = next) {
        next = cut(member, ',');
        mr_status status = add_member(uri, trim(member));
        if (status != MR_OK)
            return status;
    }
    return parse_query(uri, query, "jms.");
}

static mr_status parse_any(struct mr_uri *uri, char *text)
{
    char *rest = parse_scheme(uri, trim(text));
    return strcmp(uri->scheme, "failover") == 0 ? parse_failover(uri, rest)
                                                : parse_address(uri, rest);
}

static mr_status parse_destination(struct mr_uri *uri, char *text)
{
    uri->path = text;
    return parse_query(uri, cut(text, '?'), "consumer.");
}

static mr_status parse_with(mr_status (*parse)(struct mr_uri *, char *), const char *text,
                            struct mr_uri **out)
{
    struct mr_uri *uri;
    char *copy;
    mr_status status = allocate(text, &uri, &copy);
    if (status != MR_OK)
        return status;
    status = parse(uri, copy);
    if (status != MR_OK) {
        mr_uri_free(uri);
        return status;
    }
    *out = uri;
    return MR_OK;
}

mr_status mr_uri_parse(const char *text, struct mr_uri **out)
{
    return parse_with(parse_any, text, out);
}

mr_status mr_uri_parse_destination(const char *text, struct mr_uri **out)
{
    return parse_with(parse_destination, text, out);
}

void mr_uri_free(struct mr_uri *uri)
{
    if (!uri)
        return;
    for (size_t i = 0; i < uri->member_count; i++)
        free(uri->members[i]); /* a member has no members */
    free(uri);
}

bool mr_uri_append_address(struct mr_buffer *to, const char *scheme, const char *host, int port)
{
    bool ipv6 = strchr(host, ':');
    mr_buffer_printf(to, "%s://%s%s%s", scheme, ipv6 ? "[" : "", host, ipv6 ? "]" : "");
    if (port != MR_NO_PORT)
        mr_buffer_printf(to, ":%d", port);
    return !to->failed;
}

/* Appends the text up to `secret` and stars in its place. Returns `end`, where the rest starts. */
static const char *hide(struct mr_buffer *to, const char *text, const char *secret, const char *end)
{
    mr_buffer_printf(to, "%.*s***", (int)(secret - text), text);
    return end;
}

/* Redaction works on the raw text, so that a malformed URI is covered. In doubt it hides more. */
bool mr_uri_append_redacted(struct mr_buffer *to, const char *text)
{
    static const char key[] = "password=";

    const char *authority = strstr(text, "://");
    const char *colon = authority ? strchr(authority + 3, ':') : NULL;
    const char *at = colon ? strrchr(colon, '@') : NULL;
    const char *option = strcasestr(text, key);
    if (at && option && option < at) /* the @ may be in either kind of password */
        text = hide(to, text, colon < option ? colon + 1 : option, "");
    else if (at)
        text = hide(to, text, colon + 1, at);

    while (authority && (option = strcasestr(text, key))) {
        const char *secret = option + strlen(key);
        text = hide(to, text, secret, secret + strcspn(secret, "&"));
    }
    return mr_buffer_printf(to, "%s", text);
}
