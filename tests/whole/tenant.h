/*
 * A client on the broker's own link that keeps nothing of what it is sent, so that all the memory
 * in the process is the broker's. It has one subscription at a time to settle.
 */
#ifndef TESTS_WHOLE_TENANT_H
#define TESTS_WHOLE_TENANT_H

#include <pthread.h>

#include "broker/inspect.h"

struct tenant {
    struct mr_link *link;
    uint64_t last_token, last_subscription;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    /* Guarded by lock. */
    uint64_t answers;  /* to requests with a token, and to pulls */
    mr_status failure; /* the first since the last wait */
    bool lost;
    uint64_t last_tag;  /* of the latest delivery */
    uint64_t delivered; /* so far */
    uint32_t last_mark; /* the number at the start of that delivery's body */
};

struct shipment {
    const char *to;
    size_t size;   /* of the body: at least 4, and at most LARGEST_BODY */
    uint32_t mark; /* starts the body */
    bool persistent;
    uint64_t transaction;
    int repeat; /* not 0: it is scheduled, and repeated that many times a millisecond apart */
};

enum {
    LARGEST_BODY = 512 << 10
};

void tenant_open(struct tenant *tenant, struct mr_core *core, const char *client_id);
void tenant_close(struct tenant *tenant);

/* These do not wait for the answer. */
void tenant_post(struct tenant *tenant, struct mr_request request);
void tenant_send(struct tenant *tenant, struct shipment shipment);
void tenant_subscribe(struct tenant *tenant, struct mr_subscribe_options options);
void tenant_settle(struct tenant *tenant, enum mr_outcome outcome, uint64_t transaction);

/* Waits for every answer that is due, and returns the first failure among them. */
mr_status tenant_wait(struct tenant *tenant);

/* Asks for one delivery, and waits for it or for that many ms. Gives its mark, if it came. */
bool tenant_pull(struct tenant *tenant, int64_t timeout, uint32_t *mark);

#endif
