/* A session's filters, and the durable subscriptions that last as long as they do. */
#include <stdlib.h>

#include "base/log.h"
#include "mqtt/codec/topic.h"
#include "mqtt/server/session.h"

struct mr_mqtt_filter *mr_mqtt_filter_create(struct mr_text text, uint64_t number,
                                             enum mr_mqtt_source source, uint8_t options,
                                             uint32_t identifier)
{
    struct mr_mqtt_filter *filter = malloc(sizeof *filter + text.size + 1);
    if (!filter)
        return NULL;
    char first = mr_mqtt_unshared(text).data[0];
    *filter = (struct mr_mqtt_filter){.number = number,
                                      .source = source,
                                      .skips_dollar_topics = first == '+' || first == '#',
                                      .options = options,
                                      .identifier = identifier,
                                      .last_sequence = UINT64_MAX};
    *(char *)mempcpy(filter->text, text.data, text.size) = '\0';
    return filter;
}

bool mr_mqtt_append_durable_name(struct mr_buffer *to, const char *filter)
{
    return mr_buffer_printf(to, "mqtt:%s", filter);
}

/* A crash may have come before the subscription was made, and an operator may have deleted it. */
static void delete_durable(struct mr_core *core, const char *client_id, const char *filter)
{
    struct mr_buffer name = {0};
    mr_status status = mr_mqtt_append_durable_name(&name, filter)
                           ? mr_core_drop_durable(core, client_id, name.data)
                           : mr_out_of_memory();
    if (status != MR_OK && status != MR_ENOTFOUND)
        mr_log(MR_LOG_WARNING, "the durable subscription for the MQTT filter %s remains: %s",
               filter, mr_last_error());
    mr_buffer_free(&name);
}

/* A stopping broker leaves a deleted subscription in the store, so its record must stay too. */
static bool has_dropped(const struct mr_core *core)
{
    return !mr_core_is_stopping(core);
}

static void save_share(struct mr_core *core, const char *filter, bool exists)
{
    struct mr_mqtt_record record = {0};
    mr_mqtt_record_share(&record, filter, exists);
    mr_mqtt_record_post(&record, core);
}

/* The record lets a restart find a shared subscription whose members were not kept. */
static bool join_share_locked(struct mr_mqtt_sessions *table, const char *filter)
{
    struct mr_mqtt_share *share = mr_map_get(&table->shares, mr_text_of(filter));
    if (!share) {
        size_t size = strlen(filter) + 1;
        share = calloc(1, sizeof *share + size);
        if (!share ||
            !mr_map_put(&table->shares, mr_text_of(memcpy(share->filter, filter, size)), share)) {
            free(share);
            return false;
        }
        save_share(table->core, filter, true);
    }
    share->members++;
    return true;
}

void mr_mqtt_share_review_locked(struct mr_mqtt_sessions *table, const char *filter)
{
    struct mr_mqtt_share *share = mr_map_get(&table->shares, mr_text_of(filter));
    if (share && share->members > 0)
        return;
    free(mr_map_remove(&table->shares, mr_text_of(filter)));
    delete_durable(table->core, NULL, filter);
    if (has_dropped(table->core))
        save_share(table->core, filter, false);
}

bool mr_mqtt_filter_add_locked(struct mr_mqtt_session *session, struct mr_mqtt_filter *filter)
{
    if (!mr_map_put(&session->filters, mr_text_of(filter->text), filter))
        return false;
    if (filter->source != MR_MQTT_SHARED || join_share_locked(session->table, filter->text))
        return true;
    mr_map_remove(&session->filters, mr_text_of(filter->text));
    return false;
}

void mr_mqtt_filter_discard_locked(struct mr_mqtt_session *session,
                                   const struct mr_mqtt_filter *filter)
{
    struct mr_mqtt_sessions *table = session->table;
    if (filter->source == MR_MQTT_DURABLE)
        delete_durable(table->core, session->client_id, filter->text);
    if (filter->source == MR_MQTT_SHARED) {
        struct mr_mqtt_share *share = mr_map_get(&table->shares, mr_text_of(filter->text));
        share->members--;
        mr_mqtt_share_review_locked(table, filter->text);
    }
    if (session->kept && has_dropped(table->core)) {
        struct mr_mqtt_record record = {0};
        mr_mqtt_record_filter(&record, session, filter, false);
        mr_mqtt_record_post(&record, table->core);
    }
}

void mr_mqtt_filter_remove_locked(struct mr_mqtt_session *session, struct mr_mqtt_filter *filter)
{
    mr_map_remove(&session->filters, mr_text_of(filter->text));
    mr_mqtt_filter_discard_locked(session, filter);
    free(filter);
}
