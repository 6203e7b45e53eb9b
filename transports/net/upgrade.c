/*
 * Only what the upgrade needs of HTTP is understood. No text of the client's is ever copied into
 * the answer, so none can forge a header or a page.
 */
#include "net/upgrade.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <strings.h>

#include "base/error.h"
#include "net/address.h"

#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define BASE64     "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

enum {
    KEY_SIZE = 24,
    ACCEPT_SIZE = 28
};

struct request {
    struct mr_text host, origin, key, version;
    bool upgrade, connection_upgrade, offers_subprotocols;
    const struct mr_subprotocol *served, *chosen; /* the list, and the best offered or NULL */
};

static mr_status set_once(struct mr_text *field, struct mr_text value, const char *name)
{
    if (field->data)
        return mr_fail(MR_EPROTOCOL, "the request has two %s headers", name);
    *field = value;
    return MR_OK;
}

static void choose_subprotocol(struct request *request, struct mr_text offers)
{
    request->offers_subprotocols = true;
    for (const struct mr_subprotocol *each = request->served; each && each->name; each++) {
        if ((!request->chosen || each < request->chosen) &&
            mr_text_lists(offers, mr_text_of(each->name)))
            request->chosen = each;
    }
}

static mr_status read_header(struct request *request, struct mr_text line)
{
    const char *colon = memchr(line.data, ':', line.size);
    if (!colon || memchr(line.data, '\0', line.size))
        return mr_fail(MR_EPROTOCOL, "the request has a line that is no header");
    struct mr_text name = {line.data, (size_t)(colon - line.data)};
    struct mr_text value = mr_text_trim(mr_text_after(line, name.size + 1));

    if (mr_text_equal_any_case(name, MR_TEXT("Host")))
        return set_once(&request->host, value, "Host");
    if (mr_text_equal_any_case(name, MR_TEXT("Origin")))
        return set_once(&request->origin, value, "Origin");
    if (mr_text_equal_any_case(name, MR_TEXT("Sec-WebSocket-Key")))
        return set_once(&request->key, value, "Sec-WebSocket-Key");
    if (mr_text_equal_any_case(name, MR_TEXT("Sec-WebSocket-Version")))
        return set_once(&request->version, value, "Sec-WebSocket-Version");
    if (mr_text_equal_any_case(name, MR_TEXT("Upgrade")))
        request->upgrade |= mr_text_lists(value, MR_TEXT("websocket"));
    else if (mr_text_equal_any_case(name, MR_TEXT("Connection")))
        request->connection_upgrade |= mr_text_lists(value, MR_TEXT("upgrade"));
    else if (mr_text_equal_any_case(name, MR_TEXT("Sec-WebSocket-Protocol")))
        choose_subprotocol(request, value);
    return MR_OK;
}

/* `head` is the request without its last two line ends. Any path will do. */
static mr_status read_request(struct mr_text head, struct request *request)
{
    struct mr_text line = {0}, version = MR_TEXT(" HTTP/1.1");
    mr_text_split(&head, '\n', &line);
    line = mr_text_trim(line);
    if (line.size < version.size ||
        !mr_text_equal(mr_text_after(line, line.size - version.size), version))
        return mr_fail(MR_EPROTOCOL, "a WebSocket needs HTTP/1.1");

    mr_status status = MR_OK;
    while (status == MR_OK && mr_text_split(&head, '\n', &line))
        status = read_header(request, line);
    return status;
}

/* Sixteen bytes in base 64. */
static bool is_key(struct mr_text key)
{
    if (key.size != KEY_SIZE || !mr_text_equal(mr_text_after(key, KEY_SIZE - 2), MR_TEXT("==")))
        return false;
    for (size_t i = 0; i < KEY_SIZE - 2; i++) {
        if (!strchr(BASE64, key.data[i]))
            return false;
    }
    return true;
}

/* Whoever owns a name can point it at this machine, and then their page has the "same" origin. */
static bool cannot_be_rebound(struct mr_text host_and_port)
{
    struct mr_text host = {0};
    if (mr_text_starts(host_and_port, MR_TEXT("[")))
        return true;
    mr_text_split(&host_and_port, ':', &host);
    char name[INET6_ADDRSTRLEN];
    snprintf(name, sizeof name, "%.*s", MR_TEXT_ARGS(host));
    return strcasecmp(name, "localhost") == 0 || mr_address_is_literal(name);
}

static bool is_same_origin(const struct request *request, const struct mr_upgrade_rules *rules)
{
    const char *slashes = memmem(request->origin.data, request->origin.size, "://", 3);
    if (!slashes)
        return false;
    size_t scheme_size = (size_t)(slashes - request->origin.data) + 3;
    return mr_text_equal_any_case(mr_text_after(request->origin, scheme_size), request->host) &&
           (!rules->local_only || cannot_be_rebound(request->host));
}

/* Browsers always name the page's origin, so a request without one is no page's. */
static bool origin_is_allowed(const struct request *request, const struct mr_upgrade_rules *rules)
{
    struct mr_text allowed = mr_text_of(rules->allowed_origins);
    return !request->origin.data || is_same_origin(request, rules) ||
           mr_text_lists(allowed, MR_TEXT("*")) ||
           (request->origin.size && mr_text_lists(allowed, request->origin));
}

static mr_status check_request(const struct request *request, const struct mr_upgrade_rules *rules)
{
    if (!request->upgrade || !request->connection_upgrade)
        return mr_fail(MR_EUNSUPPORTED, "this port serves only WebSocket");
    if (!mr_text_equal(request->version, MR_TEXT("13")))
        return mr_fail(MR_EUNSUPPORTED, "Sec-WebSocket-Version must be 13");
    if (!request->host.size)
        return mr_fail(MR_EPROTOCOL, "the request has no Host header");
    if (!is_key(request->key))
        return mr_fail(MR_EPROTOCOL, "Sec-WebSocket-Key must be 16 bytes in base 64");
    if (!origin_is_allowed(request, rules))
        return mr_fail(MR_EDENIED, "the origin %.*s is not in allowedOrigins",
                       MR_TEXT_ARGS(request->origin));
    if (request->chosen || !request->offers_subprotocols)
        return MR_OK;
    mr_set_error("the subprotocol must be one of:");
    for (const struct mr_subprotocol *each = request->served; each && each->name; each++)
        mr_set_error("%s %s", mr_last_error(), each->name);
    return MR_EPROTOCOL;
}

static mr_status accept_request(const struct request *request, struct mr_buffer *answer)
{
    unsigned char keyed[KEY_SIZE + sizeof KEY_SUFFIX], digest[SHA_DIGEST_LENGTH];
    unsigned char accept[ACCEPT_SIZE + 1];
    memcpy(keyed, request->key.data, KEY_SIZE);
    memcpy(keyed + KEY_SIZE, KEY_SUFFIX, sizeof KEY_SUFFIX);
    if (!SHA1(keyed, sizeof keyed - 1, digest))
        return mr_out_of_memory();
    EVP_EncodeBlock(accept, digest, sizeof digest);

    mr_buffer_printf(answer,
                     "HTTP/1.1 101 Switching Protocols\r\n"
                     "Upgrade: websocket\r\n"
                     "Connection: Upgrade\r\n"
                     "Sec-WebSocket-Accept: %s\r\n",
                     accept);
    if (request->chosen)
        mr_buffer_printf(answer, "Sec-WebSocket-Protocol: %s\r\n", request->chosen->name);
    mr_buffer_printf(answer, "\r\n");
    return answer->failed ? mr_out_of_memory() : MR_OK;
}

static mr_status refuse(mr_status status, struct mr_buffer *answer)
{
    const char *line = "400 Bad Request", *reason = mr_last_error();
    if (status == MR_EDENIED) {
        line = "403 Forbidden";
        reason = "the page's origin is not in allowedOrigins";
    } else if (status == MR_EUNSUPPORTED) {
        line = "426 Upgrade Required\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13";
    } else if (status == MR_ELIMIT) {
        line = "431 Request Header Fields Too Large";
    }
    mr_buffer_printf(answer,
                     "HTTP/1.1 %s\r\n"
                     "Connection: close\r\n"
                     "Content-Type: text/plain\r\n"
                     "Content-Length: %zu\r\n\r\n%s\n",
                     line, strlen(reason) + 1, reason);
    return status;
}

/* Leaves *size at 0 if the request may yet be completed. */
static mr_status measure(struct mr_text input, size_t *size)
{
    struct mr_text method = MR_TEXT("GET ");
    if (!mr_text_starts(input, method) && !mr_text_starts(method, input))
        return mr_fail(MR_EPROTOCOL, "this port expects the HTTP request that opens a WebSocket");
    size_t searched = input.size < MR_MAX_UPGRADE_SIZE ? input.size : MR_MAX_UPGRADE_SIZE;
    const char *end = searched ? memmem(input.data, searched, "\r\n\r\n", 4) : NULL;
    if (end)
        *size = (size_t)(end - input.data) + 4;
    else if (searched == MR_MAX_UPGRADE_SIZE)
        return mr_fail(MR_ELIMIT, "the upgrade request is longer than %d bytes",
                       MR_MAX_UPGRADE_SIZE);
    return MR_OK;
}

mr_status mr_upgrade_answer(struct mr_text input, const struct mr_upgrade_rules *rules,
                            struct mr_buffer *answer, size_t *used,
                            const struct mr_protocol **protocol)
{
    *used = 0;
    mr_status status = measure(input, used);
    if (status == MR_OK && *used == 0)
        return MR_OK;

    struct request request = {.served = rules->subprotocols};
    if (status == MR_OK)
        status = read_request((struct mr_text){input.data, *used - 4}, &request);
    if (status == MR_OK)
        status = check_request(&request, rules);
    if (status == MR_OK && request.chosen)
        *protocol = request.chosen->protocol;
    return status == MR_OK ? accept_request(&request, answer) : refuse(status, answer);
}
