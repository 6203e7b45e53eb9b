#include "broker/sync_link.h"

#include "broker/state.h"

static bool on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                       size_t count)
{
    (void)consumer;
    struct mr_sync_link *self = context;
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < count; i++)
        if (mr_buffer_append(&self->deliveries, &deliveries[i], sizeof *deliveries))
            mr_delivery_retain(&deliveries[i]);
    if (self->deliveries.failed)
        mr_error_set(&self->error, MR_ENOMEM, "out of memory");
    self->answered |= self->deliveries.failed ||
                      mr_buffer_count(&self->deliveries, struct mr_delivery) >= self->wanted;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return true;
}

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    (void)token;
    struct mr_sync_link *self = context;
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

static void on_end(void *context, void *consumer)
{
    (void)consumer;
    on_confirm(context, 0);
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    (void)context, (void)pause; /* each send is awaited, so none has to be held back */
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    (void)state;
    on_fail(context, 0, status, reason);
}

static void release_deliveries(struct mr_sync_link *self)
{
    for (size_t i = 0; i < mr_buffer_count(&self->deliveries, struct mr_delivery); i++)
        mr_delivery_release(&mr_buffer_items(&self->deliveries, struct mr_delivery)[i]);
    self->deliveries.size = 0;
}

mr_status mr_sync_link_ask(struct mr_sync_link *self, struct mr_request request, size_t wanted)
{
    if (wanted > 0) { /* no delivery comes unasked, so this needs no lock */
        release_deliveries(self);
        self->wanted = wanted;
    }
    request.token = wanted == 0;
    mr_status status = mr_link_submit(self->link, &request);
    if (status != MR_OK)
        return status;
    mr_wakes_hand_off();
    int64_t deadline = mr_deadline_after(self->timeout);
    pthread_mutex_lock(&self->lock);
    while (!self->answered && mr_cond_wait_until(&self->changed, &self->lock, deadline))
        continue;
    if (self->error.status != MR_OK)
        status = mr_error_restore(&self->error);
    else if (!self->answered)
        status = mr_fail(MR_ETIMEDOUT, "the queue did not answer in time");
    self->answered = false;
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* Subscribing would make a queue of a misspelt name. A browser of a topic is refused later. */
static mr_status check_queue(struct mr_core *core, const struct mr_subscribe_options *options)
{
    struct mr_destination *queue = NULL;
    bool exists = mr_registry_find(core->shared.registry, mr_text_of(options->destination),
                                   &queue) == MR_OK &&
                  (options->browse || mr_destination_definition(queue)->kind == MR_KIND_QUEUE);
    if (queue)
        mr_destination_unpin(queue);
    return exists ? MR_OK
                  : mr_fail(MR_ENOTFOUND, "there is no queue named %.200s", options->destination);
}

mr_status mr_sync_link_open(struct mr_sync_link *self, struct mr_core *core,
                            const struct mr_link_origin *origin, const char *user,
                            const struct mr_subscribe_options *options)
{
    static const struct mr_link_events events = {on_deliver, on_end,   on_confirm,
                                                 on_fail,    on_pause, .state = on_state};
    pthread_mutex_init(&self->lock, NULL);
    mr_steady_cond_init(&self->changed);
    struct mr_hello hello = {.certified_user = user};
    struct mr_request subscribe = {MR_REQUEST_SUBSCRIBE, .subscription = MR_SYNC_SUBSCRIPTION,
                                   .options = options};
    mr_status status = options ? check_queue(core, options) : MR_OK;
    if (status == MR_OK)
        status = mr_core_open_link(core, origin, &events, self, &self->link);
    if (status == MR_OK)
        status =
            mr_sync_link_ask(self, (struct mr_request){MR_REQUEST_CONNECT, .hello = &hello}, 0);
    return status == MR_OK && options ? mr_sync_link_ask(self, subscribe, (size_t)options->prefetch)
                                      : status;
}

void mr_sync_link_close(struct mr_sync_link *self)
{
    if (self->link)
        mr_link_close(self->link);
    release_deliveries(self);
    mr_buffer_free(&self->deliveries);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
}
