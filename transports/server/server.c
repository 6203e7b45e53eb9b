/*
 * A connection's life. The link's events only note what has happened and wake the stream, so the
 * loop alone changes the phase. A stream can outlive its link: a client may try another client id
 * after a refusal, or log out and in again, as connection pools do.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "broker/sockets.h"
#include "server/internal.h"

void *mr_server_create(size_t size, const struct mr_server_ops *ops, struct mr_stream *stream,
                       struct mr_core *core)
{
    struct mr_server *server = calloc(1, size);
    if (!server)
        return NULL;
    *server = (struct mr_server){.ops = ops,
                                 .stream = stream,
                                 .core = mr_core_retain(core),
                                 .options = mr_core_options(core),
                                 .link_status = MR_SERVER_UNANSWERED,
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    mr_list_init(&server->pending);
    mr_list_init(&server->spare);
    mr_list_init(&server->holders);
    return server;
}

static bool close_link(struct mr_server *server, mr_status status)
{
    if (server->link)
        mr_link_close(server->link);
    server->link = NULL;
    server->goodbye = NULL;
    mr_server_free_pending(server);
    mr_idmap_free(&server->auto_settled);
    atomic_store(&server->sends_paused, false);
    return server->ops->logged_out && server->ops->logged_out(server, status);
}

/* A refusal on the spot changes the phase as an answer does: after the protocol has replied. */
static mr_status await_link(struct mr_server *server, enum mr_server_phase phase, mr_status status)
{
    server->phase = phase;
    if (status != MR_OK) {
        atomic_store(&server->link_status, (int)status);
        mr_stream_wake(server->stream);
    }
    return status;
}

mr_status mr_server_log_in(struct mr_server *server, struct mr_hello hello, struct mr_note note)
{
    struct mr_link_origin origin = {.protocol = server->ops->protocol,
                                    .address = mr_stream_address(server->stream)};
    struct mr_request request = {MR_REQUEST_CONNECT, .hello = &hello};
    hello.certified_user = mr_stream_certified_name(server->stream);
    mr_status status = mr_core_check_connection(server->core);
    if (status == MR_OK)
        status =
            mr_core_open_link(server->core, &origin, server->ops->events, server, &server->link);
    if (status == MR_OK)
        status = mr_server_submit(server, &request, note);
    return await_link(server, MR_SERVER_LOGGING_IN, status);
}

mr_status mr_server_log_out(struct mr_server *server, struct mr_note note)
{
    struct mr_request request = {.kind = MR_REQUEST_DISCONNECT};
    return await_link(server, MR_SERVER_LOGGING_OUT, mr_server_submit(server, &request, note));
}

void mr_server_on_wake(void *context)
{
    struct mr_server *server = context;
    int status = atomic_exchange(&server->link_status, MR_SERVER_UNANSWERED);
    if (status == MR_OK && server->phase == MR_SERVER_LOGGING_IN) {
        server->phase = MR_SERVER_LOGGED_IN;
        mr_stream_logged_in(server->stream);
        if (server->ops->logged_in)
            server->ops->logged_in(server);
    } else if (status != MR_SERVER_UNANSWERED) {
        bool stays = close_link(server, (mr_status)status) && server->phase != MR_SERVER_CLOSING;
        server->phase = stays ? MR_SERVER_LOGGED_OUT : MR_SERVER_CLOSING;
        if (!stays)
            mr_stream_close(server->stream);
    }
    if (server->phase != MR_SERVER_LOGGING_IN && server->phase != MR_SERVER_LOGGING_OUT) {
        server->paused = false;
        mr_stream_resume(server->stream);
    }
}

/* One read can hold thousands of frames, and some are dear, such as those that make a topic. */
bool mr_server_keeps_turn(struct mr_server *server)
{
    int64_t now = mr_steady_ms();
    if (!server->turn_ends)
        server->turn_ends = now + MR_SERVER_TURN_MS;
    if (now >= server->turn_ends)
        mr_stream_yield(server->stream);
    return now < server->turn_ends;
}

struct mr_intake mr_server_end_read(struct mr_server *server, struct mr_intake intake, size_t size)
{
    server->frames = 0;
    server->turn_ends = 0;
    mr_server_flush(server);
    if (server->phase == MR_SERVER_CLOSING)
        return (struct mr_intake){.consumed = size};
    if (!mr_server_is_reading(server))
        mr_stream_pause(server->stream);
    return intake;
}

/* One full destination does not stop the reading: acknowledgements may lie behind its sends. */
void mr_server_on_pause(void *context, const struct mr_pause *pause)
{
    struct mr_server *server = context;
    if (pause->destination)
        return;
    atomic_store(&server->sends_paused, pause->paused);
    if (!pause->paused)
        mr_stream_wake(server->stream);
}

int64_t mr_server_since_large_write(void *context)
{
    const struct mr_server *server = context;
    return mr_stream_since_large_write(server->stream);
}

void mr_server_on_drained(void *context)
{
    struct mr_server *server = context;
    if (server->phase == MR_SERVER_LOGGED_IN)
        mr_link_submit(server->link, &(struct mr_request){.kind = MR_REQUEST_RESUME});
}

bool mr_server_is_relaying(void *context)
{
    struct mr_server *server = context;
    return server->phase == MR_SERVER_LOGGED_IN && mr_core_is_relaying(server->link);
}

void mr_server_hang_up(struct mr_server *server, struct mr_note note)
{
    struct mr_request request = {.kind = MR_REQUEST_DISCONNECT};
    mr_server_flush(server);
    if (server->phase == MR_SERVER_LOGGED_IN)
        server->goodbye = mr_server_keep_pending(server, &request, note);
    server->phase = MR_SERVER_CLOSING;
    if (server->goodbye)
        mr_server_disconnect_when_sent(server);
    else
        mr_stream_close(server->stream);
}

void mr_server_log_closing(const struct mr_server *server, const char *reason)
{
    static struct mr_log_gate gate;
    mr_log(mr_log_gate_pass(&gate) ? MR_LOG_WARNING : MR_LOG_DEBUG,
           "closing the %s connection from %s: %s", server->ops->title,
           mr_stream_address(server->stream), reason);
}

void mr_server_give_up(struct mr_server *server, mr_status status, struct mr_note note)
{
    struct mr_error error;
    mr_error_save(&error, status);
    mr_server_flush(server);
    server->ops->last_error(server, status, error.reason, note);
    mr_server_log_closing(server, error.reason);
    mr_server_hang_up(server, (struct mr_note){0});
}

void mr_server_on_end(void *context)
{
    struct mr_server *server = context;
    if (server->phase != MR_SERVER_CLOSING)
        mr_server_hang_up(server, (struct mr_note){0});
}

void mr_server_on_refuse(void *context, mr_status status, const char *reason)
{
    struct mr_server *server = context;
    server->ops->last_error(server, status, reason, (struct mr_note){0});
}

void mr_server_on_state(void *context, enum mr_link_state state, mr_status status,
                        const char *reason)
{
    struct mr_server *server = context;
    if (state != MR_LINK_LOST)
        return;
    mr_server_on_refuse(server, status, reason);
    mr_stream_close(server->stream);
}

void mr_server_on_closed(void *context, mr_status status, const char *reason)
{
    struct mr_server *server = context;
    if (status != MR_OK)
        mr_log(MR_LOG_DEBUG, "lost the %s client at %s: %s", server->ops->title,
               mr_stream_address(server->stream), reason);
    close_link(server, MR_OK);
    pthread_mutex_destroy(&server->lock);
    mr_core_release(server->core);
    server->ops->free(server);
    free(server);
}
