/* The routes that list, send and act on messages, and those of jobs. */
#ifndef MR_ADMIN_MESSAGES_H
#define MR_ADMIN_MESSAGES_H

#include "admin/api.h"

typedef mr_status mr_admin_answer(struct mr_admin_call *call);

/* ---- messages.c */

mr_admin_answer mr_admin_browse, mr_admin_export, mr_admin_body, mr_admin_send, mr_admin_import,
    mr_admin_purge, mr_admin_delete, mr_admin_pause, mr_admin_resume;

/* The arguments that name a source, for mr_admin_unpack. Check them afterwards. */
#define MR_SOURCE_USAGE  "a destination, or a clientId and a durableName"
#define MR_SOURCE_FORMAT "s?s, s?s, s?s"
#define MR_SOURCE_TARGETS(source)                                                                  \
    "destination", &(source)->destination, "clientId", &(source)->client_id, "durableName",        \
        &(source)->durable_name

mr_status mr_admin_check_source(const struct mr_admin_call *call, const struct mr_source *source);

/* Each of these adds a condition to the query, unless the text is NULL. */
mr_status mr_admin_choose_state(struct mr_query *query, const char *text);
mr_status mr_admin_choose_key(struct mr_query *query, const char *text);
mr_status mr_admin_choose_id(struct mr_query *query, const char *text);

void mr_admin_free_query(struct mr_query *query);

/* ---- jobs.c */

mr_admin_answer mr_admin_move, mr_admin_copy, mr_admin_remove, mr_admin_retry, mr_admin_backup,
    mr_admin_jobs, mr_admin_cancel;

#endif
