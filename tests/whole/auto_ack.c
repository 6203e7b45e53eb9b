/*
 * This consumer always reads on to the end of its stream. So just what it has read is consumed:
 * none of that may come again, and all the rest must.
 */
#include "whole/auto_ack.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "whole/body.h"

struct reader {
    struct visit visit;
    int socket, target;
    bool has_receipt;
    size_t size;
    char bytes[4 * LARGE_BODY];
};

static void write_frames(const struct reader *reader, const char *frames, size_t size)
{
    if (send(reader->socket, frames, size, MSG_NOSIGNAL) != (ssize_t)size &&
        oracle_is_steady(&reader->visit))
        oracle_object("actor %d could not write to its socket", reader->visit.actor);
}

static void take_frame(struct reader *reader, const char *head, const char *body, size_t size)
{
    if (strncmp(head, "MESSAGE\n", 8) == 0) {
        int number = body_number(body, size, reader->target);
        oracle_deliver(&reader->visit, reader->target, number, true);
        oracle_settle(&reader->visit, number, CONSUMING);
        oracle_settle(&reader->visit, number, CONSUMED);
    } else if (strncmp(head, "ERROR\n", 6) == 0 && oracle_is_steady(&reader->visit)) {
        oracle_object("actor %d was sent %.*s", reader->visit.actor, (int)(body - head), head);
    }
    reader->has_receipt |= strncmp(head, "RECEIPT\n", 8) == 0;
}

/* Returns the size of the first frame, or 0 if it has not all come. */
static size_t parse_frame(struct reader *reader)
{
    static const char length_header[] = "\ncontent-length:";
    const char *head = reader->bytes, *end = head + reader->size;
    while (head < end && *head == '\n')
        head++;
    const char *blank = memmem(head, (size_t)(end - head), "\n\n", 2);
    if (!blank)
        return 0;
    const char *body = blank + 2;
    const char *length = memmem(head, (size_t)(body - head), length_header, strlen(length_header));
    size_t size = length ? strtoul(length + strlen(length_header), NULL, 10)
                         : strnlen(body, (size_t)(end - body));
    if (size >= (size_t)(end - body))
        return 0;
    take_frame(reader, head, body, size);
    return (size_t)(body - reader->bytes) + size + 1;
}

/* False at the end of the stream. */
static bool read_some(struct reader *reader)
{
    ssize_t got =
        recv(reader->socket, reader->bytes + reader->size, sizeof reader->bytes - reader->size, 0);
    if (got <= 0)
        return false;
    reader->size += (size_t)got;
    for (size_t used; (used = parse_frame(reader));) {
        reader->size -= used;
        memmove(reader->bytes, reader->bytes + used, reader->size);
    }
    return true;
}

static bool subscribe(struct reader *reader, int port)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    /* A small window keeps messages waiting in the broker's outbox. */
    setsockopt(reader->socket, SOL_SOCKET, SO_RCVBUF, &(int){4096}, sizeof(int));
    if (connect(reader->socket, (struct sockaddr *)&address, sizeof address) != 0)
        return false;
    char frames[256];
    int size = snprintf(frames, sizeof frames,
                        "CONNECT\naccept-version:1.2\nclient-id:actor%d\n\n%c"
                        "SUBSCRIBE\nid:1\nack:auto\nreceipt:1\ndestination:%s\n%s\n",
                        reader->visit.actor, '\0', target_name(reader->target),
                        reader->target == TOPIC ? "activemq.subscriptionName:all\n" : "");
    oracle_subscribe(&reader->visit, reader->target);
    write_frames(reader, frames, (size_t)size + 1);
    while (!reader->has_receipt && read_some(reader))
        continue;
    return reader->has_receipt;
}

static void *restart(void *stage)
{
    stage_restart(stage);
    return NULL;
}

void auto_ack_consume(struct stage *stage, int actor, int target, bool restarts, unsigned *dice)
{
    static const char disconnect[] = "DISCONNECT\nreceipt:2\n\n";
    struct reader reader = {
        {actor, stage_await(stage), false}, socket(AF_INET, SOCK_STREAM, 0), .target = target};
    int reads = roll(dice, 4);
    if (subscribe(&reader, stage->port)) {
        struct pollfd readable = {.fd = reader.socket, .events = POLLIN};
        while (reads-- > 0 && poll(&readable, 1, 1) > 0 && read_some(&reader))
            continue;
        pthread_t restarter;
        restarts = restarts && pthread_create(&restarter, NULL, restart, stage) == 0;
        if (!restarts)
            write_frames(&reader, disconnect, sizeof disconnect);
        while (read_some(&reader))
            continue;
        if (restarts)
            pthread_join(restarter, NULL);
    } else if (oracle_is_steady(&reader.visit)) {
        oracle_object("actor %d could not subscribe with ack:auto", actor);
    }
    close(reader.socket);
}
