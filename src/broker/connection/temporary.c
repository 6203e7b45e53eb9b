/*
 * Temporary destinations belong to a connection, and go with it. Anyone may send to one, and only
 * its owner may read it. Hold the connection's lock.
 */
#include "broker/connection/requests.h"

static void announce_locked(struct mr_conn_table *table, struct mr_text name, bool exists)
{
    mr_list_each (watcher, &table->watchers, struct mr_conn, watcher_node)
        watcher->sink.events->temporary(watcher->sink.context, name.data, exists);
}

static mr_status add(struct mr_conn *conn, struct mr_text remote_name, struct mr_destination **out)
{
    struct mr_registry *registry = conn->sink.shared->registry;
    struct mr_name name;
    mr_name_split(remote_name, &name);
    mr_status status =
        mr_footprint_check(conn->sink.shared, "destination", conn->temporaries.count, false);
    if (status != MR_OK)
        return status;
    pthread_mutex_lock(&conn->table->lock);
    status = mr_registry_add_temporary(registry, &name, out);
    if (status == MR_OK && mr_map_put(&conn->temporaries, mr_destination_name(*out), *out)) {
        mr_list_remove(&conn->owner_node);
        mr_list_append(&conn->table->owners, &conn->owner_node);
        announce_locked(conn->table, mr_destination_name(*out), true);
    } else if (status == MR_OK) {
        mr_registry_delete_temporary(registry, remote_name);
        mr_destination_unpin(*out);
        status = mr_out_of_memory();
    }
    pthread_mutex_unlock(&conn->table->lock);
    return status;
}

static void delete_locked(struct mr_conn *conn, struct mr_destination *temporary)
{
    pthread_mutex_lock(&conn->table->lock);
    mr_map_remove(&conn->temporaries, mr_destination_name(temporary));
    announce_locked(conn->table, mr_destination_name(temporary), false);
    mr_registry_delete_temporary(conn->sink.shared->registry, mr_destination_name(temporary));
    mr_destination_unpin(temporary);
    pthread_mutex_unlock(&conn->table->lock);
}

static mr_status not_own(struct mr_conn *conn, struct mr_text remote, const struct mr_name *name)
{
    struct mr_destination *other;
    if (mr_registry_find(conn->sink.shared->registry, remote, &other) != MR_OK)
        return mr_fail(MR_ENOTFOUND, "the temporary destination %.*s does not exist, or no longer",
                       MR_TEXT_ARGS(name->whole));
    mr_destination_unpin(other);
    return mr_fail(MR_EDENIED, "%.*s belongs to another connection", MR_TEXT_ARGS(name->whole));
}

static mr_status find(struct mr_conn *conn, const struct mr_name *name, bool make,
                      struct mr_destination **out)
{
    if (name->scope == MR_SCOPE_PUBLIC || name->wildcard)
        return mr_fail(MR_EINVAL, "%.*s is not the name of one temporary destination",
                       MR_TEXT_ARGS(name->whole));
    struct mr_buffer remote = {0};
    if (name->scope == MR_SCOPE_OWN_TEMPORARY) {
        struct mr_text prefix = mr_name_prefix(MR_SCOPE_REMOTE_TEMPORARY, name->topic);
        mr_buffer_append(&remote, prefix.data, prefix.size);
        mr_buffer_append(&remote, conn->sink.made_id, strlen(conn->sink.made_id));
    }
    mr_buffer_append(&remote, name->whole.data, name->whole.size);

    mr_status status = MR_OK;
    *out = remote.failed ? NULL : mr_map_get(&conn->temporaries, mr_buffer_text(&remote));
    if (remote.failed)
        status = mr_out_of_memory();
    else if (!*out && make)
        status = add(conn, mr_buffer_text(&remote), out);
    else if (!*out)
        status = not_own(conn, mr_buffer_text(&remote), name);
    mr_buffer_free(&remote);
    return status;
}

mr_status mr_temporary_own_locked(struct mr_conn *conn, const struct mr_name *name,
                                  struct mr_destination **out)
{
    return find(conn, name, name->scope == MR_SCOPE_OWN_TEMPORARY, out);
}

static mr_status parse(const struct mr_conn *conn, const char *text, struct mr_name *name)
{
    return mr_name_parse(mr_text_of(text), (size_t)conn->sink.shared->options.max_name_length,
                         name);
}

mr_status mr_temporary_create_locked(struct mr_conn *conn, const char *name)
{
    struct mr_name parsed;
    struct mr_destination *temporary;
    mr_status status = parse(conn, name, &parsed);
    if (status != MR_OK)
        return status;
    if (parsed.scope == MR_SCOPE_REMOTE_TEMPORARY &&
        (mr_text_starts(parsed.path, MR_TEXT(MR_MADE_ID_PREFIX)) || strchr(name, ',')))
        return mr_fail(MR_EINVAL, "%s cannot be the name of a temporary destination", name);
    return find(conn, &parsed, true, &temporary);
}

mr_status mr_temporary_delete_locked(struct mr_conn *conn, const char *name)
{
    struct mr_name parsed;
    struct mr_destination *temporary;
    mr_status status = parse(conn, name, &parsed);
    if (status == MR_OK)
        status = find(conn, &parsed, false, &temporary);
    if (status == MR_OK)
        delete_locked(conn, temporary);
    return status;
}

void mr_temporary_delete_any_locked(struct mr_conn *conn)
{
    delete_locked(conn, mr_map_any(&conn->temporaries, &conn->leaving_cursor));
}

void mr_temporary_watch_locked(struct mr_conn *conn, bool watching)
{
    struct mr_conn_table *table = conn->table;
    pthread_mutex_lock(&table->lock);
    mr_list_remove(&conn->watcher_node);
    if (watching && conn->sink.events->temporary) {
        mr_list_append(&table->watchers, &conn->watcher_node);
        mr_list_each (owner, &table->owners, struct mr_conn, owner_node) {
            size_t cursor = 0;
            for (struct mr_destination *each; (each = mr_map_next(&owner->temporaries, &cursor));)
                conn->sink.events->temporary(conn->sink.context, mr_destination_name(each).data,
                                             true);
        }
    }
    pthread_mutex_unlock(&table->lock);
}

void mr_temporary_leave_locked(struct mr_conn *conn)
{
    pthread_mutex_lock(&conn->table->lock);
    mr_list_remove(&conn->owner_node);
    mr_map_free(&conn->temporaries);
    pthread_mutex_unlock(&conn->table->lock);
}
