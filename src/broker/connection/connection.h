/* What the layer above sees of the broker's connections: their table. Hold no lock. */
#ifndef MR_BROKER_CONNECTION_CONNECTION_H
#define MR_BROKER_CONNECTION_CONNECTION_H

#include "broker/registry/registry.h"

struct mr_conn_table;

/* NULL if memory ran out. */
struct mr_conn_table *mr_conn_table_create(struct mr_shared *shared);

/* Takes NULL too. */
void mr_conn_table_destroy(struct mr_conn_table *table);

/* Takes the users that logins are checked against from now on. */
void mr_conn_table_set_access(struct mr_conn_table *table, struct mr_access *access);

/* Applies the current users to open connections, and closes any that has lost a right in use. */
void mr_conn_table_review_rights(struct mr_conn_table *table);

mr_status mr_conn_table_open(struct mr_conn_table *table, const struct mr_link_origin *origin,
                             const struct mr_link_events *events, void *context,
                             struct mr_link **out);

/* For a link from mr_conn_table_open that has logged in: see guest.h. */
const char *mr_conn_user_name(struct mr_link *link);
mr_status mr_conn_check_send(struct mr_link *link, struct mr_text destination);
bool mr_conn_holds_a_delivery(struct mr_link *link);

/* The most that a network client's headers and properties may take, and the error for more. */
size_t mr_conn_header_limit(const struct mr_shared *shared);
mr_status mr_conn_refuse_headers(struct mr_shared *shared, size_t size);

/* Refuses a name that the broker keeps for itself, and at which no message may wait. */
mr_status mr_conn_check_target(struct mr_text name);

/* Closes a connection for an operator. `id` is from a report. */
mr_status mr_conn_table_close(struct mr_conn_table *table, uint64_t id);

/* See mr_core_is_returning. */
bool mr_conn_table_is_returning(struct mr_conn_table *table, const char *client_id);

/* The two halves of a stop: see mr_core_announce_stop. */
void mr_conn_table_announce_stop(struct mr_conn_table *table);
void mr_conn_table_lose_all(struct mr_conn_table *table);

/* Unpins the destinations that connections have sent to, so that a sweep may remove them. */
void mr_conn_table_forget_targets(struct mr_conn_table *table);

void mr_conn_table_count(struct mr_conn_table *table, uint64_t *open, uint64_t *refused_logins);

/* Counts the messages that all connections have sent, closed ones too. */
mr_status mr_conn_table_count_sent(struct mr_conn_table *table, uint64_t *out);

mr_status mr_conn_table_each_connection(struct mr_conn_table *table,
                                        void (*visit)(const struct mr_connection_report *, void *),
                                        void *context);
mr_status mr_conn_table_each_consumer(struct mr_conn_table *table,
                                      void (*visit)(const struct mr_consumer_report *, void *),
                                      void *context);

/* XA branches. */

struct mr_branches;

struct mr_branches *mr_conn_table_branches(const struct mr_conn_table *table);

/* At the start: the first says if the store's queue is theirs, and the second then reads it. */
bool mr_branches_adopt(struct mr_branches *branches, const struct mr_stored_queue *queue);
mr_status mr_branches_load(struct mr_branches *branches, struct mr_store *store);

/* Once the journal has stopped: lets go of all that they hold. Hold wakes. */
void mr_branches_close(struct mr_branches *branches);

/* Visits those that are prepared, or that an operator has decided. */
mr_status mr_branches_each(struct mr_branches *branches,
                           void (*visit)(const struct mr_branch_report *, void *), void *context);

#endif
