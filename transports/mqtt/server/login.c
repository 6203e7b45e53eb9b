/*
 * From CONNECT to CONNACK, and the connection's end. The login comes first, so that a stranger can
 * disturb no session. It evicts the client id's holder, whose session passes on once that has left.
 */
#include <stdlib.h>

#include "base/log.h"
#include "mqtt/server/peer.h"

enum {
    MADE_ID_SIZE = sizeof "mr-" + 16
};

/* What a CONNECT asked for. */
struct mr_mqtt_greeting {
    bool clean_start, made_id, cut_expiry, session_present;
    bool has_discarded; /* a session that the store had */
    uint16_t keep_alive;
    uint32_t expiry, will_delay;
    struct mr_payload *will; /* or NULL */
    size_t cursor;           /* over the session's filters, while they are resumed */
    char client_id[];
};

static void free_greeting(struct mr_mqtt_peer *peer)
{
    if (peer->greeting)
        mr_payload_release(peer->greeting->will);
    free(peer->greeting);
    peer->greeting = NULL;
}

static void agree_on_dialect(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet)
{
    struct mr_text properties = packet->properties;
    uint32_t window = mr_mqtt_number(properties, MR_MQTT_RECEIVE_MAXIMUM, UINT16_MAX);
    uint32_t aliases = mr_mqtt_number(properties, MR_MQTT_TOPIC_ALIAS_MAXIMUM, 0);
    int64_t most = peer->server.options->mqtt_max_inflight;
    peer->window = (uint16_t)(window < most ? window : most);
    peer->max_aliases_out =
        (uint16_t)(aliases < MR_MQTT_MAX_ALIASES ? aliases : MR_MQTT_MAX_ALIASES);
    peer->dialect = (struct mr_mqtt_dialect){
        packet->connect.version,
        mr_mqtt_number(properties, MR_MQTT_MAXIMUM_PACKET_SIZE, MR_MQTT_MAX_PACKET),
        !mr_mqtt_number(properties, MR_MQTT_REQUEST_PROBLEM_INFORMATION, 1)};
}

static enum mr_mqtt_code check_connect(const struct mr_mqtt_packet *packet)
{
    struct mr_text password = packet->connect.password;
    if (mr_mqtt_has_property(packet->properties, MR_MQTT_AUTHENTICATION_METHOD))
        return mr_mqtt_fail(MR_MQTT_BAD_AUTHENTICATION_METHOD,
                            "there is no extended authentication: use a password or a certificate");
    if (mr_mqtt_has_property(packet->properties, MR_MQTT_AUTHENTICATION_DATA))
        return mr_mqtt_fail(MR_MQTT_PROTOCOL_ERROR, "authentication data needs a method");
    if (!packet->connect.client_id.size && !packet->connect.clean_start &&
        packet->connect.version != MR_MQTT_5)
        return mr_mqtt_fail(MR_MQTT_BAD_CLIENT_ID, "a session that is kept needs a client id");
    if (password.size && memchr(password.data, '\0', password.size))
        return mr_mqtt_fail(MR_MQTT_BAD_LOGIN, "a password cannot hold a NUL");
    return MR_MQTT_SUCCESS;
}

static enum mr_mqtt_code keep_greeting(struct mr_mqtt_peer *peer,
                                       const struct mr_mqtt_packet *packet)
{
    struct mr_text id = packet->connect.client_id;
    struct mr_mqtt_greeting *greeting = calloc(1, sizeof *greeting + id.size + MADE_ID_SIZE);
    if (!greeting)
        return mr_mqtt_fail(MR_MQTT_UNAVAILABLE, "out of memory");
    peer->greeting = greeting;
    greeting->made_id = id.size == 0;
    if (greeting->made_id)
        (void)snprintf(greeting->client_id, MADE_ID_SIZE, "mr-%016llx",
                       (unsigned long long)mr_unique_number());
    else
        memcpy(greeting->client_id, id.data, id.size);

    bool keeps = packet->connect.version != MR_MQTT_5 && !packet->connect.clean_start;
    uint32_t expiry =
        mr_mqtt_number(packet->properties, MR_MQTT_SESSION_EXPIRY, keeps ? MR_MQTT_FOR_EVER : 0);
    greeting->expiry = mr_mqtt_limit_expiry(peer->table, expiry);
    greeting->cut_expiry = greeting->expiry != expiry;
    greeting->clean_start = packet->connect.clean_start;
    greeting->keep_alive = packet->connect.keep_alive;
    if (!packet->message.topic.data)
        return MR_MQTT_SUCCESS;

    struct mr_mqtt_converter converter = mr_mqtt_converter_for(peer->server.core);
    greeting->will_delay = mr_mqtt_number(packet->message.properties, MR_MQTT_WILL_DELAY, 0);
    enum mr_mqtt_code code =
        mr_mqtt_to_payload(&converter, &packet->message, MR_MQTT_WILL_EPOCH, &greeting->will);
    mr_mqtt_converter_free(&converter);
    return code;
}

static void log_in(struct mr_mqtt_peer *peer, struct mr_text user, struct mr_text password)
{
    size_t size = user.size + password.size + 2;
    char *texts = calloc(1, size);
    if (!texts) {
        mr_mqtt_give_up(peer, mr_mqtt_fail(MR_MQTT_UNAVAILABLE, "out of memory"));
        return;
    }
    struct mr_hello hello = {.client_id = peer->greeting->client_id, .takes_over = true};
    if (user.size)
        hello.user = memcpy(texts, user.data, user.size);
    if (password.data)
        hello.password = memcpy(texts + user.size + 1, password.data, password.size);
    mr_status status = mr_server_log_in(&peer->server, hello, (struct mr_note){0});
    bool id_is_long = strlen(hello.client_id) > (size_t)peer->server.options->max_name_length;
    if (status != MR_OK)
        mr_mqtt_close(peer, id_is_long ? MR_MQTT_BAD_CLIENT_ID : MR_MQTT_UNAVAILABLE,
                      mr_last_error());
    explicit_bzero(texts, size);
    free(texts);
}

void mr_mqtt_on_connect(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet)
{
    agree_on_dialect(peer, packet);
    enum mr_mqtt_code code = check_connect(packet);
    if (code == MR_MQTT_SUCCESS)
        code = keep_greeting(peer, packet);
    if (code == MR_MQTT_SUCCESS)
        log_in(peer, packet->connect.user, packet->connect.password);
    else
        mr_mqtt_give_up(peer, code);
}

static void refuse(struct mr_mqtt_peer *peer, mr_status status)
{
    enum mr_mqtt_code code = mr_mqtt_code_of(status);
    mr_mqtt_give_up(peer, code == MR_MQTT_FAILURE && !peer->connected ? MR_MQTT_UNAVAILABLE : code);
}

/* A filter that the user may no longer read ends. Any other failure is worth another CONNECT. */
static mr_status review_filters(struct mr_mqtt_peer *peer)
{
    struct mr_buffer denied = {0};
    mr_status status = mr_mqtt_take_refusal(peer);
    struct mr_mqtt_filter *filter;
    if (status != MR_EDENIED)
        return status;
    status = MR_OK;
    for (size_t cursor = 0; (filter = mr_map_next(&peer->session->filters, &cursor));) {
        if (filter->refusal == MR_EDENIED)
            mr_buffer_append(&denied, &(void *){filter}, sizeof(void *));
        else if (filter->refusal != MR_OK)
            status = mr_fail((mr_status)filter->refusal, "%s cannot be resumed", filter->text);
    }
    for (size_t i = 0; i < mr_buffer_count(&denied, void *); i++) {
        filter = mr_buffer_items(&denied, void *)[i];
        mr_log(MR_LOG_WARNING,
               "the MQTT client %s may no longer read %s, so that subscription ends",
               peer->session->client_id, filter->text);
        mr_mqtt_drop_filter(peer, filter);
    }
    if (denied.failed)
        status = mr_out_of_memory();
    mr_buffer_free(&denied);
    return status;
}

static void welcome(struct mr_mqtt_peer *peer)
{
    const struct mr_mqtt_greeting *greeting = peer->greeting;
    struct mr_stream *stream = peer->server.stream;
    mr_status status = review_filters(peer);
    if (status == MR_OK)
        status = mr_mqtt_resume_received(peer);
    if (status != MR_OK) {
        refuse(peer, status);
        return;
    }
    int64_t largest = peer->server.options->max_frame_size;
    struct mr_mqtt_welcome connack = {
        greeting->session_present, mr_text_of(greeting->made_id ? greeting->client_id : NULL),
        greeting->cut_expiry ? (int64_t)greeting->expiry : -1,
        (uint32_t)(largest < MR_MQTT_MAX_PACKET ? largest : MR_MQTT_MAX_PACKET),
        MR_MQTT_MAX_ALIASES};
    mr_mqtt_write_welcome(mr_stream_lock(stream), &peer->dialect, &connack);
    peer->connected = true;
    mr_stream_unlock(stream);
    mr_stream_keep_alive(stream, 0, (int64_t)greeting->keep_alive * 1500);
    free_greeting(peer);
    status = mr_mqtt_resume_inflight(peer);
    if (status != MR_OK)
        refuse(peer, status);
}

static void resume_filters(struct mr_mqtt_peer *peer)
{
    enum {
        FILTERS_PER_STEP = 64 /* which share their wait for the store */
    };
    peer->step = resume_filters;
    for (int i = 0; i < FILTERS_PER_STEP; i++) {
        struct mr_mqtt_filter *filter =
            mr_map_next(&peer->session->filters, &peer->greeting->cursor);
        if (!filter) {
            peer->step = welcome;
            return;
        }
        filter->first_sequence = 0;
        mr_mqtt_subscribe_filter(peer, filter, false);
    }
}

void mr_mqtt_await_saved(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_record record = {0};
    mr_mqtt_record_session(&record, peer->session, peer->session->has_record);
    mr_mqtt_submit_record(peer, &record, NULL, mr_mqtt_await(peer));
}

void mr_mqtt_release_successor_locked(struct mr_mqtt_session *session)
{
    if (session->successor)
        mr_mqtt_end_wait(session->successor);
    session->successor = NULL;
}

static mr_status add_session_locked(struct mr_mqtt_peer *peer, struct mr_mqtt_session **out)
{
    int64_t most = peer->server.options->mqtt_max_sessions;
    bool kept = peer->greeting->expiry > 0;
    if (kept && (int64_t)peer->table->kept_count >= most) {
        mr_set_error("the broker has reached mqttMaxSessions (%lld)", (long long)most);
        mr_core_count_refusal(peer->server.core);
        return MR_ELIMIT;
    }
    *out = mr_mqtt_session_add_locked(peer->table, mr_text_of(peer->greeting->client_id), kept);
    return *out ? MR_OK : mr_out_of_memory();
}

/* Taking over a session that waits to send its will cancels that will. */
static void enter_locked(struct mr_mqtt_peer *peer, struct mr_mqtt_session *session, char *user)
{
    struct mr_mqtt_greeting *greeting = peer->greeting;
    mr_timer_cancel(mr_core_timers(peer->server.core), &session->timer);
    mr_payload_release(session->will);
    free(session->user);
    peer->table->kept_connected += session->kept;
    session->peer = peer;
    session->user = user;
    session->left_at = 0;
    session->expiry = greeting->expiry;
    session->will = greeting->will;
    session->will_delay = greeting->will_delay;
    session->has_record = session->kept || session->will;
    greeting->will = NULL;
    peer->session = session;
}

static mr_status await_session_locked(struct mr_mqtt_peer *peer, struct mr_mqtt_session *session)
{
    mr_mqtt_release_successor_locked(session);
    session->successor = peer;
    mr_mqtt_await(peer);
    return MR_OK;
}

/* Leaves the peer without a session if it has to wait. */
static mr_status take_session_locked(struct mr_mqtt_peer *peer, const char *user)
{
    struct mr_mqtt_greeting *greeting = peer->greeting;
    const struct mr_map *sessions = &peer->table->by_client_id;
    struct mr_mqtt_session *session = mr_map_get(sessions, mr_text_of(greeting->client_id));
    if (session && session->peer)
        return await_session_locked(peer, session);
    if (session && !session->ended && session->user && user && strcmp(session->user, user) != 0)
        return mr_fail(MR_EDENIED, "the session of the client id %s belongs to another user",
                       greeting->client_id);
    if (mr_core_is_stopping(peer->server.core))
        return mr_fail(MR_ECLOSED, "the broker is stopping");
    if (session && (session->ended || greeting->clean_start ||
                    session->ends_at <= mr_timers_now(mr_core_timers(peer->server.core)))) {
        greeting->has_discarded |= session->kept;
        if (!session->ended)
            mr_mqtt_session_end_locked(session);
        session = mr_map_get(sessions, mr_text_of(greeting->client_id));
        if (session)
            return await_session_locked(peer, session);
    }
    greeting->session_present = session != NULL;
    char *name = user ? strdup(user) : NULL;
    mr_status status = user && !name ? mr_out_of_memory() : MR_OK;
    if (status == MR_OK && !session)
        status = add_session_locked(peer, &session);
    if (status == MR_OK)
        enter_locked(peer, session, name);
    else
        free(name);
    return status;
}

static void take_session(struct mr_mqtt_peer *peer)
{
    pthread_mutex_lock(&peer->table->lock);
    mr_status status = take_session_locked(peer, mr_core_user_of(peer->server.link));
    pthread_mutex_unlock(&peer->table->lock);
    struct mr_mqtt_session *session = peer->session;
    peer->step = take_session;
    if (status != MR_OK)
        refuse(peer, status);
    if (!session)
        return;

    /* A will alone is stored for the sake of a restart, which CONNACK need not wait for. */
    if (session->kept || peer->greeting->has_discarded) {
        mr_mqtt_await_saved(peer);
    } else if (session->has_record) {
        struct mr_mqtt_record record = {0};
        mr_mqtt_record_session(&record, session, true);
        mr_mqtt_record_post(&record, peer->server.core);
    }
    resume_filters(peer);
}

void mr_mqtt_on_logged_in(struct mr_server *server)
{
    struct mr_mqtt_peer *peer = (struct mr_mqtt_peer *)server;
    const struct mr_payload *will = peer->greeting->will;
    mr_status status =
        will ? mr_core_check_send(server->link, mr_payload_field(will, MR_FIELD_DESTINATION))
             : MR_OK;
    peer->step = take_session;
    if (status != MR_OK)
        refuse(peer, mr_fail(status, "its will could not be sent: %s", mr_last_error()));
}

static void drop_will_locked(struct mr_mqtt_session *session)
{
    mr_payload_release(session->will);
    session->will = NULL;
}

void mr_mqtt_on_disconnect(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet)
{
    struct mr_mqtt_session *session = peer->session;
    uint32_t expiry = mr_mqtt_number(packet->properties, MR_MQTT_SESSION_EXPIRY, session->expiry);
    if (expiry && !session->expiry) {
        mr_mqtt_give_up(peer, mr_mqtt_fail(MR_MQTT_PROTOCOL_ERROR,
                                           "DISCONNECT cannot raise the session expiry from 0"));
        return;
    }
    pthread_mutex_lock(&peer->table->lock);
    session->expiry = mr_mqtt_limit_expiry(peer->table, expiry);
    bool had_will = session->will && packet->code == MR_MQTT_SUCCESS;
    if (had_will)
        drop_will_locked(session);
    pthread_mutex_unlock(&peer->table->lock);
    /*
     * Otherwise a restart would send the will, if the broker stopped before the connection ended.
     */
    if (had_will && session->has_record) {
        struct mr_mqtt_record record = {0};
        mr_mqtt_record_session(&record, session, session->kept);
        mr_mqtt_record_post(&record, peer->server.core);
        session->has_record = session->kept;
    }
    mr_server_hang_up(&peer->server, (struct mr_note){0});
}

static void stop_waiting_locked(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_session *session =
        mr_map_get(&peer->table->by_client_id, mr_text_of(peer->greeting->client_id));
    if (session && session->successor == peer)
        session->successor = NULL;
}

bool mr_mqtt_on_logged_out(struct mr_server *server, mr_status status)
{
    (void)status;
    struct mr_mqtt_peer *peer = (struct mr_mqtt_peer *)server;
    struct mr_mqtt_session *session = peer->session;
    if (session)
        mr_mqtt_suspend_inflight(peer);
    mr_mqtt_free_leaving(peer);
    mr_mqtt_free_job(peer);
    pthread_mutex_lock(&peer->table->lock);
    if (session) {
        session->peer = NULL;
        peer->table->kept_connected -= session->kept;
        if (!peer->connected) { /* a CONNECT that was not accepted leaves nothing behind */
            session->deleted |= !peer->greeting->session_present;
            drop_will_locked(session);
        }
        mr_mqtt_release_successor_locked(session);
        mr_mqtt_session_leave_locked(session);
    } else if (peer->greeting) {
        stop_waiting_locked(peer);
    }
    pthread_mutex_unlock(&peer->table->lock);
    peer->session = NULL;
    peer->step = NULL;
    free_greeting(peer);
    return false;
}
