#include "client.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "topics.h"

void client_open(struct client *client, int port, const char *name)
{
    *client = (struct client){.socket = socket(AF_INET, SOCK_STREAM, 0), .name = name};
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    ck_assert_int_eq(connect(client->socket, (struct sockaddr *)&address, sizeof address), 0);
    setsockopt(client->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    client_expect(client, MR_OW_WIRE_FORMAT_INFO);
}

void client_close(struct client *client)
{
    if (client->name)
        close(client->socket);
    mr_buffer_free(&client->frame);
    mr_buffer_free(&client->strings);
    *client = (struct client){0};
}

void client_write_bytes(struct client *client, struct mr_text bytes)
{
    ck_assert_int_eq(send(client->socket, bytes.data, bytes.size, MSG_NOSIGNAL), bytes.size);
}

void client_write(struct client *client, struct mr_ow_head *command)
{
    struct mr_buffer frame = {0};
    command->id = ++client->last_command;
    mr_ow_encode(command, MR_OW_NEWEST_VERSION, &frame, NULL);
    client_write_bytes(client, mr_buffer_text(&frame));
    mr_buffer_free(&frame);
}

uint8_t client_read(struct client *client)
{
    uint32_t prefix;
    ck_assert_int_eq(recv(client->socket, &prefix, sizeof prefix, MSG_WAITALL), sizeof prefix);
    size_t size = ntohl(prefix);
    char *bytes = mr_buffer_reserve(&client->frame, size);
    ck_assert_int_eq(recv(client->socket, bytes, size, MSG_WAITALL), size);
    assert_ok(mr_ow_decode((struct mr_text){bytes, size}, MR_OW_NEWEST_VERSION, &client->strings,
                           &client->got));
    return client->got.head.type;
}

const union mr_ow_command *client_expect(struct client *client, uint8_t type)
{
    uint8_t got = client_read(client);
    bool is_error = got == MR_OW_EXCEPTION_RESPONSE || got == MR_OW_CONNECTION_ERROR;
    struct mr_text error = is_error ? client->got.response.error.message : MR_TEXT("no error");
    ck_assert_msg(got == type, "read type %d, not %d: %.*s", got, type, MR_TEXT_ARGS(error));
    return &client->got;
}

void client_expect_end(struct client *client)
{
    char byte;
    ck_assert_int_eq(recv(client->socket, &byte, 1, 0), 0);
}

void client_request(struct client *client, struct mr_ow_head *command)
{
    command->response_required = true;
    client_write(client, command);
    ck_assert_int_eq(client_expect(client, MR_OW_RESPONSE)->response.correlation_id, command->id);
}

void client_offer(struct client *client, int version, struct mr_text options)
{
    struct mr_ow_wire_format_info offer = {
        .head.type = MR_OW_WIRE_FORMAT_INFO, .version = version, .options = options};
    client_write(client, &offer.head);
}

void client_log_in(struct client *client)
{
    client_log_in_as(client, (struct mr_text){0}, (struct mr_text){0});
}

void client_log_in_as(struct client *client, struct mr_text user, struct mr_text password)
{
    client_offer(client, MR_OW_NEWEST_VERSION, (struct mr_text){0});
    client_expect(client, MR_OW_BROKER_INFO);
    struct mr_ow_connection_info info = {.head.type = MR_OW_CONNECTION_INFO,
                                         .connection = client_id(client, MR_OW_CONNECTION_ID),
                                         .client_id = mr_text_of(client->name),
                                         .user = user,
                                         .password = password,
                                         .fault_tolerant = true};
    client_request(client, &info.head);
}

struct mr_ow_id client_id(const struct client *client, uint8_t type)
{
    return (struct mr_ow_id){type, mr_text_of(client->name), .session = 1, .value = 1};
}

void client_subscribe(struct client *client, const char *queue, int32_t prefetch)
{
    struct mr_ow_consumer_info info = {.head.type = MR_OW_CONSUMER_INFO,
                                       .consumer = client_id(client, MR_OW_CONSUMER_ID),
                                       .destination = {MR_OW_QUEUE, mr_text_of(queue)},
                                       .prefetch = prefetch,
                                       .dispatch_async = true};
    client_request(client, &info.head);
}

struct mr_ow_message client_text(struct client *client, const char *queue, struct mr_text text)
{
    struct mr_ow_id producer = client_id(client, MR_OW_PRODUCER_ID);
    return (struct mr_ow_message){
        .head.type = MR_OW_TEXT_MESSAGE,
        .producer = producer,
        .destination = {MR_OW_QUEUE, mr_text_of(queue)},
        .id = {MR_OW_MESSAGE_ID, .producer = producer, .sequence = ++client->last_message},
        .content = {text, .counted = true}};
}

struct mr_text client_receive(struct client *client)
{
    const struct mr_ow_message *message =
        &client_expect(client, MR_OW_MESSAGE_DISPATCH)->message_dispatch.message;
    ck_assert_int_eq(message->head.type, MR_OW_TEXT_MESSAGE);
    return mr_text_after(message->content.bytes, 4);
}

struct mr_ow_message_ack client_ack(const struct client *client, uint8_t ack_type)
{
    return (struct mr_ow_message_ack){.head.type = MR_OW_MESSAGE_ACK,
                                      .consumer = client->got.message_dispatch.consumer,
                                      .last = client->got.message_dispatch.message.id,
                                      .ack_type = ack_type};
}
