/*
 * The load generator for sockets. It must cost far less than the broker that it measures, so one
 * thread copies frames that were built beforehand, changes only their stamps, and reads the clock
 * once for each batch.
 *
 * Producers and destinations are paired off into flows, the shorter list repeating; consumers and
 * destinations are paired into subscriptions the same way.
 */
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "endpoint.h"
#include "load.h"
#include "stamp.h"

enum {
    WRITE_SIZE = 128 * 1024,
    EVENTS = 256
};

struct flow {
    struct channel *producer;
    struct bytes frame;
    size_t stamp_offset;
    uint64_t sequence;
    int64_t copies; /* deliveries that one message earns */
    bool shared;    /* its queue has several consumers */
    int64_t destination;
    int64_t rank; /* among its destination's flows */
};

struct generator {
    struct load load;
    const struct plan *plan;
    struct endpoint endpoint;
    bool acknowledges;
    int epoll;

    struct channel *channels; /* the consumers, then the producers */
    int64_t channel_count;    /* how many have been opened */
    struct flow *flows;
    int64_t flow_count, next_flow;
    int64_t burst;    /* messages that a flow sends in its turn */
    uint64_t *places; /* the next sequence for each subscription, by the flow's rank */
    int64_t ranks;
    int64_t most_copies;

    struct tally owed, arrived;
    int64_t unconfirmed;
    bool failed;

    struct trial *trial; /* this and the rest: the running trial's */
    int64_t start, sent;
};

/* Writes a channel's output, and has epoll watch for room while some is left. */
static bool flush(struct generator *generator, struct channel *channel)
{
    if (!mr_bench_channel_write(channel))
        return false;
    if (channel->awaits_room == (bytes_size(&channel->out) > 0))
        return true;

    channel->awaits_room = !channel->awaits_room;
    struct epoll_event event = {EPOLLIN | (channel->awaits_room ? EPOLLOUT : 0), {channel}};
    return epoll_ctl(generator->epoll, EPOLL_CTL_MOD, channel->socket, &event) == 0 ||
           mr_bench_fail("cannot watch a socket: %s", strerror(errno));
}

static bool check_delivery(struct generator *generator, int64_t consumer, const struct stamp *stamp)
{
    const struct plan *plan = generator->plan;
    if (stamp->flow >= (uint64_t)generator->flow_count || consumer >= plan->consumers)
        return mr_bench_fail("a message came that this run did not send");

    const struct flow *flow = &generator->flows[stamp->flow];
    int64_t subscription = plan->consumers >= plan->destinations ? consumer : flow->destination;
    tally_add(&generator->arrived, stamp, 1);
    return stamp_check_order(
        stamp, &generator->places[subscription * generator->ranks + flow->rank], flow->shared);
}

static bool receive(struct generator *generator, struct channel *channel)
{
    if (!mr_bench_channel_read(channel))
        return false;

    const struct dialect *dialect = generator->endpoint.dialect;
    int64_t consumer = channel - generator->channels, time = now();
    bool timed = generator->trial->rate > 0 || generator->plan->window == 1;
    while (bytes_size(&channel->in) > 0) {
        struct frame frame;
        enum frame_kind kind = dialect->parse(channel, (size_t)generator->plan->size, &frame);
        if (kind == FRAME_PARTIAL || kind == FRAME_FAILED)
            return kind == FRAME_PARTIAL;
        if (kind == FRAME_CONFIRMATION)
            generator->unconfirmed--;
        if (kind != FRAME_DELIVERY)
            continue;

        struct stamp stamp;
        memcpy(&stamp, frame.body, sizeof stamp);
        if (!check_delivery(generator, consumer, &stamp) ||
            (generator->acknowledges && !dialect->acknowledge(&channel->out, &frame)))
            return false;
        if (timed)
            histogram_add(&generator->trial->latency, time - stamp.due);
    }
    return true;
}

/* Serves the sockets that are ready within `limit`. */
static bool poll_channels(struct generator *generator, int64_t limit)
{
    struct epoll_event events[EVENTS];
    int count = epoll_wait(generator->epoll, events, EVENTS, (int)(limit / MILLISECOND));
    if (count < 0 && errno != EINTR)
        return mr_bench_fail("cannot wait for the sockets: %s", strerror(errno));
    if (count == 0 && limit > 0)
        sched_yield();

    for (int i = 0; i < count; i++) {
        struct channel *channel = events[i].data.ptr;
        if ((events[i].events != EPOLLOUT && !receive(generator, channel)) ||
            !flush(generator, channel))
            return false;
    }
    return true;
}

static void number_send(struct channel *producer, char *body)
{
    producer->last_id = (uint16_t)(producer->last_id % UINT16_MAX + 1);
    body[-2] = (char)(producer->last_id >> 8);
    body[-1] = (char)producer->last_id;
}

static bool append_sends(struct generator *generator, struct flow *flow, int64_t count,
                         int64_t time)
{
    struct bytes *out = &flow->producer->out;
    size_t frame_size = flow->frame.end;
    if (!mr_bench_bytes_reserve(out, frame_size * (size_t)count))
        return false;

    bool numbers = generator->endpoint.dialect->numbers_sends && generator->plan->persistent;
    struct stamp stamp = {.flow = (uint64_t)(flow - generator->flows), .due = time};
    for (int64_t i = 0; i < count; i++) {
        stamp.sequence = flow->sequence++;
        if (generator->trial->rate > 0)
            stamp.due = trial_due(generator->trial, generator->start, generator->sent + i);
        memcpy(out->data + out->end, flow->frame.data, frame_size);
        memcpy(out->data + out->end + flow->stamp_offset, &stamp, sizeof stamp);
        if (numbers)
            number_send(flow->producer, out->data + out->end + flow->stamp_offset);
        out->end += frame_size;
        tally_add(&generator->owed, &stamp, flow->copies);
    }
    generator->sent += count;
    generator->unconfirmed += generator->plan->persistent ? count : 0;
    return true;
}

/* Gives each flow at most one turn, until `count` messages are sent. */
static bool send_messages(struct generator *generator, int64_t count, int64_t time)
{
    for (int64_t turn = 0; turn < generator->flow_count && count > 0; turn++) {
        struct flow *flow = &generator->flows[generator->next_flow];
        if (bytes_size(&flow->producer->out) >= WRITE_SIZE)
            break;
        int64_t burst = smaller(count, generator->burst);
        if (!append_sends(generator, flow, burst, time))
            return false;
        count -= burst;
        generator->next_flow = (generator->next_flow + 1) % generator->flow_count;
    }
    for (int64_t i = generator->plan->consumers; i < generator->channel_count; i++) {
        if (!generator->channels[i].awaits_room && !flush(generator, &generator->channels[i]))
            return false;
    }
    return true;
}

/* A message is in flight until every copy has arrived and, if persistent, it is confirmed. */
static int64_t in_flight(const struct generator *generator)
{
    int64_t copies = generator->owed.count - generator->arrived.count;
    return larger(generator->unconfirmed,
                  (copies + generator->most_copies - 1) / generator->most_copies);
}

/* How many messages the window and the rate let go at `time`. */
static int64_t sendable(const struct generator *generator, int64_t time)
{
    const struct trial *trial = generator->trial;
    int64_t room = generator->plan->window - in_flight(generator);
    if (trial->rate == 0)
        return trial->count > 0 ? smaller(room, trial->count - generator->sent) : room;

    int64_t until = smaller(time, generator->start + trial->duration - 1), count = 0;
    while (count < room && trial_due(trial, generator->start, generator->sent + count) <= until)
        count++;
    return count;
}

/* When the next message is to be sent; INT64_MAX once all have been. */
static int64_t next_due(const struct generator *generator, int64_t time)
{
    const struct trial *trial = generator->trial;
    if (trial->count > 0)
        return generator->sent < trial->count ? time : INT64_MAX;
    int64_t due = trial->rate > 0 ? trial_due(trial, generator->start, generator->sent) : time;
    return due < generator->start + trial->duration || generator->sent == 0 ? due : INT64_MAX;
}

static int64_t time_to_wait(const struct generator *generator, int64_t time)
{
    int64_t due = next_due(generator, time);
    if (due == INT64_MAX || in_flight(generator) >= generator->plan->window ||
        generator->flows[generator->next_flow].producer->awaits_room)
        return 100 * MILLISECOND;
    return due <= time ? 0 : larger(1, due - time - SLEEP_MARGIN);
}

static bool exchange_messages(struct generator *generator)
{
    const struct plan *plan = generator->plan;
    int64_t last_change = generator->start, last_state = -1;
    for (;;) {
        int64_t time = now(), due = next_due(generator, time);
        int64_t state = generator->arrived.count + generator->sent - generator->unconfirmed;
        if (state != last_state || in_flight(generator) <= 0) {
            last_state = state;
            last_change = time;
        }
        if ((due == INT64_MAX && in_flight(generator) <= 0) || time - last_change > plan->patience)
            return true;
        if (time - due > plan->patience)
            return mr_bench_fail("the broker cannot keep up with this --rate");
        if ((due <= time && !send_messages(generator, sendable(generator, time), time)) ||
            !poll_channels(generator, time_to_wait(generator, time)))
            return false;
    }
}

static bool run_trial(struct load *load, struct trial *trial)
{
    struct generator *generator = (struct generator *)load;
    int64_t arrived_before = generator->arrived.count;
    generator->trial = trial;
    generator->sent = 0;
    generator->start = now();

    generator->failed =
        !exchange_messages(generator) || !tally_check(&generator->owed, &generator->arrived) ||
        (generator->unconfirmed > 0 &&
         !mr_bench_fail("%" PRId64 " sends got no receipt", generator->unconfirmed));
    trial->elapsed = larger(now() - generator->start, trial->duration);
    trial->delivered = generator->arrived.count - arrived_before;
    return !generator->failed;
}

static bool close_generator(struct load *load)
{
    struct generator *generator = (struct generator *)load;
    for (int64_t i = 0; i < generator->channel_count; i++) {
        if (!generator->failed)
            generator->failed =
                !mr_bench_endpoint_part(&generator->endpoint, &generator->channels[i]);
        generator->failed |=
            !mr_bench_endpoint_end_session(&generator->endpoint, &generator->channels[i]);
        mr_bench_channel_close(&generator->channels[i]);
    }
    for (int64_t i = 0; generator->flows && i < generator->flow_count; i++)
        free(generator->flows[i].frame.data);
    if (generator->epoll >= 0)
        close(generator->epoll);
    mr_bench_endpoint_free(&generator->endpoint);
    free(generator->places);
    free(generator->flows);
    free(generator->channels);
    bool ok = !generator->failed;
    free(generator);
    return ok;
}

static bool build_flow(struct generator *generator, int64_t index)
{
    const struct plan *plan = generator->plan;
    const struct dialect *dialect = generator->endpoint.dialect;
    struct flow *flow = &generator->flows[index];

    flow->producer = &generator->channels[plan->consumers + index % plan->producers];
    flow->destination = index % plan->destinations;
    flow->rank = index / plan->destinations;
    int64_t receivers =
        larger(1, (plan->consumers - flow->destination - 1) / plan->destinations + 1);
    flow->copies = plan->topic ? receivers : 1;
    flow->shared = !plan->topic && receivers > 1;
    generator->most_copies = larger(generator->most_copies, flow->copies);

    struct bytes *frame = &flow->frame;
    if (!dialect->send_head(frame, plan, flow->destination) ||
        !mr_bench_bytes_reserve(frame, (size_t)plan->size + dialect->tail_size))
        return false;
    flow->stamp_offset = frame->end;
    memset(frame->data + frame->end, 'x', (size_t)plan->size);
    memcpy(frame->data + frame->end + plan->size, dialect->tail, dialect->tail_size);
    frame->end += (size_t)plan->size + dialect->tail_size;
    return true;
}

static bool open_channel(struct generator *generator, int64_t index, int64_t subscriptions)
{
    const struct plan *plan = generator->plan;
    struct channel *channel = &generator->channels[generator->channel_count++];
    if (!mr_bench_endpoint_connect(&generator->endpoint, channel))
        return false;
    for (int64_t i = index; index < plan->consumers && i < subscriptions; i += plan->consumers) {
        if (!mr_bench_endpoint_subscribe(&generator->endpoint, channel, i % plan->destinations))
            return false;
    }
    struct epoll_event event = {EPOLLIN, {channel}};
    return mr_bench_channel_set_blocking(channel, false) &&
           (epoll_ctl(generator->epoll, EPOLL_CTL_ADD, channel->socket, &event) == 0 ||
            mr_bench_fail("cannot watch a socket: %s", strerror(errno)));
}

static bool set_up(struct generator *generator)
{
    const struct plan *plan = generator->plan;
    int64_t channels = plan->consumers + plan->producers;
    int64_t subscriptions = larger(plan->consumers, plan->destinations);

    generator->acknowledges = strcmp(plan->ack, "auto") != 0;
    generator->flow_count = larger(plan->producers, plan->destinations);
    generator->ranks = (generator->flow_count - 1) / plan->destinations + 1;
    generator->channels = calloc((size_t)channels, sizeof(struct channel));
    generator->flows = calloc((size_t)generator->flow_count, sizeof(struct flow));
    generator->places = calloc((size_t)(subscriptions * generator->ranks), sizeof(uint64_t));
    generator->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (!generator->channels || !generator->flows || !generator->places || generator->epoll < 0)
        return mr_bench_fail("cannot set up the generator: %s", strerror(errno));
    if (!mr_bench_endpoint_init(&generator->endpoint, plan))
        return false;

    for (int64_t i = 0; i < generator->flow_count; i++) {
        if (!build_flow(generator, i))
            return false;
    }
    generator->burst = larger(1, smaller(plan->window / generator->flow_count,
                                         WRITE_SIZE / (int64_t)generator->flows[0].frame.end));
    for (int64_t i = 0; i < channels; i++) {
        if (!open_channel(generator, i, subscriptions))
            return false;
    }
    return true;
}

struct load *mr_bench_socket_load(const struct plan *plan)
{
    struct generator *generator = malloc(sizeof *generator);
    if (!generator) {
        mr_bench_fail("out of memory");
        return NULL;
    }
    *generator = (struct generator){.load = {run_trial, close_generator}, .plan = plan};
    generator->failed = !set_up(generator);
    if (generator->failed) {
        close_generator(&generator->load);
        return NULL;
    }
    return &generator->load;
}
