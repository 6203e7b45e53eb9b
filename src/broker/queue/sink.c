#include "broker/queue/sink.h"

#include <stdlib.h>

void mr_sink_evict(struct mr_sink *sink, mr_status status, const char *reason)
{
    pthread_mutex_lock(&sink->lock);
    if (sink->eviction == MR_OK) {
        sink->eviction = status;
        sink->eviction_reason = strdup(reason);
    }
    pthread_mutex_unlock(&sink->lock);
    mr_lane_wake(&sink->lane, MR_WAKE_POOL);
}

bool mr_sink_made_name(const struct mr_sink *sink, struct mr_text name)
{
    struct mr_name parsed;
    struct mr_text id = mr_text_of(sink->made_id);
    return mr_name_split(name, &parsed) && parsed.scope == MR_SCOPE_REMOTE_TEMPORARY &&
           parsed.path.size > id.size && mr_text_starts(parsed.path, id) &&
           parsed.path.data[id.size] == '/';
}

static bool may_read(struct mr_sink *sink, struct mr_text text)
{
    struct mr_name name;
    if (!mr_name_split(text, &name))
        return false;
    pthread_mutex_lock(&sink->lock);
    bool may = name.scope != MR_SCOPE_PUBLIC || mr_user_may(sink->user, MR_RIGHT_READ, &name);
    pthread_mutex_unlock(&sink->lock);
    return may;
}

/* A dead letter or a virtual topic's copy is no more public than where it came from. */
bool mr_sink_may_read(struct mr_sink *sink, const struct mr_payload *payload)
{
    if (mr_payload_is(payload, MR_TRAIT_DEAD_LETTER) &&
        !may_read(sink, mr_payload_field(payload, MR_FIELD_ORIGINAL_DESTINATION)))
        return false;
    return !mr_was_sent_to_topic(payload) ||
           may_read(sink, mr_payload_field(payload, MR_FIELD_DESTINATION));
}

bool mr_sink_may_know(struct mr_sink *sink, struct mr_text names)
{
    bool may = true;
    struct mr_name name;
    pthread_mutex_lock(&sink->lock);
    const struct mr_user *user = sink->user;
    for (struct mr_text part; user && may && mr_text_split(&names, ',', &part);)
        may =
            mr_name_split(part, &name) &&
            (name.scope != MR_SCOPE_PUBLIC || mr_user_may(user, MR_RIGHT_READ, &name) ||
             mr_user_may(user, MR_RIGHT_WRITE, &name) || mr_user_may(user, MR_RIGHT_ADMIN, &name));
    pthread_mutex_unlock(&sink->lock);
    return may;
}

void mr_sink_destroy(struct mr_sink *sink)
{
    free(sink->eviction_reason);
    free(sink->user_name);
    free(sink->client_id);
    free(sink->connection_id);
    pthread_mutex_destroy(&sink->lock);
}
