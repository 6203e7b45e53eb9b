/*
 * A session that the application's own loop runs. Its lane runs no listener: it only makes a
 * descriptor readable, and attends to closing consumers. The lane and mr_session_dispatch take
 * turns, and whoever has the turn may use what is otherwise the lane's own.
 */
#ifndef MR_CLIENT_POLLER_H
#define MR_CLIENT_POLLER_H

#include "client/session.h"

enum mr_poller_turn {
    MR_TURN_FREE,
    MR_TURN_OF_LANE, /* brief, and runs none of the application's code */
    MR_TURN_OF_CALLBACKS
};

struct mr_poller {
    int descriptor; /* an eventfd; fixed */

    /* Guarded by the connection's lock. */
    enum mr_poller_turn turn;
    pthread_t thread; /* that dispatched last, or else asked for the descriptor */
    bool signalled;
    bool abandoned; /* closed inside a callback, so a thread of the library's ends its operations */
};

/* Makes the descriptor readable. Hold the connection's lock. */
void mr_poller_signal_locked(mr_session *session);

/* Runs one batch of listeners and the due completions. False if they are running already. */
bool mr_poller_run(mr_session *session);

/* Runs a polled session that has work, and leaves the lock meanwhile. False if it did not. */
bool mr_poller_serve_locked(mr_session *session);

void mr_poller_free(struct mr_poller *poller);

#endif
