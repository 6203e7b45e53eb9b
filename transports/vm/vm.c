/*
 * Hop 1: a link that wraps the broker's own, with a mailbox for each direction and one thread that
 * drains both. The prefetch bounds the way down, to the client, and a pause of the whole link
 * bounds the way up, to the broker.
 *
 * With hop 3 removed this thread runs listeners, which may send, subscribe and commit. So a request
 * made on it goes straight to the broker, after those that wait, and every event but a delivery
 * goes straight to the client.
 */
#include "vm/vm.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "exec/takeover.h"

enum {
    MAILBOX_LIMIT = 256 * 1024, /* bytes of sends */
    MAILBOX_TIMEOUT = 30000,
    BATCH = 256
};

#define MAILBOX_FULL "the vm connection has 256 KiB of sends waiting, and its thread is held up"

/* A number of deliveries for one consumer, or its `end` event if the count is 0. */
struct stretch {
    void *consumer;
    size_t count;
};

/* A request that waits for the vm thread, with its own copy of what it borrowed. */
struct kept_request {
    struct mr_request request;
    void *copies; /* one allocation, to free; may be NULL */
};

struct downward {
    struct mr_buffer stretches, deliveries;
};

struct vm {
    struct mr_link link;
    struct mr_lane lane;

    /* Fixed after opening. */
    mr_executor *executor;
    struct mr_link *broker;
    const struct mr_link_events *events;
    void *context;

    pthread_mutex_t turn; /* outermost, and held while passing things on; guards the next four */
    struct mr_buffer passing_up;
    size_t passed_up;
    struct downward passing_down;
    bool closed;

    pthread_mutex_t up_lock; /* before the client's locks; guards the next five */
    struct mr_buffer up;
    size_t up_bytes;
    bool broker_paused; /* the whole link, for this reason and with this timeout */
    char pause_reason[MR_ERROR_SIZE];
    int64_t pause_timeout;

    pthread_mutex_t down_lock; /* innermost; guards the next two */
    struct downward down;
    bool broken; /* a delivery was dropped, so no later one may pass */
};

static struct vm *vm_of(struct mr_link *link)
{
    return mr_container_of(link, struct vm, link);
}

/* The client sees one pause of the whole link, whether it is the broker's or the mailbox's. */
static void announce_pause_locked(struct vm *vm)
{
    struct mr_pause pause = {
        .paused = vm->broker_paused || vm->up_bytes >= MAILBOX_LIMIT,
        .reason = vm->broker_paused ? vm->pause_reason : MAILBOX_FULL,
        .timeout = vm->broker_paused ? vm->pause_timeout : MAILBOX_TIMEOUT,
    };
    vm->events->pause(vm->context, &pause);
}

/* The `_in_turn` functions need vm->turn, and wakes held. */

static void pass_down_in_turn(struct vm *vm)
{
    struct downward *batch = &vm->passing_down;
    struct downward empty = *batch;
    pthread_mutex_lock(&vm->down_lock);
    *batch = vm->down;
    vm->down = empty;
    pthread_mutex_unlock(&vm->down_lock);

    const struct stretch *stretches = mr_buffer_items(&batch->stretches, struct stretch);
    const struct mr_delivery *next = mr_buffer_items(&batch->deliveries, struct mr_delivery);
    for (size_t i = 0; i < mr_buffer_count(&batch->stretches, struct stretch); i++) {
        if (!vm->closed && stretches[i].count == 0)
            vm->events->end(vm->context, stretches[i].consumer);
        else if (!vm->closed)
            vm->events->deliver(vm->context, stretches[i].consumer, next, stretches[i].count);
        for (size_t j = 0; j < stretches[i].count; j++)
            mr_delivery_release(next++);
    }
    batch->stretches.size = batch->deliveries.size = 0;
}

/* No event may name a consumer after its UNSUBSCRIBE is answered, so empty the way down first. */
static mr_status unsubscribe_in_turn(struct vm *vm, struct mr_request request)
{
    uint64_t token = request.token;
    request.token = 0;
    mr_status status = mr_link_submit(vm->broker, &request);
    pass_down_in_turn(vm);
    if (status == MR_OK && token != 0)
        vm->events->confirm(vm->context, token);
    return status;
}

static mr_status forward_in_turn(struct vm *vm, const struct mr_request *request)
{
    if (request->kind == MR_REQUEST_UNSUBSCRIBE)
        return unsubscribe_in_turn(vm, *request);
    return mr_link_submit(vm->broker, request);
}

static void take_mailbox_in_turn(struct vm *vm)
{
    struct mr_buffer empty = vm->passing_up;
    empty.size = vm->passed_up = 0;
    pthread_mutex_lock(&vm->up_lock);
    vm->passing_up = vm->up;
    vm->up = empty;
    bool was_full = vm->up_bytes >= MAILBOX_LIMIT;
    vm->up_bytes = 0;
    if (was_full)
        announce_pause_locked(vm);
    pthread_mutex_unlock(&vm->up_lock);
}

/* Submits up to `most` of the requests in `passing_up`. True if none is left. */
static bool pass_up_in_turn(struct vm *vm, size_t most)
{
    struct kept_request *requests = mr_buffer_items(&vm->passing_up, struct kept_request);
    size_t count = mr_buffer_count(&vm->passing_up, struct kept_request);
    struct mr_batch batch = {0};
    for (; vm->passed_up < count && most > 0; most--) {
        size_t ahead = vm->passed_up + MR_READ_AHEAD;
        if (ahead < count && requests[ahead].request.kind == MR_REQUEST_SEND)
            mr_payload_prefetch(requests[ahead].request.payload);
        struct kept_request *kept = &requests[vm->passed_up++];
        const struct mr_request *request = &kept->request;
        if (mr_request_is_bare_send(request)) {
            mr_link_add_to_batch(vm->broker, &batch, request->payload);
            continue;
        }
        mr_link_send(vm->broker, &batch);
        mr_status status = forward_in_turn(vm, request);
        if (status != MR_OK)
            vm->events->fail(vm->context, request->token, status, mr_last_error());
        free(kept->copies);
    }
    mr_link_send(vm->broker, &batch);
    return vm->passed_up == count;
}

static void pass_all_up_in_turn(struct vm *vm)
{
    pass_up_in_turn(vm, SIZE_MAX);
    take_mailbox_in_turn(vm);
    pass_up_in_turn(vm, SIZE_MAX);
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct vm *vm = mr_container_of(lane, struct vm, lane);
    pthread_mutex_lock(&vm->turn);
    /* What reaches the mailbox after it is taken wakes the lane again. */
    bool takes = pass_up_in_turn(vm, 0);
    if (takes)
        take_mailbox_in_turn(vm);
    bool drained = pass_up_in_turn(vm, BATCH) && takes;
    pass_down_in_turn(vm);
    pthread_mutex_unlock(&vm->turn);
    return drained ? MR_DRAINED : MR_DRAIN_AGAIN;
}

static bool copy_string(struct kept_request *kept, const char **string)
{
    if (!*string)
        return true;
    *string = kept->copies = strdup(*string);
    return kept->copies != NULL;
}

/*
 * Not for MR_REQUEST_CONNECT. False if memory ran out. A send or a plain acknowledgement borrows
 * nothing, so only the rare requests allocate here.
 */
static bool copy_request(const struct mr_request *request, struct kept_request *out)
{
    *out = (struct kept_request){.request = *request};
    switch (request->kind) {
    case MR_REQUEST_SUBSCRIBE:
        out->request.options = out->copies = mr_subscribe_options_copy(request->options);
        return out->copies != NULL;
    case MR_REQUEST_ROLLBACK_ONLY:
    case MR_REQUEST_DELETE_DURABLE:
    case MR_REQUEST_CREATE_TEMPORARY:
    case MR_REQUEST_DELETE_TEMPORARY:
        return copy_string(out, &out->request.name);
    case MR_REQUEST_SETTLE:
        if (request->settlement.outcome == MR_FAILED || request->settlement.outcome == MR_REJECTED)
            return copy_string(out, &out->request.settlement.cause);
        return true;
    default:
        return true;
    }
}

static bool enqueue(struct vm *vm, const struct kept_request *kept, size_t bytes)
{
    pthread_mutex_lock(&vm->up_lock);
    bool first = vm->up.size == 0;
    bool added = mr_buffer_append(&vm->up, kept, sizeof *kept);
    if (added) {
        mr_buffer_prefetch_room(&vm->up, sizeof *kept);
        bool was_full = vm->up_bytes >= MAILBOX_LIMIT;
        vm->up_bytes += bytes;
        if (!was_full && vm->up_bytes >= MAILBOX_LIMIT)
            announce_pause_locked(vm);
    }
    if (added && first)
        mr_lane_wake(&vm->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&vm->up_lock);
    return added;
}

static mr_status submit_later(struct vm *vm, const struct mr_request *request)
{
    struct mr_payload *payload = request->kind == MR_REQUEST_SEND ? request->payload : NULL;
    struct kept_request kept;
    if (copy_request(request, &kept) && enqueue(vm, &kept, payload ? mr_payload_size(payload) : 0))
        return MR_OK;
    free(kept.copies);
    mr_payload_release(payload);
    return mr_out_of_memory();
}

static mr_status submit_now(struct vm *vm, const struct mr_request *request)
{
    pthread_mutex_lock(&vm->turn);
    pass_all_up_in_turn(vm);
    mr_status status = forward_in_turn(vm, request);
    pthread_mutex_unlock(&vm->turn);
    return status;
}

static mr_status submit(struct mr_link *link, const struct mr_request *request)
{
    struct vm *vm = vm_of(link);
    /* Nothing precedes a CONNECT, and its caller waits for the answer anyway. */
    bool now = request->kind == MR_REQUEST_CONNECT || mr_executor_owns_this_thread(vm->executor);
    mr_wakes_hold();
    mr_status status = now ? submit_now(vm, request) : submit_later(vm, request);
    mr_wakes_release();
    return status;
}

static bool catch_up(struct mr_link *link)
{
    struct vm *vm = vm_of(link);
    if (!mr_executor_owns_this_thread(vm->executor))
        return false;
    pthread_mutex_lock(&vm->turn);
    pass_all_up_in_turn(vm);
    pthread_mutex_unlock(&vm->turn);
    return !mr_takeover_covers_this_thread();
}

static void close_link(struct mr_link *link)
{
    struct vm *vm = vm_of(link);
    mr_wakes_hold();
    pthread_mutex_lock(&vm->turn);
    pass_all_up_in_turn(vm);
    vm->closed = true;
    mr_link_close(vm->broker);
    pass_down_in_turn(vm);
    pthread_mutex_unlock(&vm->turn);
    mr_wakes_release();
    mr_executor_shutdown(vm->executor);
    mr_lane_release(&vm->lane);
}

static bool add_stretch_locked(struct downward *down, void *consumer,
                               const struct mr_delivery *deliveries, size_t count)
{
    struct stretch *end = (void *)mr_buffer_reserve(&down->stretches, sizeof *end);
    if (!end || !mr_buffer_append(&down->deliveries, deliveries, count * sizeof *deliveries))
        return false;
    for (size_t i = 0; i < count; i++)
        mr_delivery_retain(&deliveries[i]);
    if (count > 0 && down->stretches.size > 0 && end[-1].consumer == consumer &&
        end[-1].count > 0) {
        end[-1].count += count;
    } else {
        *end = (struct stretch){consumer, count};
        down->stretches.size += sizeof *end;
    }
    return true;
}

static void send_down(struct vm *vm, void *consumer, const struct mr_delivery *deliveries,
                      size_t count)
{
    pthread_mutex_lock(&vm->down_lock);
    bool first = vm->down.stretches.size == 0;
    bool breaks = !vm->broken && !add_stretch_locked(&vm->down, consumer, deliveries, count);
    vm->broken |= breaks;
    pthread_mutex_unlock(&vm->down_lock);
    if (breaks)
        vm->events->state(vm->context, MR_LINK_LOST, MR_ENOMEM,
                          "the vm connection has no memory for a delivery");
    else if (first)
        mr_lane_wake(&vm->lane, MR_WAKE_POOL);
}

static bool on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                       size_t count)
{
    if (count > 0)
        send_down(context, consumer, deliveries, count);
    return true;
}

static void on_end(void *context, void *consumer)
{
    send_down(context, consumer, NULL, 0);
}

static void on_confirm(void *context, uint64_t token)
{
    struct vm *vm = context;
    vm->events->confirm(vm->context, token);
}

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    struct vm *vm = context;
    vm->events->fail(vm->context, token, status, reason);
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    struct vm *vm = context;
    if (pause->destination) {
        vm->events->pause(vm->context, pause);
        return;
    }
    pthread_mutex_lock(&vm->up_lock);
    vm->broker_paused = pause->paused;
    if (pause->paused) {
        (void)snprintf(vm->pause_reason, sizeof vm->pause_reason, "%s", pause->reason);
        vm->pause_timeout = pause->timeout;
    }
    announce_pause_locked(vm);
    pthread_mutex_unlock(&vm->up_lock);
}

static void on_ration(void *context, bool rationed)
{
    struct vm *vm = context;
    if (vm->events->ration)
        vm->events->ration(vm->context, rationed);
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    struct vm *vm = context;
    vm->events->state(vm->context, state, status, reason);
}

static uint64_t on_taken(void *context, void *consumer)
{
    struct vm *vm = context;
    return vm->events->taken ? vm->events->taken(vm->context, consumer) : 0;
}

static void destroy(struct mr_lane *lane)
{
    struct vm *vm = mr_container_of(lane, struct vm, lane);
    mr_buffer_free(&vm->up);
    mr_buffer_free(&vm->passing_up);
    mr_buffer_free(&vm->down.stretches);
    mr_buffer_free(&vm->down.deliveries);
    mr_buffer_free(&vm->passing_down.stretches);
    mr_buffer_free(&vm->passing_down.deliveries);
    mr_executor_release(vm->executor);
    pthread_mutex_destroy(&vm->turn);
    pthread_mutex_destroy(&vm->up_lock);
    pthread_mutex_destroy(&vm->down_lock);
    free(vm);
}

static const struct mr_link_ops vm_ops = {
    .submit = submit, .catch_up = catch_up, .close = close_link};
static const struct mr_lane_kind vm_kind = {
    .drain = drain, .destroy = destroy, .holds_wakes = true};
static const struct mr_link_events vm_events = {
    .deliver = on_deliver,
    .end = on_end,
    .confirm = on_confirm,
    .fail = on_fail,
    .pause = on_pause,
    .ration = on_ration,
    .state = on_state,
    .taken = on_taken,
};

mr_status mr_vm_open(struct mr_core *core, bool async, const struct mr_link_events *events,
                     void *context, struct mr_link **out)
{
    struct mr_link_origin origin = {
        .protocol = "vm", .address = "in process", .trusted = true, .transport_inline = !async};
    if (!async)
        return mr_core_open_link(core, &origin, events, context, out);

    struct vm *vm = calloc(1, sizeof *vm);
    if (!vm || mr_executor_open_single("mr-vm", &vm->executor) != MR_OK) {
        free(vm);
        return mr_out_of_memory();
    }
    vm->link.ops = &vm_ops;
    mr_lane_init(&vm->lane, &vm_kind, vm->executor);
    vm->events = events;
    vm->context = context;
    pthread_mutex_init(&vm->turn, NULL);
    pthread_mutex_init(&vm->up_lock, NULL);
    pthread_mutex_init(&vm->down_lock, NULL);

    mr_status status = mr_core_open_link(core, &origin, &vm_events, vm, &vm->broker);
    if (status != MR_OK) {
        mr_lane_release(&vm->lane);
        return status;
    }
    *out = &vm->link;
    return MR_OK;
}
