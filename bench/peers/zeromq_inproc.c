/*
 * ZeroMQ's inproc transport: one thread hop, 100-byte messages, 5,000 in flight. For each line of
 * input, a number of seconds, it runs that long and prints the messages a second.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <zmq.h>

enum {
    SIZE = 100,
    WINDOW = 5000
};

/* An empty message ends a trial. */
static void *consume(void *socket)
{
    char body[SIZE];
    while (zmq_recv(socket, body, SIZE, 0) > 0)
        continue;
    return NULL;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Returns 0 after a failure. */
static double run_trial(void *in, void *out, double seconds)
{
    pthread_t consumer;
    if (pthread_create(&consumer, NULL, consume, in) != 0)
        return 0;

    char body[SIZE] = {0};
    double start = now();
    long sent = 0;
    for (; sent % WINDOW != 0 || now() - start < seconds; sent++) {
        if (zmq_send(out, body, SIZE, 0) != SIZE)
            return 0;
    }
    zmq_send(out, body, 0, 0);
    pthread_join(consumer, NULL);
    return (double)sent / (now() - start);
}

int main(void)
{
    void *context = zmq_ctx_new();
    void *in = zmq_socket(context, ZMQ_PULL), *out = zmq_socket(context, ZMQ_PUSH);
    int half = WINDOW / 2; /* inproc adds the two sides' limits together */
    if (zmq_setsockopt(in, ZMQ_RCVHWM, &half, sizeof half) != 0 ||
        zmq_setsockopt(out, ZMQ_SNDHWM, &half, sizeof half) != 0 ||
        zmq_bind(in, "inproc://bench") != 0 || zmq_connect(out, "inproc://bench") != 0) {
        fprintf(stderr, "zeromq_inproc: %s\n", zmq_strerror(zmq_errno()));
        return 1;
    }
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        double rate = run_trial(in, out, strtod(line, NULL));
        if (rate == 0)
            return 1;
        printf("%.0f\n", rate);
        fflush(stdout);
    }
    return 0;
}
