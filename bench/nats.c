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
    (void)plan;
    json_t *options = json_pack("{sb sb ss* ss*}", "verbose", 0, "pedantic", 0, "user", login->user,
                                "pass", login->password);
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

static bool send_head(struct bytes *out, const struct plan *plan, int64_t destination)
{
    return mr_bench_bytes_format(out, "PUB %s.%" PRId64 " %" PRId64 "\r\n", plan->name, destination,
                                 plan->size);
}

/* The number with which a MSG line ends, before its CR LF. */
static size_t announced_size(const char *line_end)
{
    size_t size = 0, scale = 1;
    for (const char *at = line_end - 2; *at >= '0' && *at <= '9'; at--, scale *= 10)
        size += (size_t)(*at - '0') * scale;
    return size;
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
    if (head_size < sizeof "MSG 0\r" || memcmp(line, "MSG ", 4) != 0)
        return parse_control(channel, line, head_size);
    if (bytes_size(in) < head_size + body_size + 2 && announced_size(line_end) == body_size)
        return FRAME_PARTIAL;
    if (announced_size(line_end) != body_size || line[head_size + body_size] != '\r') {
        mr_bench_fail("a message came with the wrong length: %.*s", (int)head_size, line);
        return FRAME_FAILED;
    }
    *frame = (struct frame){.head = line, .body = line + head_size};
    in->start += head_size + body_size + 2;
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
