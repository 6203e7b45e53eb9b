/*
 * Requests whose replies may be large take turns, so that only a few such replies are in memory
 * however many are asked for. They wait here and not on a worker, so other requests pass them. Only
 * the listener's thread calls these functions.
 */
#ifndef MR_ADMIN_TURNS_H
#define MR_ADMIN_TURNS_H

#include "admin/clients.h"

struct mr_turn {
    struct mr_list node;
    struct mr_turn_line *line; /* NULL if it has not asked for a turn */
    void (*start)(struct mr_turn *turn);
};

struct mr_turn_line {
    struct mr_list waiting;
    size_t free_turns; /* how many more replies may be in the making */
};

struct mr_turns {
    const struct mr_admin_subject *subject;
    struct mr_admin_clients *clients;
    struct mr_turn_line lists, pages; /* see MR_ADMIN_ROUTE_LIST and MR_ADMIN_ROUTE_PAGE */
    size_t waiting;
    struct event *retry;
    bool is_closed;
};

/* False if memory ran out. */
bool mr_turns_init(struct mr_turns *turns, struct event_base *base,
                   const struct mr_admin_subject *subject, struct mr_admin_clients *clients);

/* Takes one that is all zero too. */
void mr_turns_free(struct mr_turns *turns);

/* Has `start` called, perhaps at once. False, with no call, if too many wait. */
bool mr_turns_ask(struct mr_turns *turns, struct mr_turn_line *line, struct mr_turn *turn);

/* Once the reply is being sent. Takes a turn that was never asked for too. */
void mr_turns_end(struct mr_turns *turns, struct mr_turn *turn);

/* From now on nothing waits, so that every request is answered before the listener stops. */
void mr_turns_close(struct mr_turns *turns);

#endif
