/*
 * MQTT 3.1.1 for the generator. A persistent run is at QoS 1 with kept sessions, so that a broker
 * which stores has something to store. A PINGREQ's answer serves as the last receipt.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dialect.h"

enum {
    CONNECT = 0x10,
    CONNACK = 0x20,
    PUBLISH = 0x30,
    PUBACK = 0x40,
    SUBSCRIBE = 0x82,
    SUBACK = 0x90,
    PINGREQ = 0xC0,
    PINGRESP = 0xD0,
    QOS_1 = 0x02,
    LONGEST_STRING = 0xFFFF,
    LONGEST_PACKET = (1 << 28) - 1
};

static bool append(struct bytes *out, const void *bytes, size_t size)
{
    if (!mr_bench_bytes_reserve(out, size))
        return false;
    memcpy(out->data + out->end, bytes, size);
    out->end += size;
    return true;
}

static bool append_string(struct bytes *out, const char *text)
{
    size_t size = strlen(text);
    return (size <= LONGEST_STRING || mr_bench_fail("a name is too long for MQTT")) &&
           append(out, (uint8_t[]){(uint8_t)(size >> 8), (uint8_t)size}, 2) &&
           append(out, text, size);
}

static bool append_topic(struct bytes *out, const struct plan *plan, int64_t destination)
{
    struct bytes topic = {0};
    bool ok = mr_bench_bytes_format(&topic, "%s/%" PRId64 "%c", plan->name, destination, 0) &&
              append_string(out, topic.data);
    free(topic.data);
    return ok;
}

/* Appends a packet up to its last `unwritten` bytes, if its `start` is `whole`. Frees that. */
static bool finish(struct bytes *out, int first, struct bytes *start, bool whole, size_t unwritten)
{
    size_t remaining = start->end + unwritten, count = 1;
    uint8_t head[5] = {(uint8_t)first};
    whole = whole && (remaining <= LONGEST_PACKET || mr_bench_fail("--size is too large for MQTT"));
    for (; whole && remaining > 0; remaining >>= 7)
        head[count++] = (uint8_t)((remaining & 0x7F) | (remaining > 0x7F ? 0x80 : 0));
    whole = whole && append(out, head, count) && append(out, start->data, start->end);
    free(start->data);
    return whole;
}

static bool greet(struct bytes *out, const struct plan *plan, const struct login *login)
{
    enum {
        LEVEL = 4,
        CLEAN_SESSION = 0x02,
        USER_AND_PASSWORD = 0xC0
    };
    char id[64];
    snprintf(id, sizeof id, "bench%dn%" PRId64, (int)getpid(), login->serial);
    uint8_t flags = (plan->persistent && !login->ends_session ? 0 : CLEAN_SESSION) |
                    (login->user ? USER_AND_PASSWORD : 0);
    struct bytes start = {0};
    bool whole = append_string(&start, "MQTT") &&
                 append(&start, (uint8_t[]){LEVEL, flags, 0, 0}, 4) && append_string(&start, id) &&
                 (!login->user ||
                  (append_string(&start, login->user) && append_string(&start, login->password)));
    return finish(out, CONNECT, &start, whole, 0);
}

static bool subscribe(struct bytes *out, const struct plan *plan, int64_t destination)
{
    struct bytes start = {0};
    bool whole = append(&start, "\0\1", 2) && append_topic(&start, plan, destination) &&
                 append(&start, &(uint8_t){plan->persistent}, 1);
    return finish(out, SUBSCRIBE, &start, whole, 0);
}

static bool part(struct bytes *out)
{
    return append(out, (uint8_t[]){PINGREQ, 0}, 2);
}

static bool send_head(struct bytes *out, const struct plan *plan, int64_t destination)
{
    struct bytes start = {0};
    bool whole =
        append_topic(&start, plan, destination) && (!plan->persistent || append(&start, "\0\1", 2));
    return finish(out, PUBLISH | (plan->persistent ? QOS_1 : 0), &start, whole, (size_t)plan->size);
}

static enum frame_kind parse_answer(int first, const uint8_t *rest, size_t size)
{
    int code = size > 0 && (first == CONNACK || first == SUBACK) ? rest[size - 1] : 0;
    if (first != CONNACK && first != SUBACK && first != PUBACK && first != PINGRESP)
        mr_bench_fail("the broker sent an unexpected packet, whose first byte is %#x", first);
    else if (code >= (first == SUBACK ? 0x80 : 1))
        mr_bench_fail("the broker refused a %s, with the code %d",
                      first == SUBACK ? "subscription" : "connection", code);
    else
        return FRAME_CONFIRMATION;
    return FRAME_FAILED;
}

static enum frame_kind parse(struct channel *channel, size_t body_size, struct frame *frame)
{
    struct bytes *in = &channel->in;
    const uint8_t *packet = (const uint8_t *)in->data + in->start;
    size_t head = 1, size = 0;
    do {
        if (head == bytes_size(in))
            return FRAME_PARTIAL;
        size |= (size_t)(packet[head] & 0x7F) << 7 * (head - 1);
    } while (packet[head++] & 0x80 && head < 5);
    if (bytes_size(in) < head + size)
        return FRAME_PARTIAL;
    in->start += head + size;

    const uint8_t *rest = packet + head;
    if ((packet[0] & 0xF0) != PUBLISH)
        return parse_answer(packet[0], rest, size);
    size_t before_body = size < 2 ? 0 : 2 + (size_t)(rest[0] << 8 | rest[1]) + (packet[0] & QOS_1);
    if (size != before_body + body_size) {
        mr_bench_fail("a message came with the wrong length");
        return FRAME_FAILED;
    }
    *frame = (struct frame){(const char *)packet, (const char *)rest + before_body};
    return FRAME_DELIVERY;
}

static bool acknowledge(struct bytes *out, const struct frame *frame)
{
    if (!(frame->head[0] & QOS_1))
        return mr_bench_fail("the broker sent a persistent message at QoS 0");
    return append(out, (char[]){PUBACK, 2, frame->body[-2], frame->body[-1]}, 4);
}

const struct dialect mr_bench_mqtt = {.keeps_sessions = true,
                                      .numbers_sends = true,
                                      .greet = greet,
                                      .subscribe = subscribe,
                                      .part = part,
                                      .send_head = send_head,
                                      .tail = "",
                                      .parse = parse,
                                      .acknowledge = acknowledge};
