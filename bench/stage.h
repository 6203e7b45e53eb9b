/* The thread modes, and a fresh embedded broker for each case, so that none inherits a thread. */
#ifndef MR_BENCH_STAGE_H
#define MR_BENCH_STAGE_H

#include <limits.h>

#include "report.h"

enum route {
    ROUTE_VM,
    ROUTE_GENERATOR, /* STOMP from the socket generator */
    ROUTE_CLIENT,    /* STOMP from the library's client */
    ROUTES
};

enum hop {
    HOP_TRANSPORT = 1,
    HOP_POOL = 2,
    HOP_SESSION = 4,
    HOP_POOL_AUTO = 8, /* these two are taken only when Millrace sees the need */
    HOP_SESSION_AUTO = 16
};

struct mode {
    const char *name;
    enum route route;
    unsigned hops; /* those that remain */
    const char *description;
};

/* What a slow listener can hold up, from the least to the most. */
enum exposure {
    EXPOSES_SESSION,
    EXPOSES_ONE_CALL,
    EXPOSES_POOL,
    EXPOSES_CONNECTION,
    EXPOSES_SENDER,
    EXPOSURES
};

struct exposure_info {
    const char *thread, *risk;
};

extern const struct exposure_info mr_bench_exposures[EXPOSURES];

enum exposure mr_bench_exposure(const struct mode *mode);

/* Fills `chosen` with the modes in the list for which `applies`. Returns 0 after saying why. */
size_t mr_bench_choose_modes(const char *list, bool (*applies)(const struct mode *),
                             const char *command, const struct mode *chosen[MOST_MODES]);

/* Calls `measure` for each mode in the list, or each for which `applies`, until one fails. */
bool mr_bench_each_mode(const char *list, bool (*applies)(const struct mode *),
                        bool (*measure)(const struct mode *, const struct plan *, struct table *),
                        const struct plan *plan, struct table *table);
bool mr_bench_uses_client(const struct mode *mode);

/* The mode of a program that sets no switch. */
const struct mode *mr_bench_default_mode(enum route route);

/* The value of dispatchAsync for these hops. */
const char *mr_bench_dispatch_async(unsigned hops);

/* Whether a list with commas has the name. A NULL list has every name. */
bool mr_bench_listed(const char *list, const char *name);

/* The number of names in such a list; 0 for NULL. */
size_t mr_bench_list_length(const char *list);

enum {
    URI_SIZE = 192
};

struct stage {
    mr_broker *broker;
    char address[URI_SIZE / 2]; /* of the STOMP listener, if there is one */
    char folder[PATH_MAX];      /* of the store, under TMPDIR, if there is one */
};

bool mr_bench_stage_open(struct stage *stage, bool listens, bool stores);
void mr_bench_stage_close(struct stage *stage);

/* Writes the URI with which the library's client takes this route with these hops. */
void mr_bench_stage_uri(const struct stage *stage, enum route route, unsigned hops,
                        char uri[URI_SIZE]);

/* Writes the URI for a user's program: placeholders, and only the options that it must set. */
void mr_bench_program_uri(const struct mode *mode, char uri[URI_SIZE]);

#endif
