/*
 * A connection's consumers, or its producers. They are found by id, and listed by session because
 * a session that closes takes its parts along unannounced. Zero is an empty set. It is not locked.
 */
#ifndef MR_OPENWIRE_SERVER_PARTS_H
#define MR_OPENWIRE_SERVER_PARTS_H

#include "base/list.h"
#include "base/map.h"
#include "openwire/codec/codec.h"

/* Names a part within its connection. */
struct mr_ow_key {
    int64_t session, value;
};

struct mr_ow_part {
    struct mr_ow_key key;
    struct mr_list node;
};

struct mr_ow_parts {
    struct mr_map by_key;
    struct mr_idmap by_session; /* to the head of a list, which is never empty */
};

static inline struct mr_ow_key mr_ow_key_of(const struct mr_ow_id *id)
{
    return (struct mr_ow_key){id->session, id->value};
}

void *mr_ow_parts_find(const struct mr_ow_parts *parts, struct mr_ow_key key);

/* The part's key must be new. False if memory ran out. */
bool mr_ow_parts_add(struct mr_ow_parts *parts, struct mr_ow_part *part);

void mr_ow_parts_remove(struct mr_ow_parts *parts, struct mr_ow_part *part);

/*
 * Makes `to` the list of the parts that go with this consumer, producer, session or connection, and
 * removes them. After a connection's the set holds no memory.
 */
void mr_ow_parts_take(struct mr_ow_parts *parts, const struct mr_ow_id *owner, struct mr_list *to);

#endif
