/*
 * Removes what ended sessions leave in the broker. That goes a slice at a time, and each slice
 * waits for the store to take the one before, so that other clients' sends go in between. A session
 * keeps its client id until all is gone. After a stop or a crash, the next start does the rest.
 */
#include "mqtt/server/peer.h"

enum {
    SLICE = 512, /* filters and records */
    RETRY_MS = 10
};

static bool remove_filter_locked(struct mr_mqtt_session *session)
{
    const struct mr_mqtt_filter *filter = mr_map_next(&session->filters, &session->removal.filters);
    if (filter)
        mr_mqtt_filter_discard_locked(session, filter);
    return filter;
}

static bool remove_receipt_locked(struct mr_mqtt_session *session)
{
    const void *receipt = mr_idmap_next(&session->received, &session->removal.receipts);
    if (!receipt)
        return false;
    struct mr_mqtt_record record = {0};
    mr_mqtt_record_received(&record, session, mr_mqtt_receipt_id(receipt), false);
    mr_mqtt_record_post(&record, session->table->core);
    return true;
}

static bool remove_sent_locked(struct mr_mqtt_session *session)
{
    const struct mr_mqtt_outgoing *outgoing = mr_idmap_next(&session->sent, &session->removal.sent);
    if (outgoing && mr_mqtt_has_record(outgoing)) {
        struct mr_mqtt_record record = {0};
        mr_mqtt_record_sent(&record, session, outgoing, false);
        mr_mqtt_record_post(&record, session->table->core);
    }
    return outgoing;
}

/* The session's own record goes first, so that a restart clears away whatever a crash has left. */
static bool remove_record_locked(struct mr_mqtt_session *session)
{
    bool had_record = session->has_record;
    mr_mqtt_session_save_locked(session, false);
    session->has_record = false;
    return had_record;
}

/* False if nothing was left. */
static bool remove_one_locked(struct mr_mqtt_session *session)
{
    return remove_record_locked(session) || remove_filter_locked(session) ||
           (session->kept && (remove_receipt_locked(session) || remove_sent_locked(session)));
}

static void finish_locked(struct mr_mqtt_session *session)
{
    mr_list_remove(&session->removal_node);
    mr_map_remove(&session->table->by_client_id, mr_text_of(session->client_id));
    if (session->deleted)
        pthread_cond_broadcast(&session->table->removed);
    mr_mqtt_release_successor_locked(session);
    mr_mqtt_session_release_locked(session);
}

static void remove_slice_locked(struct mr_mqtt_sessions *table)
{
    for (struct mr_mqtt_session *session;
         table->removals < SLICE && !mr_core_is_stopping(table->core) &&
         (session = mr_list_first(&table->ended, struct mr_mqtt_session, removal_node));) {
        if (!remove_one_locked(session)) {
            finish_locked(session);
        } else if (++table->removals == SLICE) {
            mr_list_remove(&session->removal_node);
            mr_list_append(&table->ended, &session->removal_node);
            mr_core_wake_after_store(table->core, &table->lane);
        }
    }
}

void mr_mqtt_remove_session_locked(struct mr_mqtt_session *session)
{
    struct mr_mqtt_sessions *table = session->table;
    struct mr_timers *timers = mr_core_timers(table->core);
    if (session->deleted) /* now, lest a stop undo what the operator has asked for */
        remove_record_locked(session);
    if (session->filters.count > 0 && mr_core_is_returning(table->core, session->client_id)) {
        mr_timer_set(timers, &session->timer, mr_timers_now(timers) + RETRY_MS);
    } else if (!session->kept && session->filters.count <= SLICE) {
        while (remove_one_locked(session))
            continue;
        finish_locked(session);
    } else {
        mr_list_insert_after(&table->ended, &session->removal_node);
        remove_slice_locked(table);
    }
}

void mr_mqtt_go_on_removing_locked(struct mr_mqtt_sessions *table)
{
    table->removals = 0;
    remove_slice_locked(table);
}
