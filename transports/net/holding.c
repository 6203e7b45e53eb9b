/*
 * What an accepted stream holds, apart from a large frame. Reads and outboxes shrink in a crowd,
 * but each stream can still hold a little, and there can be any number of streams. So the last
 * resort is to close one. Those that are stuck stand in a line, and each goes to its back whenever
 * it moves, so the one that is closed has been stuck the longest.
 */
#include "net/stream_state.h"

/* Measured: the stream, its protocol's state, its link, and what they leave the allocator idle. */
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

/* Attached bodies are left out, since their messages are counted. */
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
    return size + capacity_of(&output->chain, &output->marks) + output->pieces.capacity;
}

/* Beyond its start, a large frame is counted as such. Room in a very large buffer is untouched. */
static size_t input_cost(const struct mr_stream *stream)
{
    const struct mr_buffer *held = &stream->input.held;
    size_t start = held->size < MR_SMALL_INPUT ? held->size : MR_SMALL_INPUT;
    size_t room = held->size <= MR_READ_HEADROOM ? held->capacity - held->size : 0;
    return start + room;
}

/*
 * The input that a stream is not to blame for. A large frame that says its size has asked for room
 * since its first read, and a paused stream has read ahead only as far as the account let it. Any
 * other frame that waits for room shares the blame.
 */
static size_t granted(const struct mr_stream *stream)
{
    const struct mr_input *input = &stream->input;
    size_t cost = input_cost(stream);
    if (cost > MR_LEAST_READ && (input->needed > MR_SMALL_INPUT || input->paused))
        return cost - MR_LEAST_READ;
    return stream->frame.starved ? cost / 2 : 0;
}

static void stand_in_line(struct mr_stream *stream, size_t stuck_size)
{
    struct mr_holding *holding = &stream->holding;
    if (stuck_size == 0)
        mr_list_remove(&holding->in_stuck);
    else if (mr_list_is_empty(&holding->in_stuck))
        mr_list_append(&stream->thread->stuck, &holding->in_stuck);
    stream->thread->stuck_size += stuck_size - holding->stuck_size;
    holding->stuck_size = stuck_size;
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
    bool is_stuck = waiting > 0 || stream->output.blocked;
    stand_in_line(stream, is_stuck && buffers > 0 ? buffers - granted(stream) : 0);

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
static void close_stuck(struct mr_net_thread *thread)
{
    for (struct mr_stream *oldest;
         (oldest = mr_list_first(&thread->stuck, struct mr_stream, holding.in_stuck));) {
        mr_status status = mr_stream_account(oldest)->check_stuck(
            mr_stream_service(oldest), thread->stuck_size * thread->net->count);
        if (status == MR_OK)
            return;
        bool may_linger = oldest->phase == MR_PHASE_OPEN; /* so that its peer reads the error */
        mr_list_remove(&oldest->holding.in_stuck);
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
        mr_list_remove(&stream->holding.in_stuck);
    if (!stream->output.blocked && !account->may_keep_buffers(mr_stream_service(stream)))
        mr_output_free_buffers(stream);
    count(stream, account);
    if (stream->holding.stuck_size > 0)
        close_stuck(stream->thread);
}
