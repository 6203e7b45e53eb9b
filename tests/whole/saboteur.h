/*
 * Makes one chosen call fail, counting over all threads. Check allocates too, so assert nothing
 * while it is armed.
 */
#ifndef TESTS_WHOLE_SABOTEUR_H
#define TESTS_WHOLE_SABOTEUR_H

#include <stdbool.h>

enum victim {
    NOBODY,
    RESOURCES, /* Millrace's own allocations and threads, through the linker's --wrap */
    DISK       /* SQLite's writes and syncs */
};

enum {
    SHARES = 4 /* the calls are dealt out among so many tests, to keep far from the time limit */
};

struct plan {
    enum victim victim;
    int share;
    /* Fail the first call whose last few callers are new, instead of the next call by number. */
    bool by_path;
};

/* `run` counts from 0. Call while no broker runs. */
void saboteur_arm(const struct plan *wanted, long run);
void saboteur_disarm(void);

/* The function that has failed since the arming, or NULL. */
const char *saboteur_struck(void);

#endif
