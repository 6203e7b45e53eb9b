#include "broker/connection/operation.h"

#include <stdlib.h>

static void answer_locked(struct mr_operation *operation, mr_status status)
{
    if (operation->then_first)
        operation->then(operation, status);
    mr_conn_answer_locked(operation->conn, operation->token, status);
    if (operation->then && !operation->then_first)
        operation->then(operation, status);
}

static void on_done(void *context, mr_status status)
{
    struct mr_operation *operation = context;
    struct mr_conn *conn = operation->conn;
    mr_conn_lock_for_store(conn);
    answer_locked(operation, status);
    conn->unfinished--;
    mr_conn_check_finished_locked(conn);
    pthread_mutex_unlock(&conn->lock);
    mr_lane_release(&conn->sink.lane);
    free(operation);
}

void mr_operation_finish(struct mr_operation *operation)
{
    struct mr_conn *conn = operation->conn;
    struct mr_update *update = &operation->update;
    if (mr_update_is_empty(update) && !operation->token && !operation->then)
        return;
    update->owner = conn;
    update->awaited = operation->token != 0;
    update->keeps_order =
        update->awaited && (conn->unfinished > 0 || !mr_shared_holds_store(update->shared));

    struct mr_operation *kept = NULL;
    if (mr_update_prepare(update)) {
        kept = malloc(sizeof *kept);
        update->fell_short |= !kept;
    }
    if (kept) {
        *kept = *operation;
        update->done = on_done;
        update->context = kept;
    }
    mr_status status;
    bool is_in_store = mr_update_submit(update, &status);
    if (is_in_store && kept) {
        /* on_done cannot run first, since it needs the lock that is held here. */
        mr_lane_retain(&conn->sink.lane);
        conn->unfinished++;
        return;
    }
    free(kept);
    answer_locked(operation, is_in_store ? mr_out_of_memory() : status);
}
