/* The brokers of this process, by the name that vm://NAME gives. Thread-safe. */
#ifndef MR_EMBED_REGISTRY_H
#define MR_EMBED_REGISTRY_H

#include <millrace/broker.h>

#include "broker/core.h"

/* What one vm connection holds of its broker. */
struct mr_broker_use {
    struct mr_core *core;
    mr_broker *kept; /* NULL unless it runs only for its connections */
};

/* Finds a broker, or with `create` starts one that runs until its last connection closes. */
mr_status mr_broker_use_begin(const char *name, bool create, struct mr_broker_use *out);

/* May stop the broker, so it is not for the broker's own threads. */
void mr_broker_use_end(const struct mr_broker_use *use);

#endif
