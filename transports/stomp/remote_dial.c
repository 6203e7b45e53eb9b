/* The life of each socket: dialling a member, logging in, and what follows its loss. */
#include <stdio.h>

#include "base/log.h"
#include "exec/delay.h"
#include "stomp/extension.h"
#include "stomp/outbox.h"
#include "stomp/remote.h"

/* A round tries each member once, and the back-off lies between rounds. */
static int64_t delay_locked(const struct mr_remote *remote)
{
    const struct mr_failover_options *failover = &remote->failover;
    uint64_t pauses = remote->failures / remote->member_count + !remote->login_token;
    if (pauses == 0 || remote->failures % remote->member_count != 0)
        return 0;
    return mr_delay_exponential(failover->initial_reconnect_delay, failover->back_off_multiplier,
                                failover->max_reconnect_delay, (unsigned)pauses);
}

static bool has_attempts_locked(const struct mr_remote *remote)
{
    int64_t rounds = remote->failover.max_reconnect_attempts;
    if (remote->login_token && remote->failover.startup_max_reconnect_attempts != MR_UNLIMITED)
        rounds = remote->failover.startup_max_reconnect_attempts;
    if (remote->login_token && rounds == 0)
        rounds = 1;
    return rounds == MR_UNLIMITED || remote->failures / remote->member_count < (uint64_t)rounds;
}

mr_status mr_remote_dial_locked(struct mr_remote *remote)
{
    const struct mr_member *member = &remote->members[remote->member];
    struct mr_dial_options options = {
        .host = member->uri->host,
        .port = member->port,
        .protocol = &mr_remote_protocol,
        .context = remote,
        .tls = member->tls,
        .delay = delay_locked(remote),
        .timeout = member->options.connect_timeout,
    };
    return mr_net_dial(remote->net, &options, &remote->stream);
}

static mr_status on_open(struct mr_stream *stream, void **context)
{
    struct mr_remote *remote = *context;
    pthread_mutex_lock(&remote->lock);
    const struct mr_connection_options *options = &remote->members[remote->member].options;
    mr_remote_write_login_locked(remote);
    pthread_mutex_unlock(&remote->lock);

    /* The frame's size bounds its headers, which the broker has checked against its own limits. */
    size_t frame_size = (size_t)options->max_frame_size;
    remote->parser.limits =
        (struct mr_stomp_limits){frame_size, frame_size, frame_size, "maxFrameSize"};
    mr_stream_keep_alive(stream, 0, options->connect_timeout);
    return MR_OK;
}

static int64_t agreed_beat(int64_t ours, int64_t theirs)
{
    return ours == 0 || theirs == 0 ? 0 : ours > theirs ? ours : theirs;
}

static mr_status resume_locked(struct mr_remote *remote)
{
    if (remote->phase == MR_REMOTE_ENDED)
        return MR_OK;
    remote->phase = MR_REMOTE_OPEN;
    remote->failures = 0;
    if (remote->login_token) {
        mr_remote_answer_locked(remote, remote->login_token, MR_OK, NULL);
        remote->login_token = 0;
        return MR_OK;
    }
    mr_remote_obstruct_locked(remote, NULL);
    return mr_remote_restore_locked(remote);
}

mr_status mr_remote_welcome(struct mr_remote *remote, const struct mr_stomp_frame *frame)
{
    if (!mr_text_equal(mr_stomp_find(frame, "version"), MR_TEXT("1.2")))
        return mr_fail(MR_EUNSUPPORTED, "the broker does not speak STOMP 1.2");
    int64_t sends, wants;
    mr_status status = mr_stomp_heart_beat(frame, &sends, &wants);
    if (status != MR_OK)
        return status;
    remote->welcomed = true;
    remote->parser.version = MR_STOMP_1_2;

    pthread_mutex_lock(&remote->lock);
    remote->dialect = (struct mr_stomp_dialect){
        MR_STOMP_1_2,
        mr_text_equal(mr_stomp_find(frame, MR_STOMP_EXTENSION), MR_STOMP_EXTENSION_VERSION)};
    int64_t beat = remote->members[remote->member].options.heart_beat;
    mr_stomp_keep_alive(remote->stream, agreed_beat(beat, wants), agreed_beat(beat, sends));
    status = resume_locked(remote);
    pthread_mutex_unlock(&remote->lock);
    return status;
}

void mr_remote_part(struct mr_remote *remote, mr_status status, const char *reason)
{
    if (remote->parting_status != MR_OK)
        return;
    remote->parting_status = status;
    (void)snprintf(remote->parting, sizeof remote->parting, "%s", reason);
}

static void give_up_locked(struct mr_remote *remote, mr_status status, const char *reason)
{
    remote->phase = MR_REMOTE_ENDED;
    if (remote->login_token)
        mr_remote_answer_locked(remote, remote->login_token, status, reason);
    else
        remote->events->state(remote->context, MR_LINK_LOST, status, reason);
}

/*
 * No other member will take a wrong password. Other brokers give no status, so at the start, when
 * someone is there to be told, any refusal of theirs is final.
 */
static bool is_final_locked(const struct mr_remote *remote, mr_status status)
{
    return remote->last_socket || status == MR_EDENIED ||
           (remote->login_token && status == MR_EFAILED) || !has_attempts_locked(remote);
}

static void try_again_locked(struct mr_remote *remote, mr_status status, const char *reason)
{
    bool was_open = remote->phase == MR_REMOTE_OPEN;
    remote->failures += !was_open;
    if (is_final_locked(remote, status)) {
        give_up_locked(remote, status, reason);
        return;
    }
    remote->phase = MR_REMOTE_DIALING;
    remote->congested = false;
    mr_log(was_open || (remote->login_token && remote->failures == remote->member_count)
               ? MR_LOG_WARNING
               : MR_LOG_DEBUG,
           "client: %s; trying again", reason);
    if (was_open) {
        remote->events->state(remote->context, MR_LINK_INTERRUPTED, status, reason);
        mr_remote_obstruct_locked(remote, "no broker came back within requestTimeout");
        mr_remote_interrupt_locked(remote, reason);
    }
    remote->member = (remote->member + 1) % remote->member_count;
    status = mr_remote_dial_locked(remote);
    if (status != MR_OK)
        give_up_locked(remote, status, mr_last_error());
}

static void on_closed(void *context, mr_status status, const char *reason)
{
    struct mr_remote *remote = context;
    if (status != MR_OK)
        mr_remote_part(remote, status, reason);
    mr_remote_part(remote, MR_ECLOSED, "the broker closed the connection");

    pthread_mutex_lock(&remote->lock);
    struct mr_stream *stream = remote->stream;
    remote->stream = NULL;
    if (remote->phase != MR_REMOTE_ENDED)
        try_again_locked(remote, remote->parting_status, remote->parting);
    pthread_mutex_unlock(&remote->lock);

    mr_stream_release(stream);
    mr_stomp_parser_free(&remote->parser);
    remote->parser = (struct mr_stomp_parser){0};
    remote->welcomed = false;
    remote->parting_status = MR_OK;
}

static void on_room(void *context)
{
    struct mr_remote *remote = context;
    pthread_mutex_lock(&remote->lock);
    if (remote->congested && remote->phase == MR_REMOTE_OPEN)
        mr_remote_obstruct_locked(remote, NULL);
    remote->congested = false;
    pthread_mutex_unlock(&remote->lock);
}

static void on_beat(void *context)
{
    struct mr_remote *remote = context;
    pthread_mutex_lock(&remote->lock);
    mr_stream_write(remote->stream, MR_TEXT("\n"));
    pthread_mutex_unlock(&remote->lock);
}

static void on_refuse(void *context, mr_status status, const char *reason)
{
    struct mr_remote *remote = context;
    mr_remote_part(remote, status,
                   status != MR_ETIMEDOUT ? reason
                   : remote->welcomed     ? "the broker has sent no heartBeat"
                                          : "the broker did not answer within connectTimeout");
}

const struct mr_protocol mr_remote_protocol = {
    .open = on_open,
    .read = mr_remote_read,
    .room = on_room,
    .beat = on_beat,
    .refuse = on_refuse,
    .closed = on_closed,
};
