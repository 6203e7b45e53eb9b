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

/* Lets `spared` calls of that kind pass, and fails the next. Call while no broker runs. */
void saboteur_arm(enum victim victim, long spared);
void saboteur_disarm(void);

/* The function that has failed since the arming, or NULL. */
const char *saboteur_struck(void);

#endif
