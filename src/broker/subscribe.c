/* Starting and ending a subscription: what its options mean, and what it is tied to. */
#include <stdlib.h>

#include "broker/browser.h"
#include "broker/durable.h"
#include "broker/interest.h"
#include "broker/registry.h"
#include "broker/settle.h"
#include "broker/subscription.h"
#include "broker/temporary.h"
#include "broker/work.h"
#include "message/selector.h"

/* ActiveMQ's defaults. */
enum {
    QUEUE_PREFETCH = 1000,
    TOPIC_PREFETCH = 32767,
    DURABLE_PREFETCH = 100,
    BROWSER_PREFETCH = 500
};

struct sources {
    bool queues, topics, temporary;
    bool many; /* by a list or a wildcard */
};

static mr_status add_source(struct mr_peer *peer, struct mr_text text, struct mr_buffer *names,
                            struct sources *sources)
{
    struct mr_name name;
    mr_status status = mr_peer_parse_name(peer, text, MR_RIGHT_READ, &name);
    if (status != MR_OK)
        return status;
    *(name.topic ? &sources->topics : &sources->queues) = true;
    sources->many |= names->size > 0 || name.wildcard;
    if (names->size)
        mr_buffer_append(names, ",", 1);
    if (name.scope == MR_SCOPE_PUBLIC)
        return mr_buffer_append(names, text.data, text.size) ? MR_OK : mr_out_of_memory();

    sources->temporary = true;
    struct mr_destination *temporary;
    pthread_mutex_lock(&peer->core->lock);
    status = mr_temporary_own_locked(peer, &name, &temporary);
    if (status == MR_OK)
        mr_buffer_append(names, temporary->name->text, temporary->name->size);
    pthread_mutex_unlock(&peer->core->lock);
    return status;
}

static mr_status read_sources(struct mr_subscription *subscription, const char *destination,
                              struct sources *sources)
{
    struct mr_text rest = mr_text_of(destination ? destination : ""), part;
    struct mr_buffer names = {0};
    mr_status status = MR_OK;
    for (size_t count = 1; status == MR_OK && mr_text_split(&rest, ',', &part); count++)
        status = count > MR_MAX_COMPOSITE ? mr_composite_too_long()
                                          : add_source(subscription->peer, part, &names, sources);
    if (status == MR_OK && (!mr_buffer_append(&names, "", 1) || names.failed))
        status = mr_out_of_memory();
    subscription->names = names.data;
    return status;
}

static mr_status check_options(const struct mr_subscribe_options *options,
                               const struct sources *sources)
{
    if (!sources->queues && !sources->topics)
        return mr_fail(MR_EINVAL, "a subscription needs a destination");
    if (options->prefetch < MR_DEFAULT_PREFETCH || options->lock_duration < 0)
        return mr_fail(MR_EINVAL, "a subscription's prefetch and lockDuration cannot be negative");
    if (options->browse && sources->topics)
        return mr_fail(MR_EINVAL, "only a queue can be browsed, and %s is a topic",
                       options->destination);
    if (options->durable_name && (sources->queues || sources->temporary))
        return mr_fail(MR_EINVAL,
                       "a durable subscription needs a topic that is not temporary, unlike %s",
                       options->destination);
    return MR_OK;
}

static size_t prefetch_of(const struct mr_subscribe_options *options, const struct sources *sources)
{
    if (options->prefetch != MR_DEFAULT_PREFETCH)
        return (size_t)options->prefetch;
    if (options->browse)
        return BROWSER_PREFETCH;
    if (options->durable_name)
        return DURABLE_PREFETCH;
    return sources->queues ? QUEUE_PREFETCH : TOPIC_PREFETCH;
}

static bool copy_string(char **to, const char *from)
{
    *to = from ? strdup(from) : NULL;
    return *to || !from;
}

static mr_status make_filter(const struct mr_subscription *subscription, bool no_local,
                             struct mr_filter *filter)
{
    const struct mr_peer *peer = subscription->peer;
    filter->not_from_peer = no_local ? peer->number : 0;
    if (!subscription->selector)
        return MR_OK;
    return mr_selector_compile(mr_text_of(subscription->selector),
                               (unsigned)peer->core->options.max_selector_depth, &filter->selector);
}

static mr_status take_options(struct mr_subscription *subscription,
                              const struct mr_subscribe_options *options, struct sources *sources)
{
    mr_status status = read_sources(subscription, options->destination, sources);
    if (status == MR_OK)
        status = check_options(options, sources);
    if (status != MR_OK)
        return status;
    subscription->consumer = options->consumer;
    subscription->prefetch = prefetch_of(options, sources);
    subscription->lock_duration = options->lock_duration;
    subscription->priority = options->priority;
    subscription->dispatch_inline = options->dispatch_inline;
    subscription->listener_inline = options->listener_inline;
    subscription->auto_settle = options->auto_settle;
    subscription->presettled =
        options->auto_settle && (options->browse || !(sources->queues || options->durable_name));
    subscription->exclusive = options->exclusive;
    if (!copy_string(&subscription->selector, options->selector) ||
        !copy_string(&subscription->label, options->label) ||
        !copy_string(&subscription->durable_name, options->durable_name))
        return mr_out_of_memory();
    return make_filter(subscription, options->no_local, &subscription->filter);
}

static mr_status make_collector_locked(struct mr_subscription *subscription, bool no_local,
                                       bool temporary, struct mr_destination **out)
{
    struct mr_peer *peer = subscription->peer;
    struct mr_destination *collector;
    mr_status status = mr_destination_create(peer->core, MR_KIND_SUBSCRIBER,
                                             mr_text_of(subscription->names), &collector);
    if (status != MR_OK)
        return status;
    mr_lane_retain(&peer->lane);
    collector->owner = peer;
    collector->temporary = temporary;
    collector->shelf.id = peer->core->has_store ? mr_core_next_number(peer->core) : 0;
    collector->shelf.transient = true;
    status = make_filter(subscription, no_local, &collector->filter);
    if (status != MR_OK) {
        mr_lane_release(&collector->lane);
        return status;
    }
    mr_list_append(&peer->core->destinations, &collector->node);
    *out = collector;
    return MR_OK;
}

static mr_status tie_locked(struct mr_subscription *subscription,
                            const struct mr_subscribe_options *options,
                            const struct sources *sources)
{
    struct mr_core *core = subscription->peer->core;
    struct mr_text names = mr_text_of(subscription->names);
    subscription->number = core->subscription_count++ % UINT32_MAX + 1;
    if (options->browse)
        return mr_browser_create_locked(subscription, &subscription->browser);
    if (subscription->auto_settle) {
        subscription->lock_duration = 0;
    } else if (subscription->lock_duration == 0) {
        struct mr_destination_options settings;
        mr_destination_options_for(core, names, &settings);
        subscription->lock_duration = settings.flow.lock_duration;
    }
    subscription->takes_calls = options->takes_calls && subscription->peer->events->call &&
                                !sources->topics && !sources->many && !subscription->lock_duration;
    if (subscription->takes_calls && !mr_ledger_reserve(&subscription->ledger, 1))
        return mr_out_of_memory();

    mr_status status = MR_OK;
    if (options->durable_name)
        status =
            mr_durable_attach_locked(subscription, options->no_local, &subscription->collector);
    else if (sources->topics)
        status = make_collector_locked(subscription, options->no_local, sources->temporary,
                                       &subscription->collector);
    if (subscription->collector)
        mr_binding_open(&subscription->collector_binding, subscription->collector, subscription);
    if (status != MR_OK || options->durable_name)
        return status;
    return mr_interest_open_locked(core, names, subscription, subscription->collector,
                                   &subscription->interest);
}

static void untie_locked(struct mr_subscription *subscription)
{
    mr_interest_close_locked(subscription->interest);
    subscription->interest = NULL;

    struct mr_destination *collector = subscription->collector;
    subscription->collector = NULL;
    if (!collector)
        return;
    mr_binding_close(&subscription->collector_binding);
    if (collector->kind == MR_KIND_DURABLE)
        collector->attached = false;
    else
        mr_registry_remove_locked(collector);
}

/* Deliveries start only now, so that none overtakes the confirmation. */
static void open_subscription(struct mr_work *work, mr_status status)
{
    struct mr_subscription *subscription = work->subject;
    pthread_mutex_lock(&subscription->lock);
    bool closed = subscription->closed;
    subscription->open = status == MR_OK && !closed;
    mr_subscription_feed_locked(subscription);
    if (subscription->open && subscription->pulling)
        mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&subscription->lock);

    if (status != MR_OK && !closed)
        mr_unsubscribe_locked(&(struct mr_work){.core = work->core, .peer = work->peer},
                              subscription, 0);
    mr_lane_release(&subscription->lane);
}

static mr_status check_room(struct mr_peer *peer, uint64_t id)
{
    struct mr_core *core = peer->core;
    if (id == 0 || mr_idmap_get(&peer->subscriptions, id))
        return mr_fail(MR_EINVAL, "that subscription id is in use on this connection");
    if ((int64_t)peer->subscriptions.count >= core->options.max_subscriptions)
        return mr_core_refuse(core, mr_fail(MR_ELIMIT,
                                            "this connection has reached maxSubscriptions (%lld)",
                                            (long long)core->options.max_subscriptions));
    return MR_OK;
}

mr_status mr_subscribe_locked(struct mr_work *work, uint64_t id,
                              const struct mr_subscribe_options *options)
{
    struct mr_peer *peer = work->peer;
    mr_status status = check_room(peer, id);
    if (status != MR_OK)
        return status;
    struct mr_subscription *subscription = mr_subscription_create(peer);
    if (!subscription || !mr_idmap_put(&peer->subscriptions, id, subscription)) {
        if (subscription)
            mr_lane_release(&subscription->lane);
        return mr_out_of_memory();
    }
    subscription->id = id;

    struct sources sources = {0};
    status = take_options(subscription, options, &sources);
    if (status == MR_OK) {
        pthread_mutex_lock(&peer->core->lock);
        status = tie_locked(subscription, options, &sources);
        pthread_mutex_unlock(&peer->core->lock);
    }
    if (status != MR_OK) {
        mr_unsubscribe_locked(work, subscription, 0);
        return status;
    }

    /* What goes on collecting after the consumer has left is confirmed once it is stored. */
    work->barrier = options->durable_name ||
                    (subscription->interest && subscription->interest->names_virtual_queue);
    work->barrier_shelf = options->durable_name ? subscription->collector->shelf.id : 0;
    work->then = open_subscription;
    work->subject = subscription;
    mr_lane_retain(&subscription->lane);
    return MR_OK;
}

void mr_unsubscribe_locked(struct mr_work *work, struct mr_subscription *subscription,
                           uint64_t last_seen)
{
    struct mr_core *core = work->core;
    mr_idmap_remove(&work->peer->subscriptions, subscription->id);

    mr_call_lock_ledger(subscription);
    subscription->open = false;
    subscription->closed = true;
    struct mr_ledger ledger = subscription->ledger;
    subscription->ledger = (struct mr_ledger){0};
    mr_timer_cancel(core->timers, &subscription->timer);
    pthread_mutex_unlock(&subscription->lock);

    /* They return before its groups or its exclusive place pass on, so that order holds. */
    for (struct mr_loan *loan = mr_ledger_from(&ledger, 0); loan;
         loan = mr_ledger_next(&ledger, loan)) {
        loan->entry.row.deliveries -= loan->tag > last_seen;
        bool was_shed = !loan->entry.row.payload; /* and so had been taken, from a topic */
        mr_settle_loans(work, loan, 1, was_shed ? MR_CONSUMED : MR_RELEASED);
    }
    mr_ledger_free(&ledger);

    pthread_mutex_lock(&core->lock);
    untie_locked(subscription);
    pthread_mutex_unlock(&core->lock);
    mr_lane_release(&subscription->lane);
}
