/* Core NATS for the generator. A queue is a queue group, and a PING's PONG serves as a receipt. */
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "dialect.h"

static bool part(struct bytes *out)
{
    return mr_bench_bytes_format(out, "PING\r\n");
}

static bool greet(struct bytes *out, const struct plan *plan, const struct login *login)
{
    json_t *options = json_pack("{sb sb sb ss* ss*}", "verbose", 0, "pedantic", 0, "headers",
                                plan->headers > 0, "user", login->user, "pass", login->password);
    char *text = json_dumps(options, JSON_COMPACT);
    bool ok = text ? mr_bench_bytes_format(out, "CONNECT %s\r\nPING\r\n", text)
                   : mr_bench_fail("cannot write the login as JSON");
    free(text);
    json_decref(options);
    return ok;
}

static bool subscribe(struct bytes *out, const struct plan *plan, int64_t destination)
{
    /* A lone consumer needs no group, and NATS serves a plain subscription faster. */
    bool shared = !plan->topic && plan->consumers > plan->destinations;
    return mr_bench_bytes_format(out, "SUB %s.%" PRId64 "%s %" PRId64 "\r\nPING\r\n", plan->name,
                                 destination, shared ? " workers" : "", destination);
}

static bool send_head_with_headers(struct bytes *out, const struct plan *plan, int64_t destination)
{
    struct bytes block = {0};
    bool ok = mr_bench_bytes_format(&block, "NATS/1.0\r\n") &&
              append_headers(&block, plan, "\r\n") && mr_bench_bytes_format(&block, "\r\n") &&
              mr_bench_bytes_format(out, "HPUB %s.%" PRId64 " %zu %zu\r\n%.*s", plan->name,
                                    destination, block.end, block.end + (size_t)plan->size,
                                    (int)block.end, block.data);
    free(block.data);
    return ok;
}

static bool send_head(struct bytes *out, const struct plan *plan, int64_t destination)
{
    if (plan->headers > 0)
        return send_head_with_headers(out, plan, destination);
    return mr_bench_bytes_format(out, "PUB %s.%" PRId64 " %" PRId64 "\r\n", plan->name, destination,
                                 plan->size);
}

/* Reads the number that ends just before *end, and moves *end to the space ahead of it. */
static size_t number_before(const char **end)
{
    size_t number = 0, scale = 1;
    for (--*end; **end >= '0' && **end <= '9'; --*end, scale *= 10)
        number += (size_t)(**end - '0') * scale;
    return number;
}

static enum frame_kind parse_control(struct channel *channel, const char *line, size_t size)
{
    channel->in.start += size;
    if (size > 4 && (memcmp(line, "PONG", 4) == 0 || memcmp(line, "INFO", 4) == 0)) {
        /* Only the first INFO is awaited; later ones are news of the cluster. */
        bool introduced = channel->introduced;
        channel->introduced = true;
        return line[0] == 'P' || !introduced ? FRAME_CONFIRMATION : FRAME_IGNORED;
    }
    if (size > 4 && memcmp(line, "PING", 4) == 0)
        return mr_bench_bytes_format(&channel->out, "PONG\r\n") ? FRAME_IGNORED : FRAME_FAILED;
    mr_bench_fail("the broker said: %.*s", (int)size, line);
    return FRAME_FAILED;
}

static enum frame_kind parse(struct channel *channel, size_t body_size, struct frame *frame)
{
    struct bytes *in = &channel->in;
    const char *line = in->data + in->start;
    const char *line_end = memchr(line, '\n', bytes_size(in));
    if (!line_end)
        return bytes_size(in) < LONGEST_HEAD ? FRAME_PARTIAL
                                             : parse_control(channel, line, bytes_size(in));

    size_t head_size = (size_t)(line_end + 1 - line);
    bool has_headers = line[0] == 'H';
    if (head_size < sizeof "MSG 0\r" || memcmp(line + has_headers, "MSG ", 4) != 0)
        return parse_control(channel, line, head_size);

    /* A MSG line ends with the size, and an HMSG line with that of the headers and the total. */
    const char *at = line_end - 1;
    size_t total = number_before(&at), headers = has_headers ? number_before(&at) : 0;
    bool fits = headers < LONGEST_HEAD && total == headers + body_size;
    if (fits && bytes_size(in) < head_size + total + 2)
        return FRAME_PARTIAL;
    if (!fits || line[head_size + total] != '\r') {
        mr_bench_fail("a message came with the wrong length: %.*s", (int)head_size, line);
        return FRAME_FAILED;
    }
    *frame = (struct frame){.head = line, .body = line + head_size + headers};
    in->start += head_size + total + 2;
    return FRAME_DELIVERY;
}

const struct dialect mr_bench_nats = {.broker_speaks_first = true,
                                      .greet = greet,
                                      .subscribe = subscribe,
                                      .part = part,
                                      .send_head = send_head,
                                      .tail = "\r\n",
                                      .tail_size = 2,
                                      .parse = parse};
