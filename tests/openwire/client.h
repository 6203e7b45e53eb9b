/* Just enough of an OpenWire client, on a blocking socket. A failure fails the test. */
#ifndef TESTS_OPENWIRE_CLIENT_H
#define TESTS_OPENWIRE_CLIENT_H

#include "openwire/codec/codec.h"

struct client {
    int socket;
    const char *name; /* its connection id */
    int32_t last_command;
    int64_t last_message;
    struct mr_buffer frame, strings;
    union mr_ow_command got; /* the latest command read */
};

/* Connects to this loopback port and reads the broker's offer. */
void client_open(struct client *client, int port, const char *name);
void client_close(struct client *client);

void client_write_bytes(struct client *client, struct mr_text bytes);
void client_write(struct client *client, struct mr_ow_head *command);

/* Reads the next command and returns its type. */
uint8_t client_read(struct client *client);

/* Reads the next command, which must be of this type. */
const union mr_ow_command *client_expect(struct client *client, uint8_t type);
void client_expect_end(struct client *client);

/* Writes a command that asks for a response, and reads that. */
void client_request(struct client *client, struct mr_ow_head *command);

/* `options` is a primitive map, or absent. */
void client_offer(struct client *client, int version, struct mr_text options);
void client_log_in(struct client *client);
void client_log_in_as(struct client *client, struct mr_text user, struct mr_text password);

/* The ids of its one consumer and its one producer. */
struct mr_ow_id client_id(const struct client *client, uint8_t type);

void client_subscribe(struct client *client, const char *queue, int32_t prefetch);

/* A text message with the next id. The text is in modified UTF-8. */
struct mr_ow_message client_text(struct client *client, const char *queue, struct mr_text text);

/* Reads a dispatch and returns its text, likewise. */
struct mr_text client_receive(struct client *client);

/* An acknowledgement of that dispatch, which borrows from it. */
struct mr_ow_message_ack client_ack(const struct client *client, uint8_t ack_type);

#endif
