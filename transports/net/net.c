/* A group of loops that serve streams. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "net/stream_state.h"

static struct mr_net_thread *thread_of(struct mr_loop *loop)
{
    return mr_container_of(loop, struct mr_net_thread, loop);
}

static void on_stop(struct mr_loop *loop)
{
    mr_list_each (stream, &loop->members, struct mr_stream, in_loop)
        mr_stream_stop(stream);
}

static void on_sweep(struct mr_loop *loop)
{
    mr_output_sweep(thread_of(loop));
}

static void on_ended(struct mr_loop *loop)
{
    free(thread_of(loop)->input);
    mr_net_release(thread_of(loop)->net);
}

static const struct mr_loop_kind loop_kind = {MR_THREAD_NETWORK, on_stop, on_sweep, on_ended};

static mr_status add_thread(struct mr_net *net, const char *name)
{
    struct mr_net_thread *thread = &net->threads[net->count];
    thread->net = net;
    mr_list_init(&thread->buffered);
    mr_list_init(&thread->decoding);
    mr_list_init(&thread->stalled.streams);
    mr_list_init(&thread->held_back.streams);
    char numbered[2 * MR_THREAD_NAME_SIZE];
    snprintf(numbered, sizeof numbered, "%s-%zu", name, net->count + 1);

    mr_status status = mr_loop_open(&thread->loop, &loop_kind);
    if (status == MR_OK) {
        thread->input = malloc(MR_READ_HEADROOM + MR_READ_SIZE);
        status = thread->input ? mr_loop_start(&thread->loop, numbered) : mr_out_of_memory();
    }
    if (status != MR_OK) {
        free(thread->input);
        mr_loop_close(&thread->loop);
        return status;
    }
    mr_net_retain(net); /* for the thread, which cannot end before mr_net_destroy */
    net->count++;
    return MR_OK;
}

mr_status mr_net_create(const char *name, size_t threads, struct mr_net **out)
{
    if (threads == 0)
        return mr_fail(MR_EINVAL, "transportThreads must be at least 1");
    struct mr_net *net = calloc(1, sizeof *net + threads * sizeof *net->threads);
    if (!net)
        return mr_out_of_memory();
    atomic_init(&net->references, 1);
    pthread_mutex_init(&net->lock, NULL);
    mr_list_init(&net->starved);
    while (net->count < threads) {
        mr_status status = add_thread(net, name);
        if (status != MR_OK) {
            mr_net_destroy(net);
            return status;
        }
    }
    *out = net;
    return MR_OK;
}

void mr_net_destroy(struct mr_net *net)
{
    if (!net)
        return;
    atomic_store(&net->stopping, true);
    for (size_t i = 0; i < net->count; i++)
        mr_loop_post(&net->threads[i].loop, &net->threads[i].loop.stop);
    for (size_t i = 0; i < net->count; i++) {
        if (mr_net_owns_this_thread(net))
            pthread_detach(net->threads[i].loop.thread);
        else
            pthread_join(net->threads[i].loop.thread, NULL);
    }
    mr_net_release(net);
}

bool mr_net_owns_this_thread(const struct mr_net *net)
{
    struct mr_loop *loop = mr_loop_current();
    return loop && loop->kind == &loop_kind && thread_of(loop)->net == net;
}

struct mr_net *mr_net_retain(struct mr_net *net)
{
    atomic_fetch_add_explicit(&net->references, 1, memory_order_relaxed);
    return net;
}

void mr_net_release(struct mr_net *net)
{
    if (atomic_fetch_sub_explicit(&net->references, 1, memory_order_acq_rel) != 1)
        return;
    for (size_t i = 0; i < net->count; i++)
        mr_loop_close(&net->threads[i].loop);
    pthread_mutex_destroy(&net->lock);
    free(net);
}
