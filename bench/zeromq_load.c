/*
 * The yardstick: ZeroMQ's PUSH to PULL over inproc, which is one thread hop and no broker. The
 * library is loaded when it is needed, so that Millrace builds and installs without it.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "load.h"
#include "stamp.h"

/* These numbers and the signatures below are fixed by libzmq.so.5's binary interface. */
enum {
    ZMQ_PULL = 7,
    ZMQ_PUSH = 8,
    ZMQ_LINGER = 17,
    ZMQ_SNDHWM = 23,
    ZMQ_RCVHWM = 24,
    ZMQ_RCVTIMEO = 27,
    ZMQ_SNDTIMEO = 28
};

enum {
    SENDS_PER_CLOCK_READ = 256,
    CACHE_LINE = 64
};

static struct {
    void *(*ctx_new)(void);
    int (*ctx_term)(void *context);
    void *(*socket)(void *context, int type);
    int (*close)(void *socket);
    int (*setsockopt)(void *socket, int option, const void *value, size_t size);
    int (*bind)(void *socket, const char *address);
    int (*connect)(void *socket, const char *address);
    int (*send)(void *socket, const void *body, size_t size, int flags);
    int (*recv)(void *socket, void *body, size_t size, int flags);
} zmq;

struct yardstick {
    struct load load;
    const struct plan *plan;
    void *context, *in, *out;
    struct stamp *sent, *received; /* bodies */
    struct tally arrived;          /* the consuming thread's until it is joined */
};

#ifdef __SANITIZE_THREAD__
/* ThreadSanitizer cannot see the atomics in Debian's libzmq, and takes its hand-overs for races. */
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void);

const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:libzmq.so.5";
}
#endif

static bool find(void *library, const char *name, void *pointer)
{
    void *function = dlsym(library, name);
    memcpy(pointer, &function, sizeof function);
    return function != NULL;
}

#define FIND(name) find(library, "zmq_" #name, &zmq.name)

bool mr_bench_has_zeromq(void)
{
    if (zmq.recv)
        return true;
    void *library = dlopen("libzmq.so.5", RTLD_NOW);
    return library && FIND(ctx_new) && FIND(ctx_term) && FIND(socket) && FIND(close) &&
           FIND(setsockopt) && FIND(bind) && FIND(connect) && FIND(send) && FIND(recv);
}

/* An empty message ends a trial. */
static void *consume(void *context)
{
    struct yardstick *yardstick = context;
    struct tally arrived = {0};
    while (zmq.recv(yardstick->in, yardstick->received, (size_t)yardstick->plan->size, 0) > 0)
        tally_add(&arrived, yardstick->received, 1);
    yardstick->arrived = arrived;
    return NULL;
}

static bool run_trial(struct load *load, struct trial *trial)
{
    struct yardstick *yardstick = (struct yardstick *)load;
    pthread_t consumer;
    if (!mr_bench_start_thread(&consumer, consume, yardstick))
        return false;

    struct tally owed = {0};
    int64_t start = now();
    bool ok;
    do {
        yardstick->sent->sequence = (uint64_t)owed.count;
        tally_add(&owed, yardstick->sent, 1);
        ok = zmq.send(yardstick->out, yardstick->sent, (size_t)yardstick->plan->size, 0) > 0;
    } while (ok && (owed.count % SENDS_PER_CLOCK_READ != 0 || now() - start < trial->duration));
    zmq.send(yardstick->out, "", 0, 0);
    pthread_join(consumer, NULL);

    trial->elapsed = now() - start;
    trial->delivered = yardstick->arrived.count;
    return tally_check(&owed, &yardstick->arrived);
}

static bool close_yardstick(struct load *load)
{
    struct yardstick *yardstick = (struct yardstick *)load;
    if (yardstick->context) {
        zmq.close(yardstick->out);
        zmq.close(yardstick->in);
        zmq.ctx_term(yardstick->context);
    }
    free(yardstick->sent);
    free(yardstick->received);
    free(yardstick);
    return true;
}

static bool set_option(void *socket, int option, int64_t value)
{
    return zmq.setsockopt(socket, option, &(int){(int)value}, sizeof(int)) == 0;
}

static bool set_up(struct yardstick *yardstick)
{
    const struct plan *plan = yardstick->plan;
    yardstick->sent = calloc(1, (size_t)plan->size + CACHE_LINE);
    yardstick->received = calloc(1, (size_t)plan->size + CACHE_LINE);
    yardstick->context = zmq.ctx_new();
    if (!yardstick->sent || !yardstick->received || !yardstick->context)
        return false;

    /* inproc adds the two sides' limits together. */
    int64_t half = larger(1, plan->window / 2), patience = plan->patience / MILLISECOND;
    void *in = yardstick->in = zmq.socket(yardstick->context, ZMQ_PULL);
    void *out = yardstick->out = zmq.socket(yardstick->context, ZMQ_PUSH);
    return set_option(in, ZMQ_RCVHWM, half) && set_option(out, ZMQ_SNDHWM, half) &&
           set_option(in, ZMQ_RCVTIMEO, patience) && set_option(out, ZMQ_SNDTIMEO, patience) &&
           set_option(out, ZMQ_LINGER, 0) && zmq.bind(in, "inproc://bench") == 0 &&
           zmq.connect(out, "inproc://bench") == 0;
}

struct load *mr_bench_zeromq_load(const struct plan *plan)
{
    struct yardstick *yardstick = malloc(sizeof *yardstick);
    if (yardstick) {
        *yardstick = (struct yardstick){.load = {run_trial, close_yardstick}, .plan = plan};
        if (set_up(yardstick))
            return &yardstick->load;
        close_yardstick(&yardstick->load);
    }
    mr_bench_fail("cannot set up ZeroMQ");
    return NULL;
}
