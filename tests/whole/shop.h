/* A small application that uses most of the library, and closes all at its first error. */
#ifndef TESTS_WHOLE_SHOP_H
#define TESTS_WHOLE_SHOP_H

#include <millrace.h>

#define SHOP_NAME "shop"

/* Persistent messages, each in a queue of its own so that counting is enough to find it. */
enum order {
    ACKNOWLEDGED,
    REJECTED,
    BILLED, /* in a transaction, which consumes it and sends it on */
    KEPT,
    ORDERS
};

struct path {
    const char *from, *to; /* `to` is NULL unless settling the order moves it */
};

extern const struct path shop_paths[ORDERS];

enum progress {
    UNTRIED,
    TRIED,
    CONFIRMED
};

struct outcome {
    bool finished;
    const char *out_of_turn; /* what should have come when something else did; or NULL */
    char error[512];         /* the first that a call, the handler or the log gave; or empty */
    char misconduct[256];    /* what no fault excuses; or empty */
    enum progress sent[ORDERS], settled[ORDERS];
};

/* In `uri`, %s stands for the address of the broker's STOMP listener. */
void shop_run(const char *folder, const char *uri, struct outcome *outcome);

#endif
