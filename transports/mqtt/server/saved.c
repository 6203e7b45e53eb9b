/*
 * Sessions as records of the core. Each filter and each QoS 2 identifier has a record of its own,
 * so a change costs the same however large its session is. A key is "mqtt/KIND/", the client id, a
 * NUL, and what tells the record from the session's others. A value is a list of packed properties.
 * All of that is part of the store's format.
 */
#include <stdlib.h>

#include "base/log.h"
#include "message/property.h"
#include "mqtt/codec/topic.h"
#include "mqtt/server/session.h"

#define SESSION  "mqtt/session/"
#define FILTER   "mqtt/filter/"
#define RECEIVED "mqtt/received/"
#define SENT     "mqtt/sent/"
#define SHARE    "mqtt/share/"

static void put_number(struct mr_mqtt_record *record, const char *name, int64_t number)
{
    mr_property_append(&record->value,
                       &(struct mr_property){mr_text_of(name), {MR_VALUE_LONG, .integer = number}});
}

static void put_bytes(struct mr_mqtt_record *record, const char *name, struct mr_text bytes)
{
    if (bytes.data)
        mr_property_append(&record->value, &(struct mr_property){mr_text_of(name),
                                                                 {MR_VALUE_BYTES, .text = bytes}});
}

static void put_payload(struct mr_mqtt_record *record, const char *name,
                        const struct mr_payload *payload)
{
    struct mr_buffer encoded = {0};
    record->value.failed |= !mr_payload_encode(payload, &encoded);
    put_bytes(record, name, mr_buffer_text(&encoded));
    mr_buffer_free(&encoded);
}

static int64_t get_number(struct mr_text packed, const char *name)
{
    struct mr_value value;
    bool found = mr_property_find(packed, mr_text_of(name), &value) && value.type == MR_VALUE_LONG;
    return found ? value.integer : 0;
}

static struct mr_text get_bytes(struct mr_text packed, const char *name)
{
    struct mr_value value;
    bool found = mr_property_find(packed, mr_text_of(name), &value) && value.type == MR_VALUE_BYTES;
    return found ? value.text : (struct mr_text){0};
}

void mr_mqtt_record_session(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                            bool exists)
{
    mr_buffer_printf(&record->key, SESSION "%s", session->client_id);
    if (!exists)
        return;
    put_number(record, "expiry", session->expiry);
    put_number(record, "leftAt", session->left_at);
    put_bytes(record, "user", mr_text_of(session->user));
    if (!session->will)
        return;
    put_payload(record, "will", session->will);
    put_number(record, "willDelay", session->will_delay);
}

void mr_mqtt_record_filter(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                           const struct mr_mqtt_filter *filter, bool exists)
{
    mr_buffer_printf(&record->key, FILTER "%s%c%s", session->client_id, '\0', filter->text);
    if (!exists)
        return;
    put_number(record, "number", (int64_t)filter->number);
    put_number(record, "durable", filter->source == MR_MQTT_DURABLE);
    put_number(record, "options", filter->options);
    put_number(record, "identifier", filter->identifier);
}

void mr_mqtt_record_received(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                             uint16_t id, bool exists)
{
    mr_buffer_printf(&record->key, RECEIVED "%s%c%u", session->client_id, '\0', id);
    if (exists)
        put_number(record, "qos", 2);
}

void mr_mqtt_record_sent(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                         const struct mr_mqtt_outgoing *outgoing, bool exists)
{
    mr_buffer_printf(&record->key, SENT "%s%c%u", session->client_id, '\0', outgoing->sending.id);
    if (!exists)
        return;
    put_number(record, "subscription", (int64_t)outgoing->subscription);
    put_number(record, "sequence", (int64_t)outgoing->sequence);
    put_number(record, "released", outgoing->stage == MR_MQTT_RELEASING);
}

void mr_mqtt_record_unfinished(struct mr_mqtt_record *record, const struct mr_mqtt_session *session,
                               const struct mr_mqtt_outgoing *outgoing,
                               const struct mr_payload *payload)
{
    mr_mqtt_record_sent(record, session, outgoing, true);
    put_number(record, "qos", outgoing->sending.qos);
    put_number(record, "retain", outgoing->sending.retain);
    put_number(record, "identifier", outgoing->sending.subscription_id);
    put_payload(record, "message", payload);
}

mr_status mr_mqtt_read_unfinished(const struct mr_mqtt_session *session, uint16_t id,
                                  struct mr_payload **out)
{
    struct mr_mqtt_record name = {0};
    mr_mqtt_record_sent(&name, session, &(struct mr_mqtt_outgoing){.sending.id = id}, false);
    bool failed = name.key.failed;
    struct mr_payload *record =
        failed ? NULL : mr_core_get_record(session->table->core, mr_buffer_text(&name.key));
    if (record) {
        struct mr_text message = get_bytes(mr_payload_field(record, MR_FIELD_BODY), "message");
        failed = message.data && mr_payload_decode(message, out) == MR_ENOMEM;
    }
    mr_payload_release(record);
    mr_mqtt_record_free(&name);
    return failed ? mr_out_of_memory() : MR_OK;
}

void mr_mqtt_record_share(struct mr_mqtt_record *record, const char *filter, bool exists)
{
    mr_buffer_printf(&record->key, SHARE "%s", filter);
    if (exists)
        put_number(record, "shared", 1);
}

void mr_mqtt_record_free(struct mr_mqtt_record *record)
{
    mr_buffer_free(&record->key);
    mr_buffer_free(&record->value);
}

void mr_mqtt_record_post(struct mr_mqtt_record *record, struct mr_core *core)
{
    static struct mr_log_gate gate;
    struct mr_record texts = {mr_buffer_text(&record->key),
                              .value = mr_buffer_text(&record->value)};
    mr_status status = record->key.failed || record->value.failed
                           ? mr_out_of_memory()
                           : mr_core_post_record(core, &texts);
    if (status != MR_OK && status != MR_ECLOSED && mr_log_gate_pass(&gate))
        mr_log(MR_LOG_WARNING, "a change to an MQTT session will not survive a restart: %s",
               mr_last_error());
    mr_mqtt_record_free(record);
}

/* Each of these restores one record of a session, and is false if memory ran out. */
typedef bool restorer(struct mr_mqtt_session *session, struct mr_text item, struct mr_text value);

static bool restore_session(struct mr_mqtt_session *session, struct mr_text item,
                            struct mr_text value)
{
    (void)item;
    struct mr_text user = get_bytes(value, "user"), will = get_bytes(value, "will");
    session->has_record = true;
    session->expiry = mr_mqtt_limit_expiry(session->table, (uint32_t)get_number(value, "expiry"));
    session->left_at = get_number(value, "leftAt");
    session->will_delay = (uint32_t)get_number(value, "willDelay");
    return (!user.data || (session->user = strdup(user.data))) &&
           (!will.data || mr_payload_decode(will, &session->will) != MR_ENOMEM);
}

static void note_number(struct mr_mqtt_session *session, uint64_t number)
{
    if (number > session->last_number)
        session->last_number = number;
}

static bool restore_filter(struct mr_mqtt_session *session, struct mr_text text,
                           struct mr_text value)
{
    if (!mr_mqtt_is_filter(text))
        return true;
    enum mr_mqtt_source source = mr_mqtt_is_shared(text) ? MR_MQTT_SHARED : MR_MQTT_PRESETTLED;
    struct mr_mqtt_filter *filter = mr_mqtt_filter_create(
        text, (uint64_t)get_number(value, "number"),
        get_number(value, "durable") ? MR_MQTT_DURABLE : source,
        (uint8_t)get_number(value, "options"), (uint32_t)get_number(value, "identifier"));
    if (!filter || !mr_mqtt_filter_add_locked(session, filter)) {
        free(filter);
        return false;
    }
    note_number(session, filter->number);
    return true;
}

static uint16_t id_of(struct mr_text item)
{
    int64_t id = 0;
    mr_text_to_int(item, &id);
    return (uint16_t)id;
}

static bool restore_received(struct mr_mqtt_session *session, struct mr_text item,
                             struct mr_text value)
{
    (void)value;
    return mr_idmap_put(&session->received, id_of(item), mr_mqtt_receipt(id_of(item), true));
}

static bool restore_sent(struct mr_mqtt_session *session, struct mr_text item, struct mr_text value)
{
    struct mr_mqtt_outgoing *outgoing = malloc(sizeof *outgoing);
    if (!outgoing || !mr_idmap_put(&session->sent, id_of(item), outgoing)) {
        free(outgoing);
        return false;
    }
    bool is_saved = get_bytes(value, "message").data != NULL;
    *outgoing = (struct mr_mqtt_outgoing){
        .subscription = (uint64_t)get_number(value, "subscription"),
        .sequence = (uint64_t)get_number(value, "sequence"),
        .sending = {.id = id_of(item),
                    .qos = get_number(value, "qos") == 1 ? 1 : 2,
                    .retain = get_number(value, "retain") != 0,
                    .subscription_id = (uint32_t)get_number(value, "identifier")},
        .is_saved = is_saved,
        .stage = get_number(value, "released") ? MR_MQTT_RELEASED : MR_MQTT_INHERITED};
    mr_list_append(&session->inflight, &outgoing->node);
    note_number(session, outgoing->subscription);
    return true;
}

struct restoration {
    struct mr_mqtt_sessions *table;
    const char *prefix;
    restorer *restore;
    bool failed;
};

/* A record without its session's makes a session with no expiry, which ends at once. */
static void visit(const struct mr_record *record, void *context)
{
    struct restoration *job = context;
    struct mr_text item = mr_text_after(record->key, strlen(job->prefix)), client_id;
    mr_text_split(&item, '\0', &client_id);
    struct mr_mqtt_session *session = mr_map_get(&job->table->by_client_id, client_id);
    if (!session)
        session = mr_mqtt_session_add_locked(job->table, client_id, true);
    job->failed |= !session || !job->restore(session, item, record->value);
}

static void visit_share(const struct mr_record *record, void *context)
{
    struct mr_text name = mr_text_after(record->key, strlen(SHARE));
    char *filter = strndup(name.data, name.size);
    if (filter) /* otherwise the next start does it */
        mr_mqtt_share_review_locked(context, filter);
    free(filter);
}

static int by_sequence(const void *a, const void *b)
{
    const struct mr_mqtt_outgoing *first = *(void *const *)a, *second = *(void *const *)b;
    return (first->sequence > second->sequence) - (first->sequence < second->sequence);
}

/* Records come in no order, and a client may hand messages on in the order of their PUBREL. */
static bool sort_inflight(struct mr_mqtt_session *session)
{
    struct mr_buffer all = {0};
    mr_list_each (outgoing, &session->inflight, struct mr_mqtt_outgoing, node)
        mr_buffer_append(&all, &(void *){outgoing}, sizeof(void *));
    size_t count = mr_buffer_count(&all, void *);
    if (count > 1)
        qsort(all.data, count, sizeof(void *), by_sequence);
    for (size_t i = 0; i < count; i++) {
        struct mr_mqtt_outgoing *outgoing = mr_buffer_items(&all, void *)[i];
        mr_list_remove(&outgoing->node);
        mr_list_append(&session->inflight, &outgoing->node);
    }
    bool sorted = !all.failed;
    mr_buffer_free(&all);
    return sorted;
}

/* A session may end as its clocks start, so the walk is over a copy of the table. */
static mr_status start_clocks_locked(struct mr_mqtt_sessions *table)
{
    struct mr_buffer all = {0};
    void *each;
    for (size_t cursor = 0; (each = mr_map_next(&table->by_client_id, &cursor));)
        all.failed |= !mr_buffer_append(&all, &each, sizeof each) || !sort_inflight(each);
    for (size_t i = 0; !all.failed && i < mr_buffer_count(&all, void *); i++) {
        struct mr_mqtt_session *session = mr_buffer_items(&all, void *)[i];
        mr_mqtt_session_leave_locked(session);
    }
    mr_status status = all.failed ? mr_out_of_memory() : MR_OK;
    mr_buffer_free(&all);
    return status;
}

mr_status mr_mqtt_sessions_restore_locked(struct mr_mqtt_sessions *table)
{
    struct restoration jobs[] = {{table, SESSION, restore_session, false},
                                 {table, FILTER, restore_filter, false},
                                 {table, RECEIVED, restore_received, false},
                                 {table, SENT, restore_sent, false}};
    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && i < sizeof jobs / sizeof *jobs; i++) {
        status = mr_core_each_record(table->core, mr_text_of(jobs[i].prefix), visit, &jobs[i]);
        if (jobs[i].failed)
            status = mr_out_of_memory();
    }
    if (status == MR_OK)
        status = mr_core_each_record(table->core, MR_TEXT(SHARE), visit_share, table);
    return status == MR_OK ? start_clocks_locked(table) : status;
}
