/* A client's socket to the stage, with or without WebSocket. It reports faults to the oracle. */
#ifndef TESTS_WHOLE_WIRE_H
#define TESTS_WHOLE_WIRE_H

#include "base/buffer.h"
#include "whole/stage.h"

struct wire {
    struct visit visit;
    int socket;
    bool is_websocket;
    bool failed;             /* see wire_fail */
    bool ended;              /* nothing more will come */
    struct mr_buffer output; /* for wire_flush */
    struct mr_buffer input;  /* the protocol's bytes, for wire_take */
    struct mr_buffer framed; /* WebSocket's bytes, until a frame is whole */
};

struct wire_options {
    enum listener listener;
    const char *subprotocol; /* if it is not NULL, the dice may choose WebSocket */
    bool is_narrow;          /* a small window keeps messages waiting in the broker's outbox */
};

/* Waits for the end of any restart, and connects. Close the wire even if it has failed. */
void wire_open(struct wire *wire, struct stage *stage, int actor, struct wire_options options,
               unsigned *dice);

/* With `resets` the broker may lose what it has not read yet. */
void wire_close(struct wire *wire, bool resets);

void wire_flush(struct wire *wire);

/*
 * Adds to the input. False at the end, or if nothing comes for a moment and it `waits` no longer.
 */
bool wire_read(struct wire *wire, bool waits);

/* Drops the start of the input. */
void wire_take(struct wire *wire, size_t size);

/* The connection is of no more use, which only a restart excuses. */
void wire_fail(struct wire *wire, const char *what, struct mr_text detail);

#endif
