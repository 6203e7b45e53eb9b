/*
 * QoS 2 is exactly once in both directions, so the device keeps its half of those exchanges from
 * one connection to the next. QoS 1 may come again, with DUP, unless a DISCONNECT has followed its
 * PUBACK. QoS 0 never comes again, and only a cut connection or a restart may lose it.
 */
#include "whole/device.h"

#include <stdlib.h>

#include "mqtt/codec/topic.h"
#include "mqtt/codec/writer.h"
#include "whole/body.h"
#include "whole/wire.h"

enum {
    MOST_UNFINISHED = 8,
    SESSION_SECONDS = 3600,
    DUP = 0x08
};

struct publication {
    uint16_t id;
    uint8_t qos;
    bool is_received; /* PUBREC has come */
    int target, number;
};

/* A packet that the device owes to the broker. */
struct answer {
    enum mr_mqtt_type type;
    uint16_t id;
    int number; /* of a PUBACK's message */
};

struct device {
    struct stage *stage;
    int actor; /* as the oracle knows it */
    unsigned dice;

    /* The session. */
    bool has_session, was_cut;
    struct publication unfinished[MOST_UNFINISHED]; /* in the order of their sends */
    int unfinished_count;
    int received[UINT16_MAX + 1]; /* by packet identifier: the message that awaits PUBREL, or 0 */

    /* The connection. */
    struct wire wire;
    struct mr_mqtt_dialect dialect;
    bool is_welcome, is_subscribed, has_marker;
    struct mr_buffer answers; /* of struct answer */
    size_t answers_sent;
};

static struct publication *find_unfinished(struct device *device, uint16_t id)
{
    for (int i = 0; i < device->unfinished_count; i++)
        if (device->unfinished[i].id == id)
            return &device->unfinished[i];
    return NULL;
}

/* The lowest, so that a broker which remembers an identifier for too long drops a message. */
static uint16_t free_id(struct device *device)
{
    uint16_t id = 1;
    while (find_unfinished(device, id))
        id++;
    return id;
}

/* Writing */

/* Frees `rest`, which is all of the packet after its length. */
static void write_packet(struct device *device, enum mr_mqtt_type type, unsigned flags,
                         struct mr_buffer *rest)
{
    struct mr_buffer *output = &device->wire.output;
    mr_mqtt_append_integer(output, type << 4 | flags, 1);
    mr_mqtt_append_varint(output, rest->size);
    mr_buffer_append(output, rest->data, rest->size);
    mr_buffer_free(rest);
    wire_flush(&device->wire);
}

static void append_properties(const struct device *device, struct mr_buffer *to,
                              struct mr_text properties)
{
    if (device->dialect.version == MR_MQTT_5) {
        mr_mqtt_append_varint(to, properties.size);
        mr_buffer_append(to, properties.data, properties.size);
    }
}

static void append_topic(struct mr_buffer *to, int target)
{
    char topic[128];
    const char *end = mr_mqtt_write_topic(topic, mr_text_of(target_name(target)));
    mr_mqtt_append_string(to, (struct mr_text){topic, (size_t)(end - topic)});
}

static void write_connect(struct device *device, uint32_t window)
{
    char id[16];
    (void)snprintf(id, sizeof id, "device%d", device->actor);
    struct mr_buffer rest = {0}, properties = {0};
    mr_mqtt_append_string(&rest, MR_TEXT("MQTT"));
    mr_mqtt_append_integer(&rest, device->dialect.version, 1);
    mr_mqtt_append_integer(&rest, 0, 3); /* no clean start, and no keep-alive */
    mr_mqtt_append_number_property(&properties, MR_MQTT_SESSION_EXPIRY, SESSION_SECONDS, 4);
    mr_mqtt_append_number_property(&properties, MR_MQTT_RECEIVE_MAXIMUM, window, 2);
    append_properties(device, &rest, mr_buffer_text(&properties));
    mr_buffer_free(&properties);
    mr_mqtt_append_string(&rest, mr_text_of(id));
    write_packet(device, MR_MQTT_CONNECT, 0, &rest);
}

static void write_publish(struct device *device, const struct publication *publication,
                          bool repeats)
{
    char room[LARGE_BODY];
    struct mr_text body = body_for(room, publication->target, publication->number);
    struct mr_buffer rest = {0};
    append_topic(&rest, publication->target);
    if (publication->qos)
        mr_mqtt_append_integer(&rest, publication->id, 2);
    append_properties(device, &rest, (struct mr_text){0});
    mr_buffer_append(&rest, body.data, body.size);
    write_packet(device, MR_MQTT_PUBLISH, (repeats ? DUP : 0U) | publication->qos << 1U, &rest);
}

static void owe(struct device *device, enum mr_mqtt_type type, uint16_t id, int number)
{
    mr_buffer_append(&device->answers, &(struct answer){type, id, number}, sizeof(struct answer));
}

static void answer_some(struct device *device, size_t most)
{
    size_t count = mr_buffer_count(&device->answers, struct answer);
    for (; most > 0 && device->answers_sent < count; most--) {
        struct answer answer =
            mr_buffer_items(&device->answers, struct answer)[device->answers_sent++];
        if (answer.type == MR_MQTT_PUBACK)
            oracle_settle(&device->wire.visit, answer.number, CONSUMING);
        mr_mqtt_write_ack(&device->wire.output, &device->dialect, answer.type, answer.id,
                          (struct mr_mqtt_outcome){0});
    }
    wire_flush(&device->wire);
}

static void publish_some(struct device *device)
{
    int target = roll(&device->dice, 2) ? TOPIC : roll(&device->dice, TARGETS);
    for (int count = 1 + roll(&device->dice, 3);
         count > 0 && device->unfinished_count < MOST_UNFINISHED; count--) {
        struct publication publication = {.qos = (uint8_t)roll(&device->dice, 3), .target = target};
        publication.number = oracle_send(&device->wire.visit, target, publication.qos, POSTED);
        if (publication.qos) {
            publication.id = free_id(device);
            device->unfinished[device->unfinished_count++] = publication;
        }
        write_publish(device, &publication, false);
    }
}

/* Reading */

static void take_publish(struct device *device, const struct mr_mqtt_packet *packet, bool is_dup)
{
    const struct visit *visit = &device->wire.visit;
    const struct mr_mqtt_message *message = &packet->message;
    int number = body_number(message->body.data, message->body.size, TOPIC);
    int *received = &device->received[packet->id];
    if (number == MARKER) {
        device->has_marker = true;
        return;
    }
    if (message->qos == 2 && *received) {
        if (*received != number || !is_dup)
            oracle_object("message %d came to actor %d with%s DUP, and the packet identifier of %d",
                          number, device->actor, is_dup ? "" : "out", *received);
    } else {
        oracle_deliver(visit, TOPIC, number, (struct manner){true, is_dup});
        if (message->qos != 1) {
            oracle_settle(visit, number, CONSUMING);
            oracle_settle(visit, number, CONSUMED);
        }
    }
    if (message->qos == 2)
        *received = number;
    if (message->qos)
        owe(device, message->qos == 1 ? MR_MQTT_PUBACK : MR_MQTT_PUBREC, packet->id, number);
}

static void finish(struct device *device, struct publication *publication)
{
    const struct publication *end = &device->unfinished[--device->unfinished_count];
    memmove(publication, publication + 1, (size_t)(end - publication) * sizeof *publication);
}

/* PUBACK, PUBREC or PUBCOMP. */
static void take_answer(struct device *device, const struct mr_mqtt_packet *packet)
{
    struct publication *publication = find_unfinished(device, packet->id);
    if (!publication || packet->type != (publication->qos == 1      ? MR_MQTT_PUBACK
                                         : publication->is_received ? MR_MQTT_PUBCOMP
                                                                    : MR_MQTT_PUBREC)) {
        oracle_object("actor %d did not expect an MQTT packet of type %d", device->actor,
                      packet->type);
        return;
    }
    oracle_decide(&device->wire.visit, publication->number, CONFIRMED);
    publication->is_received = true;
    if (packet->type == MR_MQTT_PUBREC)
        owe(device, MR_MQTT_PUBREL, packet->id, 0);
    else
        finish(device, publication);
}

static void take_refusal(struct device *device, uint8_t code)
{
    char text[8];
    (void)snprintf(text, sizeof text, "%#x", code);
    wire_fail(&device->wire, "was sent the MQTT reason code ", mr_text_of(text));
}

static void take_connack(struct device *device, bool has_session, uint8_t code)
{
    device->is_welcome = code == MR_MQTT_SUCCESS;
    if (!device->is_welcome) {
        take_refusal(device, code);
        return;
    }
    if (has_session != device->has_session)
        oracle_object("actor %d found Session Present wrong", device->actor);
    if (device->was_cut) /* only now is it certain that the broker has left the cut connection */
        oracle_excuse_transient(&device->wire.visit);
    device->was_cut = false;
}

static void take_packet(struct device *device, const struct mr_mqtt_packet *packet,
                        const uint8_t *bytes)
{
    if (packet->type == MR_MQTT_CONNACK) {
        take_connack(device, bytes[2], bytes[3]);
    } else if (packet->type == MR_MQTT_SUBACK) {
        device->is_subscribed = bytes[packet->size - 1] < MR_MQTT_FAILURE;
        if (!device->is_subscribed)
            take_refusal(device, bytes[packet->size - 1]);
    } else if (packet->type == MR_MQTT_PUBLISH) {
        take_publish(device, packet, bytes[0] & DUP);
    } else if (packet->type == MR_MQTT_PUBREL) {
        device->received[packet->id] = 0;
        owe(device, MR_MQTT_PUBCOMP, packet->id, 0);
    } else if (packet->type == MR_MQTT_DISCONNECT || packet->code >= MR_MQTT_FAILURE) {
        take_refusal(device, packet->code);
    } else {
        take_answer(device, packet);
    }
}

static bool read_some(struct device *device, bool waits)
{
    if (!wire_read(&device->wire, waits))
        return false;
    for (;;) {
        struct mr_text input = mr_buffer_text(&device->wire.input);
        struct mr_mqtt_packet packet = {0};
        /* The parser is a server's. It refuses these two packets, but gives their type and size. */
        if (mr_mqtt_parse(&input, device->dialect.version, MR_MQTT_MAX_PACKET, &packet) &&
            packet.type != MR_MQTT_CONNACK && packet.type != MR_MQTT_SUBACK) {
            oracle_object("actor %d was sent bad MQTT: %s", device->actor, mr_last_error());
            return false;
        }
        if (packet.type == MR_MQTT_INCOMPLETE)
            return true;
        take_packet(device, &packet, (const uint8_t *)device->wire.input.data);
        wire_take(&device->wire, packet.size);
    }
}

static void read_until(struct device *device, const bool *condition)
{
    while (!*condition && !device->wire.failed) {
        answer_some(device, SIZE_MAX);
        if (!read_some(device, true))
            wire_fail(&device->wire, "lost its connection", MR_TEXT(""));
    }
}

/* Connections */

static void connect_device(struct device *device, uint32_t window)
{
    wire_open(&device->wire, device->stage, device->actor,
              (struct wire_options){MQTT_LISTENER, .subprotocol = "mqtt"}, &device->dice);
    device->dialect = (struct mr_mqtt_dialect){roll(&device->dice, 2) ? MR_MQTT_5 : MR_MQTT_3_1_1,
                                               .max_packet_size = MR_MQTT_MAX_PACKET};
    device->is_welcome = false;
    oracle_subscribe(&device->wire.visit, TOPIC);
    write_connect(device, window);
    read_until(device, &device->is_welcome);
}

/* A repeat at QoS 1 may be a second message, which the oracle could not tell from a fault. */
static void repeat_unfinished(struct device *device)
{
    for (int i = 0; i < device->unfinished_count;) {
        struct publication *publication = &device->unfinished[i];
        if (publication->qos == 1) {
            finish(device, publication);
            continue;
        }
        if (publication->is_received)
            owe(device, MR_MQTT_PUBREL, publication->id, 0);
        else
            write_publish(device, publication, true);
        i++;
    }
}

static void disconnect_device(struct device *device, bool cuts)
{
    struct wire *wire = &device->wire;
    if (!cuts) {
        write_packet(device, MR_MQTT_DISCONNECT, 0, &(struct mr_buffer){0});
        while (read_some(device, true))
            continue;
    }
    for (size_t i = 0; i < mr_buffer_count(&device->answers, struct answer); i++) {
        const struct answer *answer = &mr_buffer_items(&device->answers, struct answer)[i];
        if (answer->type == MR_MQTT_PUBACK && (cuts || i >= device->answers_sent))
            oracle_settle(&wire->visit, answer->number, RETURNING);
    }
    oracle_leave(&wire->visit, !cuts);
    wire_close(wire, roll(&device->dice, 2));
    device->was_cut |= cuts;
    mr_buffer_free(&device->answers);
    device->answers_sent = 0;
}

struct device *device_create(struct stage *stage, int actor, unsigned seed)
{
    struct device *device = calloc(1, sizeof *device);
    if (!device)
        abort();
    device->stage = stage;
    device->actor = ACTORS + actor;
    device->dice = seed * SUBSCRIBERS + (unsigned)device->actor;
    connect_device(device, UINT16_MAX);
    struct mr_buffer rest = {0};
    mr_mqtt_append_integer(&rest, 1, 2);
    append_properties(device, &rest, (struct mr_text){0});
    append_topic(&rest, TOPIC);
    mr_mqtt_append_integer(&rest, actor == 0 ? 1 : 2, 1);
    write_packet(device, MR_MQTT_SUBSCRIBE, 2, &rest);
    read_until(device, &device->is_subscribed);
    disconnect_device(device, false);
    device->has_session = true;
    return device;
}

void device_play(struct device *device, const struct trip *trip)
{
    static const uint32_t windows[] = {1, 3, 20, UINT16_MAX};
    pthread_t restarter;
    bool restarts = false;
    connect_device(device, windows[roll(&device->dice, 4)]);
    if (device->is_welcome)
        repeat_unfinished(device);
    for (int step = 0; step < trip->steps && !device->wire.failed; step++) {
        restarts = restarts || stage_restart_by_chance(trip, STEPS_PER_RESTART, &restarter);
        int choice = roll(&device->dice, 4);
        if (choice == 0)
            publish_some(device);
        else if (choice == 1)
            answer_some(device, 1 + (size_t)roll(&device->dice, 12));
        else
            read_some(device, false);
    }
    disconnect_device(device, roll(&device->dice, 2));
    if (restarts)
        pthread_join(restarter, NULL);
}

void device_drain(struct device *device)
{
    connect_device(device, UINT16_MAX);
    read_until(device, &device->has_marker);
    answer_some(device, SIZE_MAX);
    disconnect_device(device, false);
}
