/* The life of each socket: dialling a member, logging in, and what follows its loss. */
#include "base/log.h"
#include "exec/delay.h"
#include "stomp/client/client.h"
#include "stomp/codec/extension.h"
#include "stomp/outbox.h"

static const struct mr_protocol protocol;

/* A round tries each member once, and the back-off lies between rounds. */
static int64_t delay_locked(const struct mr_stomp_client *client)
{
    const struct mr_failover_options *failover = &client->failover;
    uint64_t pauses = client->failures / client->member_count + !client->login_token;
    if (pauses == 0 || client->failures % client->member_count != 0)
        return 0;
    return mr_delay_exponential(failover->initial_reconnect_delay, failover->back_off_multiplier,
                                failover->max_reconnect_delay, (unsigned)pauses);
}

static bool has_attempts_locked(const struct mr_stomp_client *client)
{
    int64_t rounds = client->failover.max_reconnect_attempts;
    if (client->login_token && client->failover.startup_max_reconnect_attempts != MR_UNLIMITED)
        rounds = client->failover.startup_max_reconnect_attempts;
    if (client->login_token && rounds == 0)
        rounds = 1;
    return rounds == MR_UNLIMITED || client->failures / client->member_count < (uint64_t)rounds;
}

mr_status mr_stomp_client_dial_locked(struct mr_stomp_client *client)
{
    const struct mr_stomp_client_member *member = &client->members[client->member];
    struct mr_dial_options options = {
        .host = member->uri->host,
        .port = member->port,
        .protocol = &protocol,
        .context = client,
        .tls = member->tls,
        .delay = delay_locked(client),
        .timeout = member->options.connect_timeout,
    };
    return mr_net_dial(client->net, &options, &client->stream);
}

static mr_status on_open(struct mr_stream *stream, void **context)
{
    struct mr_stomp_client *client = *context;
    pthread_mutex_lock(&client->lock);
    const struct mr_connection_options *options = &client->members[client->member].options;
    mr_stomp_client_write_login_locked(client);
    pthread_mutex_unlock(&client->lock);

    /* The frame's size bounds its headers, which the broker has checked against its own limits. */
    size_t frame_size = (size_t)options->max_frame_size;
    client->parser.limits = (struct mr_stomp_limits){frame_size, frame_size, frame_size,
                                                     .frame_setting = "maxFrameSize"};
    mr_stream_keep_alive(stream, 0, options->connect_timeout);
    return MR_OK;
}

static int64_t agreed_beat(int64_t ours, int64_t theirs)
{
    return ours == 0 || theirs == 0 ? 0 : ours > theirs ? ours : theirs;
}

static mr_status resume_locked(struct mr_stomp_client *client)
{
    if (client->phase == MR_STOMP_CLIENT_ENDED)
        return MR_OK;
    client->phase = MR_STOMP_CLIENT_OPEN;
    client->failures = 0;
    if (client->login_token) {
        mr_stomp_client_answer_locked(client, client->login_token, MR_OK, NULL);
        client->login_token = 0;
        return MR_OK;
    }
    mr_stomp_client_pause_sends_locked(client, NULL);
    return mr_stomp_client_restore_locked(client);
}

mr_status mr_stomp_client_on_connected(struct mr_stomp_client *client,
                                       const struct mr_stomp_frame *frame)
{
    if (!mr_text_equal(mr_stomp_find(frame, "version"), MR_TEXT("1.2")))
        return mr_fail(MR_EUNSUPPORTED, "the broker does not speak STOMP 1.2");
    int64_t sends, wants;
    mr_status status = mr_stomp_heart_beat(frame, &sends, &wants);
    if (status != MR_OK)
        return status;
    client->connected = true;
    client->parser.version = MR_STOMP_1_2;

    pthread_mutex_lock(&client->lock);
    client->dialect = mr_stomp_offered_dialect(frame);
    client->is_foreign = !client->dialect.level_2;
    int64_t run = 0;
    client->is_same_run =
        mr_text_to_int(mr_stomp_find(frame, MR_STOMP_RUN), &run) && run == client->run;
    client->run = run;
    client->is_activemq = mr_text_starts(mr_stomp_find(frame, "server"), MR_TEXT("ActiveMQ/"));
    int64_t beat = client->members[client->member].options.heart_beat;
    mr_stomp_keep_alive(client->stream, agreed_beat(beat, wants), agreed_beat(beat, sends),
                        MR_STOMP_BEAT_GRACE);
    status = resume_locked(client);
    pthread_mutex_unlock(&client->lock);
    return status;
}

void mr_stomp_client_note_failure(struct mr_stomp_client *client, mr_status status,
                                  const char *reason)
{
    if (client->failure.status == MR_OK)
        mr_error_set(&client->failure, status, reason);
}

static void give_up_locked(struct mr_stomp_client *client, mr_status status, const char *reason)
{
    client->phase = MR_STOMP_CLIENT_ENDED;
    if (client->login_token)
        mr_stomp_client_answer_locked(client, client->login_token, status, reason);
    else
        client->events->state(client->context, MR_LINK_LOST, status, reason);
}

/*
 * No other member will take a wrong password. Other brokers give no status, so at the start, when
 * someone is there to be told, any refusal of theirs is final.
 */
static bool is_final_locked(const struct mr_stomp_client *client, mr_status status)
{
    return client->last_socket || status == MR_EDENIED ||
           (client->login_token && status == MR_EFAILED) || !has_attempts_locked(client);
}

static void try_again_locked(struct mr_stomp_client *client, mr_status status, const char *reason)
{
    bool was_open = client->phase == MR_STOMP_CLIENT_OPEN;
    client->failures += !was_open;
    if (is_final_locked(client, status)) {
        give_up_locked(client, status, reason);
        return;
    }
    client->phase = MR_STOMP_CLIENT_DIALING;
    client->congested = false;
    mr_log(was_open || (client->login_token && client->failures == client->member_count)
               ? MR_LOG_WARNING
               : MR_LOG_DEBUG,
           "client: %s; trying again", reason);
    if (was_open) {
        client->events->state(client->context, MR_LINK_INTERRUPTED, status, reason);
        mr_stomp_client_pause_sends_locked(client, "no broker came back within requestTimeout");
        mr_stomp_client_interrupt_locked(client, reason);
    }
    client->member = (client->member + 1) % client->member_count;
    status = mr_stomp_client_dial_locked(client);
    if (status != MR_OK)
        give_up_locked(client, status, mr_last_error());
}

static void on_closed(void *context, mr_status status, const char *reason)
{
    struct mr_stomp_client *client = context;
    if (status != MR_OK)
        mr_stomp_client_note_failure(client, status, reason);
    mr_stomp_client_note_failure(client, MR_ECLOSED, "the broker closed the connection");

    pthread_mutex_lock(&client->lock);
    struct mr_stream *stream = client->stream;
    client->stream = NULL;
    if (client->phase != MR_STOMP_CLIENT_ENDED)
        try_again_locked(client, client->failure.status, client->failure.reason);
    pthread_mutex_unlock(&client->lock);

    mr_stream_release(stream);
    mr_stomp_parser_free(&client->parser);
    client->parser = (struct mr_stomp_parser){0};
    client->connected = false;
    client->failure.status = MR_OK;
}

static void on_drained(void *context)
{
    struct mr_stomp_client *client = context;
    pthread_mutex_lock(&client->lock);
    if (client->congested && client->phase == MR_STOMP_CLIENT_OPEN)
        mr_stomp_client_pause_sends_locked(client, NULL);
    client->congested = false;
    pthread_mutex_unlock(&client->lock);
}

static void on_beat(void *context)
{
    struct mr_stomp_client *client = context;
    pthread_mutex_lock(&client->lock);
    mr_stream_write(client->stream, MR_TEXT("\n"));
    pthread_mutex_unlock(&client->lock);
}

static void on_refuse(void *context, mr_status status, const char *reason)
{
    struct mr_stomp_client *client = context;
    mr_stomp_client_note_failure(client, status,
                                 status != MR_ETIMEDOUT ? reason
                                 : client->connected
                                     ? "the broker has sent no heartBeat"
                                     : "the broker did not answer within connectTimeout");
}

static const struct mr_protocol protocol = {
    .open = on_open,
    .read = mr_stomp_client_read,
    .drained = on_drained,
    .beat = on_beat,
    .refuse = on_refuse,
    .closed = on_closed,
};
