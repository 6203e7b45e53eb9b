/*
 * What an accepted stream holds, apart from a large frame. Reads and outboxes shrink in a crowd,
 * but each stream can still hold a little, and there can be any number of streams. So the last
 * resort is to close one. Those that are stuck stand in a line, and each goes to its back whenever
 * it moves, so the one that is closed has been stuck the longest. Those that the broker itself
 * holds back have a line of their own, which is allowed far more.
 */
#include "net/stream_state.h"

/* Measured for the stream, its protocol's state and its link, with the allocator's slack. */
enum {
    PLAIN_COST = 6 * 1024,
    TLS_COST = 18 * 1024,
    HANDSHAKE_COST = 32 * 1024,
    WEBSOCKET_COST = 9 * 1024
};

static size_t idle_cost(const struct mr_stream *stream)
{
    return PLAIN_COST + (stream->secure ? TLS_COST : 0) + (stream->framed ? WEBSOCKET_COST : 0);
}

/* What is attached is left out, since its messages are counted: see attached.c. */
static size_t capacity_of(const struct mr_chain *chain, const struct mr_buffer *marks)
{
    return chain->bytes.capacity + chain->inserts.capacity + marks->capacity;
}

static size_t output_cost(struct mr_stream *stream)
{
    const struct mr_output *output = &stream->output;
    pthread_mutex_lock(&stream->outbox.lock);
    size_t size = capacity_of(&stream->outbox.chain, &stream->outbox.marks);
    if (stream->outbox.unseen > 0)
        mr_outbox_set_unseen_locked(stream, 0);
    pthread_mutex_unlock(&stream->outbox.lock);
    return size + capacity_of(&output->chain, &output->marks) + output->pieces.capacity +
           output->slice.capacity;
}

/* Beyond its start, a large frame is counted as such. Room in a very large buffer is untouched. */
static size_t input_cost(const struct mr_stream *stream)
{
    const struct mr_buffer *held = &stream->input.held;
    size_t start = held->size < MR_SMALL_INPUT ? held->size : MR_SMALL_INPUT;
    size_t room = held->size <= MR_READ_HEADROOM ? held->capacity - held->size : 0;
    return start + room;
}

/* `line` may be NULL. A stream keeps its place if it is in that line already. */
static void stand_in(struct mr_holding *holding, struct mr_stuck_line *line, size_t size)
{
    if (holding->line)
        holding->line->size -= holding->stuck_size;
    if (holding->line != line) {
        mr_list_remove(&holding->in_line);
        if (line)
            mr_list_append(&line->streams, &holding->in_line);
    }
    holding->line = line;
    holding->stuck_size = line ? size : 0;
    if (line)
        line->size += size;
}

/* Asking the socket costs a system call, so that is done only while memory is short. */
static bool waits_for_broker(const struct mr_stream *stream, const struct mr_net_account *account)
{
    return stream->input.paused || stream->frame.starved || stream->input.read_due ||
           stream->input.yielded ||
           (!account->may_keep_buffers(mr_stream_service(stream)) &&
            mr_channel_has_input(&stream->channel));
}

static void count(struct mr_stream *stream, const struct mr_net_account *account)
{
    struct mr_holding *holding = &stream->holding;
    bool lasts = holding->has_logged_in && stream->phase == MR_PHASE_OPEN;
    size_t connection = lasts ? idle_cost(stream) : 0;
    size_t waiting =
        input_cost(stream) + mr_channel_buffered(&stream->channel) + idle_cost(stream) - connection;
    if (stream->secure && stream->phase <= MR_PHASE_SECURING)
        waiting += HANDSHAKE_COST;
    size_t buffers = waiting + output_cost(stream);
    if (stream->phase == MR_PHASE_GONE)
        buffers = 0;
    struct mr_stuck_line *line = &stream->thread->stalled;
    if (buffers == 0 || (waiting == 0 && !stream->output.blocked))
        line = NULL;
    else if (lasts && !stream->output.blocked && waits_for_broker(stream, account))
        line = &stream->thread->held_back;
    stand_in(holding, line, buffers);

    void *service = mr_stream_service(stream);
    if (connection != holding->connection)
        account->resize_connection(service, holding->connection, connection);
    if (buffers != holding->buffers)
        account->resize_buffers(service, holding->buffers, buffers);
    holding->connection = connection;
    holding->buffers = buffers;
}

void mr_holding_count(struct mr_stream *stream)
{
    const struct mr_net_account *account = mr_stream_account(stream);
    if (account)
        count(stream, account);
}

/* Streams are dealt out evenly, so each thread answers for an equal part of what may be stuck. */
static void close_stuck(struct mr_net_thread *thread, struct mr_stuck_line *line)
{
    for (struct mr_stream *oldest;
         (oldest = mr_list_first(&line->streams, struct mr_stream, holding.in_line));) {
        mr_status status = mr_stream_account(oldest)->check_stuck(
            mr_stream_service(oldest), line->size * thread->net->count, line == &thread->stalled);
        if (status == MR_OK)
            return;
        bool may_linger = oldest->phase == MR_PHASE_OPEN; /* so that its peer reads the error */
        stand_in(&oldest->holding, NULL, 0);
        mr_stream_refuse(oldest, status);
        if (!may_linger || oldest->output.blocked)
            mr_stream_fail(oldest, status);
        count(oldest, mr_stream_account(oldest));
    }
}

void mr_holding_review(struct mr_stream *stream, bool has_moved)
{
    const struct mr_net_account *account = mr_stream_account(stream);
    if (!account)
        return;
    if (has_moved)
        stand_in(&stream->holding, NULL, 0);
    if (!stream->output.blocked && !account->may_keep_buffers(mr_stream_service(stream)))
        mr_output_free_buffers(stream);
    count(stream, account);
    if (!stream->holding.line)
        return;
    close_stuck(stream->thread, &stream->thread->stalled);
    close_stuck(stream->thread, &stream->thread->held_back);
}
