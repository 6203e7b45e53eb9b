#include "admin/upload.h"

#include <event2/buffer.h>
#include <event2/event.h>

#include "admin/report.h"
#include "broker/sockets.h"

enum {
    LARGE_REQUEST = 2 << 20,
    RETRY_US = 50000
};

/* A standby has no account to ask, and refuses the request once it has come. */
static bool has_room(const struct mr_upload *upload)
{
    struct mr_core *core;
    if (mr_subject_core(upload->uploads->subject, &core) != MR_OK)
        return true;
    bool fits = mr_core_frame_fits(core, upload->body_limit, upload->received);
    mr_core_release(core);
    return fits;
}

static void give_turn(struct mr_uploads *uploads)
{
    static const struct timeval pause = {0, RETRY_US};
    struct mr_upload *first = mr_list_first(&uploads->waiting, struct mr_upload, node);
    if (uploads->current || !first)
        return;
    if (!has_room(first) && event_add(uploads->retry, &pause) == 0)
        return;
    mr_list_remove(&first->node);
    uploads->current = first;
    bufferevent_enable(first->stream, EV_READ);
}

static void on_retry(evutil_socket_t none, short what, void *uploads)
{
    (void)none, (void)what;
    give_turn(uploads);
}

static void end_turn(struct mr_upload *upload)
{
    struct mr_uploads *uploads = upload->uploads;
    if (uploads->current != upload)
        return;
    uploads->current = NULL;
    event_active(uploads->retry, 0, 0);
}

/* Input that comes ahead of a reply gets no turn: libevent reads on once the reply has gone. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *argument)
{
    (void)input;
    struct mr_upload *upload = argument;
    struct mr_uploads *uploads = upload->uploads;
    upload->received += change->n_added;
    if (change->n_added == 0 || upload->received <= LARGE_REQUEST)
        return;
    bool may_grow = !upload->is_whole && upload->body_limit > 0;
    if (may_grow && uploads->current == upload)
        return;
    bufferevent_disable(upload->stream, EV_READ);
    if (may_grow && mr_list_is_empty(&upload->node)) {
        mr_list_append(&uploads->waiting, &upload->node);
        event_active(uploads->retry, 0, 0);
    }
}

bool mr_uploads_init(struct mr_uploads *uploads, struct event_base *base,
                     const struct mr_admin_subject *subject)
{
    *uploads = (struct mr_uploads){subject, .retry = evtimer_new(base, on_retry, uploads)};
    mr_list_init(&uploads->waiting);
    return uploads->retry != NULL;
}

void mr_uploads_free(struct mr_uploads *uploads)
{
    if (uploads->retry)
        event_free(uploads->retry);
    uploads->retry = NULL;
}

bool mr_upload_open(struct mr_upload *upload, struct mr_uploads *uploads,
                    struct bufferevent *stream)
{
    *upload = (struct mr_upload){uploads, .stream = stream};
    mr_list_init(&upload->node);
    return evbuffer_add_cb(bufferevent_get_input(stream), on_input, upload) != NULL;
}

void mr_upload_close(struct mr_upload *upload)
{
    evbuffer_remove_cb(bufferevent_get_input(upload->stream), on_input, upload);
    mr_list_remove(&upload->node);
    end_turn(upload);
}

void mr_upload_set_whole(struct mr_upload *upload, bool is_whole)
{
    upload->is_whole = is_whole;
    upload->received = evbuffer_get_length(bufferevent_get_input(upload->stream));
    mr_list_remove(&upload->node);
    if (!is_whole)
        end_turn(upload);
}
