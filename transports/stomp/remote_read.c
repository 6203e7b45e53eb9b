/* A broker's frames, as events. Messages that follow one another to a consumer are one event. */
#include <stdlib.h>

#include "stomp/extension.h"
#include "stomp/remote.h"

enum {
    LONGEST_RUN = 128
};

/* Deliveries that are parsed and not yet handed over. Their tags are still the broker's. */
struct run {
    uint64_t subscription;
    size_t count;
    struct mr_delivery deliveries[LONGEST_RUN];
};

/* Frames may still come for a subscription that has ended. */
static struct mr_remote_subscription *find_locked(struct mr_remote *remote, uint64_t number)
{
    return remote->phase == MR_REMOTE_OPEN ? mr_idmap_get(&remote->subscriptions, number) : NULL;
}

static bool deliver_locked(struct mr_remote *remote, struct run *run, struct mr_text ack_id)
{
    struct mr_remote_subscription *subscription = find_locked(remote, run->subscription);
    if (!subscription)
        return true;
    for (size_t i = 0; i < run->count; i++) {
        uint64_t *tag = &run->deliveries[i].tag;
        *tag = ack_id.data ? subscription->last_tag + 1 : subscription->stale_through + *tag;
        subscription->last_tag = *tag;
    }
    if (ack_id.data && !mr_remote_keep_ack_id(subscription, subscription->last_tag, ack_id))
        return false;
    remote->events->deliver(remote->context, subscription->options->consumer, run->deliveries,
                            run->count);
    return true;
}

/* `ack_id` is present for a run of one message from a broker without the extension. */
static mr_status end_run(struct mr_remote *remote, struct run *run, struct mr_text ack_id)
{
    if (run->count == 0)
        return MR_OK;
    pthread_mutex_lock(&remote->lock);
    bool delivered = deliver_locked(remote, run, ack_id);
    pthread_mutex_unlock(&remote->lock);
    while (run->count > 0)
        mr_delivery_release(&run->deliveries[--run->count]);
    return delivered ? MR_OK : mr_out_of_memory();
}

static void end_browse_or_pull(struct mr_remote *remote, uint64_t number)
{
    pthread_mutex_lock(&remote->lock);
    const struct mr_remote_subscription *subscription = find_locked(remote, number);
    if (subscription)
        remote->events->end(remote->context, subscription->options->consumer);
    pthread_mutex_unlock(&remote->lock);
}

static bool is_end(const struct mr_stomp_frame *frame)
{
    return !mr_stomp_get(frame, MR_HEADER_DELIVERY_COUNT).data &&
           mr_text_equal(mr_stomp_find(frame, "browser"), MR_TEXT("end"));
}

/* The dialect changes only on this thread, so it is read without the lock. */
static mr_status take_message(struct mr_remote *remote, const struct mr_stomp_frame *frame,
                              struct run *run)
{
    int64_t number;
    if (!mr_text_to_int(mr_stomp_get(frame, MR_HEADER_SUBSCRIPTION), &number))
        return MR_OK; /* ActiveMQ subscribes to a reply-to destination unasked */
    bool ends = is_end(frame), extended = remote->dialect.extended;
    if (ends || run->subscription != (uint64_t)number || run->count == LONGEST_RUN)
        end_run(remote, run, (struct mr_text){0});
    run->subscription = (uint64_t)number;
    if (ends) {
        end_browse_or_pull(remote, run->subscription);
        return MR_OK;
    }

    struct mr_text ack = mr_stomp_get(frame, MR_HEADER_ACK);
    uint64_t brokers_number, tag = 0;
    if (!ack.data || (extended && !mr_stomp_read_ack(ack, &brokers_number, &tag)))
        return mr_fail(MR_EPROTOCOL, "a MESSAGE frame has no valid ack header");
    mr_status status = mr_stomp_read_message(frame, &run->deliveries[run->count]);
    if (status != MR_OK)
        return status;
    run->deliveries[run->count++].tag = tag;
    return extended ? MR_OK : end_run(remote, run, ack);
}

static struct mr_remote_errand *find_errand_locked(struct mr_remote *remote, struct mr_text id)
{
    int64_t receipt;
    if (!mr_text_to_int(id, &receipt))
        return NULL;
    mr_list_each (errand, &remote->awaited, struct mr_remote_errand, node)
        if (errand->receipt == (uint64_t)receipt)
            return errand;
    return NULL;
}

static void conclude_locked(struct mr_remote *remote, const struct mr_request *request,
                            mr_status status, const char *reason)
{
    struct mr_remote_subscription *subscription =
        request->kind == MR_REQUEST_SUBSCRIBE ? find_locked(remote, request->subscription) : NULL;
    if (subscription && status == MR_OK)
        subscription->confirmed = true;
    if (subscription && status != MR_OK && subscription->confirmed)
        mr_remote_refuse_again_locked(remote, subscription, status, reason);
    else
        mr_remote_answer_locked(remote, request->token, status, reason);
    if (subscription && !subscription->confirmed)
        mr_remote_forget_locked(remote, request->subscription);
    if (request->kind == MR_REQUEST_DISCONNECT)
        remote->phase = MR_REMOTE_ENDED;
}

static void take_answer(struct mr_remote *remote, const struct mr_stomp_frame *frame,
                        mr_status status, const char *reason)
{
    pthread_mutex_lock(&remote->lock);
    if (remote->phase == MR_REMOTE_OPEN) {
        struct mr_remote_errand *errand =
            find_errand_locked(remote, mr_stomp_find(frame, "receipt-id"));
        conclude_locked(remote, errand ? &errand->request : &(struct mr_request){0}, status,
                        reason);
        if (errand)
            mr_list_remove(&errand->node);
        free(errand);
        mr_remote_check_restored_locked(remote);
    }
    pthread_mutex_unlock(&remote->lock);
}

static mr_status take_error(struct mr_remote *remote, const struct mr_stomp_frame *frame)
{
    mr_status status = mr_stomp_read_status(frame);
    const char *reason = mr_stomp_find(frame, "message").data;
    if (!reason)
        reason = "the broker sent an ERROR frame without a message";
    if (!remote->welcomed || mr_stomp_find(frame, MR_STOMP_FINAL).data)
        mr_remote_part(remote, status, reason);
    else
        take_answer(remote, frame, status, reason);
    return remote->welcomed ? MR_OK : mr_fail(status, "%s", reason);
}

static mr_status take_pause(struct mr_remote *remote, const struct mr_stomp_frame *frame)
{
    struct mr_pause pause;
    mr_status status = mr_stomp_read_pause(frame, &pause);
    if (status == MR_OK)
        remote->events->pause(remote->context, &pause);
    return status;
}

static mr_status take_frame(struct mr_remote *remote, const struct mr_stomp_frame *frame,
                            struct run *run)
{
    enum mr_stomp_command command = frame->command;
    if (command == MR_STOMP_MESSAGE && remote->welcomed)
        return take_message(remote, frame, run);
    end_run(remote, run, (struct mr_text){0});
    if (command == MR_STOMP_ERROR)
        return take_error(remote, frame);
    if (command == MR_STOMP_CONNECTED && !remote->welcomed)
        return mr_remote_welcome(remote, frame);
    if (command == MR_STOMP_PAUSE && remote->welcomed)
        return take_pause(remote, frame);
    if (command != MR_STOMP_RECEIPT || !remote->welcomed)
        return mr_fail(MR_EPROTOCOL, "the broker sent %s out of turn",
                       mr_stomp_command_name(command));
    take_answer(remote, frame, MR_OK, NULL);
    return MR_OK;
}

struct mr_intake mr_remote_read(void *context, char *bytes, size_t size)
{
    struct mr_remote *remote = context;
    struct mr_text input = {bytes, size};
    struct run run;
    run.subscription = run.count = 0;
    const struct mr_stomp_frame *frame;
    mr_status status;
    while ((status = mr_stomp_parse(&remote->parser, &input, &frame)) == MR_OK && frame &&
           (status = take_frame(remote, frame, &run)) == MR_OK)
        continue;
    if (status != MR_OK)
        mr_remote_part(remote, status, mr_last_error());
    end_run(remote, &run, (struct mr_text){0});
    if (status == MR_OK)
        return (struct mr_intake){size - input.size, .needed = remote->parser.total};

    pthread_mutex_lock(&remote->lock);
    remote->last_socket |=
        status == MR_ELIMIT && remote->welcomed; /* that frame would come again */
    mr_stream_abort(remote->stream);
    pthread_mutex_unlock(&remote->lock);
    return (struct mr_intake){.consumed = size};
}
