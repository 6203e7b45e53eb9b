/*
 * STOMP 1.2 for the generator. A broker's deliveries nearly all have heads of one length, so the
 * parser first tries the previous length, and reads the head line by line only when that misses.
 * The guess stands only if the command, the blank line and the closing NUL are all in place.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "dialect.h"

static bool greet(struct bytes *out, const struct plan *plan, const struct login *login)
{
    return mr_bench_bytes_format(out, "CONNECT\naccept-version:1.2\nhost:%s\n",
                                 plan->virtual_host) &&
           (!login->user ||
            mr_bench_bytes_format(out, "login:%s\npasscode:%s\n", login->user, login->password)) &&
           mr_bench_bytes_format(out, "\n%c", 0);
}

static bool address(struct bytes *out, const char *command, const struct plan *plan,
                    int64_t destination)
{
    return mr_bench_bytes_format(out, "%s\ndestination:/%s/%s.%" PRId64 "\n", command,
                                 plan->topic ? "topic" : "queue", plan->name, destination);
}

static bool subscribe(struct bytes *out, const struct plan *plan, int64_t destination)
{
    return address(out, "SUBSCRIBE", plan, destination) &&
           (plan->prefetch == 0 ||
            mr_bench_bytes_format(out,
                                  "activemq.prefetchSize:%" PRId64 "\nprefetch-count:%" PRId64 "\n",
                                  plan->prefetch, plan->prefetch)) &&
           (!plan->dispatch_async ||
            mr_bench_bytes_format(out, "activemq.dispatchAsync:%s\n", plan->dispatch_async)) &&
           mr_bench_bytes_format(
               out, "%sid:%" PRId64 "\nack:%s\nreceipt:r\n\n%c",
               plan->selects ? "selector:field0 = 'value-0' AND field1 <> 'none'\n" : "",
               destination, plan->ack, 0);
}

static bool part(struct bytes *out)
{
    return mr_bench_bytes_format(out, "DISCONNECT\nreceipt:r\n\n%c", 0);
}

static bool send_head(struct bytes *out, const struct plan *plan, int64_t destination)
{
    return address(out, "SEND", plan, destination) && append_headers(out, plan, "\n") &&
           mr_bench_bytes_format(out, "%scontent-length:%" PRId64 "\n\n",
                                 plan->persistent ? "persistent:true\nreceipt:r\n" : "",
                                 plan->size);
}

static inline bool starts_with(const char *at, const char *end, const char *text)
{
    return (size_t)(end - at) >= strlen(text) && memcmp(at, text, strlen(text)) == 0;
}

/* Returns the value of a header in a whole head, which runs to the next line end, or NULL. */
static inline const char *find_header(const char *head, const char *body, const char *name)
{
    for (const char *line = head; line < body; line = (const char *)rawmemchr(line, '\n') + 1) {
        if (starts_with(line, body, name))
            return line + strlen(name);
    }
    return NULL;
}

static const char *find_body(const char *head, const char *end)
{
    for (const char *at = head; (at = memchr(at, '\n', (size_t)(end - at)));) {
        at++;
        if (starts_with(at, end, "\n"))
            return at + 1;
        if (starts_with(at, end, "\r\n"))
            return at + 2;
    }
    return NULL;
}

static enum frame_kind complain(const char *cause, const char *at, const char *end)
{
    mr_bench_fail("%s: %.*s", cause, (int)smaller(end - at, 400), at);
    return FRAME_FAILED;
}

static enum frame_kind parse_in_full(struct channel *channel, const char *delivery,
                                     size_t body_size, struct frame *frame)
{
    const char *head = frame->head, *end = channel->in.data + channel->in.end;
    const char *body = find_body(head, end);
    if (!body)
        return end - head < LONGEST_HEAD ? FRAME_PARTIAL : complain("this is not STOMP", head, end);

    if (starts_with(head, body, delivery)) {
        const char *length = find_header(head, body, "content-length:");
        if (!length || strtoull(length, NULL, 10) != body_size)
            return complain("a message came with the wrong length", head, body);
        if ((size_t)(end - body) <= body_size)
            return FRAME_PARTIAL;
        if (body[body_size] != '\0')
            return complain("a message does not end where it says", head, body);
        channel->header_guess = (size_t)(body - head);
        channel->in.start += channel->header_guess + body_size + 1;
        frame->body = body;
        return FRAME_DELIVERY;
    }
    if (!starts_with(head, body, "RECEIPT") && !starts_with(head, body, "CONNECTED"))
        return complain("the broker said", head, end);

    const char *nul = memchr(body, '\0', (size_t)(end - body));
    if (!nul)
        return FRAME_PARTIAL;
    channel->in.start += (size_t)(nul + 1 - head);
    return FRAME_CONFIRMATION;
}

static inline enum frame_kind parse(struct channel *channel, const char *delivery, size_t body_size,
                                    struct frame *frame)
{
    struct bytes *in = &channel->in;
    while (in->data[in->start] == '\n' || in->data[in->start] == '\r') {
        if (++in->start == in->end)
            return FRAME_IGNORED;
    }

    const char *head = frame->head = in->data + in->start;
    size_t guess = channel->header_guess;
    if (guess == 0 || bytes_size(in) <= guess + body_size ||
        !starts_with(head, head + guess, delivery) || memcmp(head + guess - 2, "\n\n", 2) != 0 ||
        head[guess + body_size] != '\0')
        return parse_in_full(channel, delivery, body_size, frame);

    frame->body = head + guess;
    in->start += guess + body_size + 1;
    return FRAME_DELIVERY;
}

static enum frame_kind parse_message(struct channel *channel, size_t body_size, struct frame *frame)
{
    return parse(channel, "MESSAGE", body_size, frame);
}

static enum frame_kind parse_send(struct channel *channel, size_t body_size, struct frame *frame)
{
    return parse(channel, "SEND", body_size, frame);
}

static bool acknowledge(struct bytes *out, const struct frame *frame)
{
    static const char opening[] = "ACK\nid:", closing[] = "\n\n"; /* with its NUL */

    const char *id = find_header(frame->head, frame->body, "ack:");
    if (!id)
        return mr_bench_fail("a message has no ack header: the broker must speak STOMP 1.2");
    size_t size = (size_t)((const char *)rawmemchr(id, '\n') - id);
    if (!mr_bench_bytes_reserve(out, sizeof opening + size + sizeof closing))
        return false;

    char *at = mempcpy(out->data + out->end, opening, sizeof opening - 1);
    at = mempcpy(mempcpy(at, id, size), closing, sizeof closing);
    out->end = (size_t)(at - out->data);
    return true;
}

const struct dialect mr_bench_stomp = {.greet = greet,
                                       .subscribe = subscribe,
                                       .part = part,
                                       .send_head = send_head,
                                       .tail = "",
                                       .tail_size = 1,
                                       .parse = parse_message,
                                       .acknowledge = acknowledge};

/* A byte relay hands the consumer the very frames that the producer wrote. */
const struct dialect mr_bench_relay = {
    .send_head = send_head, .tail = "", .tail_size = 1, .parse = parse_send};
