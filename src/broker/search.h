/* A walk over a source, with the conditions of an operator's query. */
#ifndef MR_BROKER_SEARCH_H
#define MR_BROKER_SEARCH_H

#include "base/map.h"
#include "broker/messages.h"
#include "message/selector.h"

struct mr_search {
    struct mr_walk walk; /* its destination is pinned */
    struct mr_sink viewer;
    struct mr_access *access; /* keeps the viewer's user; or NULL */
    struct mr_selector *selector;
    struct mr_buffer id_texts; /* each ends in a NUL */
    struct mr_map ids;         /* into id_texts */
    struct mr_buffer keys;     /* in order */
    size_t next_key;           /* the first that the walk has not passed */
};

/* What checks an operator's rights as a connection's are checked. It holds nothing. */
struct mr_sink mr_operator_sink(struct mr_shared *shared, const struct mr_operator *by);

/* Gives it pinned. */
mr_status mr_source_find(struct mr_shared *shared, const struct mr_source *source,
                         struct mr_destination **out);

/* Copies the query. A search that `reads` finds only what its operator may read. */
mr_status mr_search_open(struct mr_shared *shared, const struct mr_query *query, bool reads,
                         struct mr_search **out);

/* Takes NULL too. */
void mr_search_close(struct mr_search *search);

/* Turns the walk's page. If keys are given, it leaps to the next of them. */
mr_status mr_search_turn(struct mr_search *search);

bool mr_search_matches(struct mr_search *search, const struct mr_walked *message);

#endif
