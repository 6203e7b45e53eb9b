/*
 * Topics and filters, and the destinations that they name. As in ActiveMQ, three pairs of
 * characters trade places: / and ., + and *, # and >. What a destination cannot hold becomes %XX,
 * so every topic comes back as it went in.
 *
 * A queue or a temporary destination has a topic too, such as $reply/temp-queue/NAME, so that a
 * device can answer a request from another protocol.
 */
#ifndef MR_MQTT_CODEC_TOPIC_H
#define MR_MQTT_CODEC_TOPIC_H

#include "base/buffer.h"

/* Whether the bytes are a string that names one topic. */
bool mr_mqtt_is_topic(struct mr_text text);

/* Whether a string has its wildcards, and any $share/GROUP/, in their proper places. */
bool mr_mqtt_is_filter(struct mr_text text);

static inline bool mr_mqtt_is_shared(struct mr_text filter)
{
    return mr_text_starts(filter, MR_TEXT("$share/"));
}

/* The filter without its $share/GROUP/, if it has that. */
struct mr_text mr_mqtt_unshared(struct mr_text filter);

/* Each appends the destination, and keeps a NUL after it that the buffer's size does not count. */
bool mr_mqtt_append_destination(struct mr_buffer *to, struct mr_text topic);
bool mr_mqtt_append_pattern(struct mr_buffer *to, struct mr_text filter);

static inline size_t mr_mqtt_topic_bound(struct mr_text destination)
{
    return sizeof "$reply" + 3 * destination.size;
}

/* Writes a destination's topic, in at most mr_mqtt_topic_bound bytes, and returns its end. */
char *mr_mqtt_write_topic(char *to, struct mr_text destination);

#endif
