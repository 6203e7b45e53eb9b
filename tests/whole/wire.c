#include "whole/wire.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "message/java_data.h"

enum {
    READ_SIZE = 8192,
    MOMENT_MS = 1,

    /* From RFC 6455. */
    FINAL_BINARY = 0x82,
    CONTROL_BIT = 0x08,
    MASKED = 0x80,
    LENGTH_IN_2_BYTES = 126,
    LENGTH_IN_8_BYTES = 127
};

void wire_fail(struct wire *wire, const char *what, struct mr_text detail)
{
    if (oracle_is_steady(&wire->visit))
        oracle_object("actor %d%s %s%.*s", wire->visit.actor,
                      wire->is_websocket ? ", over WebSocket," : "", what, MR_TEXT_ARGS(detail));
    wire->failed = true;
}

static void drop_start(struct mr_buffer *buffer, size_t size)
{
    buffer->size -= size;
    if (size)
        memmove(buffer->data, buffer->data + size, buffer->size);
}

void wire_take(struct wire *wire, size_t size)
{
    drop_start(&wire->input, size);
}

/* The output becomes two WebSocket messages, since a protocol's frame may span several. */
static void wrap(struct wire *wire)
{
    static const char mask[] = "\x5a\x01\xc3\x7f";
    struct mr_buffer wrapped = {0};
    struct mr_text rest = mr_buffer_text(&wire->output);
    for (size_t size = rest.size - rest.size / 3; rest.size; size = rest.size) {
        mr_java_write(&wrapped, FINAL_BINARY, 1);
        mr_java_write(&wrapped, MASKED | (size < LENGTH_IN_2_BYTES ? size : LENGTH_IN_2_BYTES), 1);
        if (size >= LENGTH_IN_2_BYTES)
            mr_java_write(&wrapped, size, 2);
        mr_buffer_append(&wrapped, mask, 4);
        for (size_t i = 0; i < size; i++)
            mr_java_write(&wrapped, (uint8_t)(rest.data[i] ^ mask[i % 4]), 1);
        rest = mr_text_after(rest, size);
    }
    mr_buffer_free(&wire->output);
    wire->output = wrapped;
}

/* Moves the payload of each whole data frame to the input. */
static void unwrap(struct wire *wire)
{
    for (;;) {
        struct mr_java_reader reader = {.rest = mr_buffer_text(&wire->framed)};
        bool is_control = mr_java_read(&reader, 1) & CONTROL_BIT;
        uint64_t size = mr_java_read(&reader, 1);
        if (size >= LENGTH_IN_2_BYTES)
            size = mr_java_read(&reader, size == LENGTH_IN_8_BYTES ? 8 : 2);
        struct mr_text payload = mr_java_read_bytes(&reader, size);
        if (reader.status != MR_OK)
            return;
        if (!is_control)
            mr_buffer_append(&wire->input, payload.data, payload.size);
        drop_start(&wire->framed, wire->framed.size - reader.rest.size);
    }
}

void wire_flush(struct wire *wire)
{
    if (wire->is_websocket)
        wrap(wire);
    size_t size = wire->output.size;
    if (size && send(wire->socket, wire->output.data, size, MSG_NOSIGNAL) != (ssize_t)size)
        wire_fail(wire, "could not write to its socket", MR_TEXT(""));
    wire->output.size = 0;
}

bool wire_read(struct wire *wire, bool waits)
{
    struct pollfd readable = {.fd = wire->socket, .events = POLLIN};
    if (wire->ended)
        return false;
    if (poll(&readable, 1, waits ? PATIENCE_MS : MOMENT_MS) <= 0) {
        if (waits)
            oracle_object("actor %d waited in vain on its socket", wire->visit.actor);
        wire->ended = waits;
        return false;
    }
    char bytes[READ_SIZE];
    ssize_t size = recv(wire->socket, bytes, sizeof bytes, 0);
    wire->ended = size <= 0;
    if (wire->ended)
        return false;
    mr_buffer_append(wire->is_websocket ? &wire->framed : &wire->input, bytes, (size_t)size);
    if (wire->is_websocket)
        unwrap(wire);
    return true;
}

static void upgrade(struct wire *wire, const char *subprotocol)
{
    mr_buffer_printf(&wire->output,
                     "GET / HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\n"
                     "Connection: Upgrade\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
                     "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: %s\r\n\r\n",
                     subprotocol);
    wire_flush(wire);
    struct mr_buffer *input = &wire->input;
    const char *end = NULL;
    while (!end && wire_read(wire, true))
        end = memmem(input->data, input->size, "\r\n\r\n", 4);
    if (!end || !mr_text_starts(mr_buffer_text(input), MR_TEXT("HTTP/1.1 101 ")))
        wire_fail(wire, "was refused a WebSocket: ", mr_buffer_text(input));
    input->size = 0;
    wire->is_websocket = true;
}

void wire_open(struct wire *wire, struct stage *stage, int actor, struct wire_options options,
               unsigned *dice)
{
    bool upgrades = roll(dice, 3) == 0 && options.subprotocol && stage_has(WEBSOCKET_LISTENER);
    int port = stage->ports[upgrades ? WEBSOCKET_LISTENER : options.listener];
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    *wire = (struct wire){{actor, stage_await(stage), false},
                          .socket = socket(AF_INET, SOCK_STREAM, 0)};
    setsockopt(wire->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (options.is_narrow)
        setsockopt(wire->socket, SOL_SOCKET, SO_RCVBUF, &(int){4096}, sizeof(int));
    wire->ended = connect(wire->socket, (struct sockaddr *)&address, sizeof address) != 0;
    if (wire->ended)
        wire_fail(wire, "could not connect", MR_TEXT(""));
    else if (upgrades)
        upgrade(wire, options.subprotocol);
}

void wire_close(struct wire *wire, bool resets)
{
    struct linger linger = {.l_onoff = resets};
    setsockopt(wire->socket, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
    close(wire->socket);
    mr_buffer_free(&wire->output);
    mr_buffer_free(&wire->input);
    mr_buffer_free(&wire->framed);
}
