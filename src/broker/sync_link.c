#include "broker/sync_link.h"

#include "broker/state.h"

struct waiter {
    struct mr_link *link;
    pthread_mutex_t lock;   /* innermost; guards the rest */
    pthread_cond_t changed; /* with lock: `answered` was set */
    bool answered;
    struct mr_error error; /* the first failure, which fails every later request too */
};

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    (void)token;
    struct waiter *self = context;
    pthread_mutex_lock(&self->lock);
    if (self->error.status == MR_OK)
        mr_error_set(&self->error, status, reason);
    self->answered = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

static void on_confirm(void *context, uint64_t token)
{
    on_fail(context, token, MR_OK, NULL);
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    (void)context, (void)pause; /* each request is awaited, so none has to be held back */
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    (void)state;
    on_fail(context, 0, status, reason);
}

static mr_status ask(struct waiter *self, struct mr_request request)
{
    request.token = 1;
    mr_status status = mr_link_submit(self->link, &request);
    if (status != MR_OK)
        return status;
    mr_wakes_hand_off();
    pthread_mutex_lock(&self->lock);
    while (!self->answered)
        pthread_cond_wait(&self->changed, &self->lock);
    if (self->error.status != MR_OK)
        status = mr_error_restore(&self->error);
    self->answered = false;
    pthread_mutex_unlock(&self->lock);
    return status;
}

mr_status mr_sync_link_request(struct mr_core *core, const struct mr_link_origin *origin,
                               struct mr_request request)
{
    static const struct mr_link_events events = {
        .confirm = on_confirm, .fail = on_fail, .pause = on_pause, .state = on_state};
    struct waiter self = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    struct mr_hello hello = {0};
    mr_status status = mr_core_open_link(core, origin, &events, &self, &self.link);
    if (status != MR_OK)
        return status;
    status = ask(&self, (struct mr_request){MR_REQUEST_CONNECT, .hello = &hello});
    if (status == MR_OK)
        status = ask(&self, request);

    struct mr_error error;
    mr_error_save(&error, status);
    mr_link_close(self.link);
    pthread_cond_destroy(&self.changed);
    pthread_mutex_destroy(&self.lock);
    return status == MR_OK ? MR_OK : mr_error_restore(&error);
}
