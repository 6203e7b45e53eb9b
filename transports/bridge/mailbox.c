/* Link events come under brokers' locks, so they are only copied, for the bridge's thread. */
#include <stdlib.h>

#include "base/thread.h"
#include "bridge/bridge.h"

static void release(const struct mr_bridge_event *event)
{
    if (event->kind == MR_BRIDGE_DELIVERY)
        mr_delivery_release(&event->delivery);
    free(event->texts);
}

static void append_locked(struct mr_bridge *bridge, const struct mr_bridge_event *event)
{
    if (bridge->mailbox.size == 0)
        pthread_cond_broadcast(&bridge->signalled);
    if (mr_buffer_append(&bridge->mailbox, event, sizeof *event))
        return;
    bridge->lacks_memory = true;
    release(event);
}

static char *copy_text(char *to, struct mr_text *text)
{
    if (text->data)
        text->data = memcpy(to, text->data, text->size);
    to[text->size] = '\0';
    return to + text->size + 1;
}

static void post(struct mr_bridge_end *end, struct mr_bridge_event event)
{
    struct mr_bridge *bridge = end->bridge;
    bool has_texts = event.name.data || event.text.data;
    event.end = end;
    event.texts = has_texts ? malloc(event.name.size + event.text.size + 2) : NULL;
    if (event.texts)
        copy_text(copy_text(event.texts, &event.name), &event.text);

    pthread_mutex_lock(&bridge->lock);
    if (has_texts && !event.texts) {
        bridge->lacks_memory = true;
        pthread_cond_broadcast(&bridge->signalled);
    } else {
        append_locked(bridge, &event);
    }
    pthread_mutex_unlock(&bridge->lock);
}

static bool on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                       size_t count)
{
    struct mr_bridge_end *end = context;
    pthread_mutex_lock(&end->bridge->lock);
    for (size_t i = 0; i < count; i++) {
        mr_delivery_retain(&deliveries[i]);
        append_locked(end->bridge,
                      &(struct mr_bridge_event){MR_BRIDGE_DELIVERY, .end = end, .route = consumer,
                                                .delivery = deliveries[i]});
    }
    pthread_mutex_unlock(&end->bridge->lock);
    return true;
}

static void on_end(void *context, void *consumer)
{
    post(context, (struct mr_bridge_event){MR_BRIDGE_FLUSHED, .route = consumer});
}

static void on_confirm(void *context, uint64_t token)
{
    post(context, (struct mr_bridge_event){MR_BRIDGE_ANSWER, .token = token});
}

/* A failure without a token is that of a send in a transaction, whose commit then fails too. */
static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    if (token)
        post(context, (struct mr_bridge_event){MR_BRIDGE_ANSWER, status, .token = token,
                                               .text = mr_text_of(reason)});
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    post(context, (struct mr_bridge_event){MR_BRIDGE_PAUSE, pause->paused ? MR_EFULL : MR_OK,
                                           .name = mr_text_of(pause->destination),
                                           .text = mr_text_of(pause->reason)});
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    if (state != MR_LINK_RESTORED)
        post(context, (struct mr_bridge_event){MR_BRIDGE_LOST, status ? status : MR_ECLOSED,
                                               .text = mr_text_of(reason)});
}

static void on_record(void *context, const struct mr_record *record)
{
    post(context,
         (struct mr_bridge_event){MR_BRIDGE_RECORD, .name = record->key, .text = record->value});
}

const struct mr_link_events mr_bridge_events = {
    .deliver = on_deliver,
    .end = on_end,
    .confirm = on_confirm,
    .fail = on_fail,
    .pause = on_pause,
    .state = on_state,
    .record = on_record,
};

bool mr_bridge_await_events(struct mr_bridge *bridge, int64_t deadline, struct mr_buffer *events)
{
    pthread_mutex_lock(&bridge->lock);
    while (bridge->mailbox.size == 0 && !bridge->lacks_memory &&
           (!bridge->is_stopping || bridge->is_winding_down) &&
           mr_cond_wait_until(&bridge->signalled, &bridge->lock, deadline))
        continue;
    struct mr_buffer empty = {events->data, .capacity = events->capacity};
    *events = bridge->mailbox;
    bridge->mailbox = empty;
    bool lacks_memory = bridge->lacks_memory, is_stopping = bridge->is_stopping;
    bridge->lacks_memory = false;
    pthread_mutex_unlock(&bridge->lock);
    mr_bridge_check(bridge, lacks_memory ? mr_out_of_memory() : MR_OK);
    return !is_stopping;
}

void mr_bridge_release_events(struct mr_buffer *events)
{
    for (size_t i = 0; i < mr_buffer_count(events, struct mr_bridge_event); i++)
        release(&mr_buffer_items(events, struct mr_bridge_event)[i]);
    events->size = 0;
}
