#include "whole/slow.h"

#include <stdio.h>

#include "whole/body.h"

enum {
    MESSAGES = 40
};

static mr_status publish(mr_session *session, const char *topic, int number)
{
    char body[LARGE_BODY];
    body_write(body, sizeof body, (struct numbers){.in[TOPIC] = number});
    return mr_send_bytes(session, topic, body, sizeof body);
}

static mr_status expect(mr_consumer *consumer, int number, bool acknowledges)
{
    mr_message *message;
    mr_status status = mr_receive(consumer, PATIENCE_MS, &message);
    if (status != MR_OK)
        return status;
    size_t size;
    const void *body = mr_message_body(message, &size);
    int got = body_number(body, size, TOPIC);
    if (got != number)
        oracle_object("a slow subscriber got message %d in place of %d", got, number);
    if (acknowledges)
        status = mr_acknowledge(message);
    mr_message_release(message);
    return status;
}

static mr_status fall_behind(mr_connection *connection, int actor, bool lazy)
{
    char topic[32], source[96];
    (void)snprintf(topic, sizeof topic, SLOW_TOPICS "%d", actor);
    (void)snprintf(source, sizeof source, "%s?consumer.prefetchSize=%d", topic, lazy ? 1000 : 2);
    mr_session *session;
    mr_consumer *consumer = NULL;
    mr_status status = mr_session_open(connection, MR_ACK_CLIENT, &session);
    if (status == MR_OK)
        status = mr_consumer_open(session, source, NULL, &consumer);
    for (int number = 1; number <= MESSAGES && status == MR_OK && !oracle_violation(); number++) {
        status = publish(session, topic, number);
        if (status == MR_OK && lazy)
            status = expect(consumer, number, number == MESSAGES);
    }
    for (int number = 1; number <= MESSAGES && status == MR_OK && !oracle_violation() && !lazy;
         number++)
        status = expect(consumer, number, true);
    return status;
}

void slow_subscribe(struct stage *stage, int actor, bool over_stomp, unsigned *dice)
{
    char uri[64] = "vm://" STAGE_NAME "?create=false";
    if (over_stomp)
        (void)snprintf(uri, sizeof uri, "stomp://127.0.0.1:%d", stage->ports[STOMP_LISTENER]);
    bool lazy = roll(dice, 2);
    struct visit visit = {actor, stage_await(stage), false};
    mr_connection *connection = NULL;
    mr_status status = mr_connect(uri, &connection);
    if (status == MR_OK)
        status = fall_behind(connection, actor, lazy);
    if (status != MR_OK && oracle_is_steady(&visit))
        oracle_object("actor %d, as a %s subscriber, met %s: %s", actor, lazy ? "lazy" : "slow",
                      mr_status_name(status), mr_last_error());
    mr_connection_close(connection);
}
