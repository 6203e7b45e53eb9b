/* Records: state that an adapter or a client commits with messages. Hold the connection's lock. */
#include "broker/connection/requests.h"
#include "broker/connection/transaction.h"

#define IDENTITY_KEY MR_TEXT("broker/id")

/* A private key starts with its user's name, so that no other can reach it. */
static bool write_key(struct mr_buffer *to, const struct mr_conn *conn, struct mr_text key,
                      bool is_private)
{
    if (is_private)
        mr_buffer_printf(to, "user/%s%c", conn->sink.user_name ? conn->sink.user_name : "", '\0');
    return mr_buffer_append(to, key.data, key.size) && !to->failed;
}

/* A user's private records and its sessions have a share each. The broker's own have no owner. */
static bool write_owner(struct mr_buffer *to, const struct mr_conn *conn,
                        const struct mr_record *record)
{
    if (conn->trusted || (!record->is_private && mr_text_equal(record->key, IDENTITY_KEY)))
        return true;
    return mr_buffer_printf(to, "%c%s", record->is_private ? 'p' : 's',
                            conn->sink.user_name ? conn->sink.user_name : "");
}

static mr_status make_payload(const struct mr_conn *conn, const struct mr_record *record,
                              struct mr_payload **out)
{
    if (record->key.size == 0)
        return mr_fail(MR_EINVAL, "a record needs a key");
    struct mr_buffer key = {0}, owner = {0};
    bool has_names =
        write_key(&key, conn, record->key, record->is_private) && write_owner(&owner, conn, record);
    struct mr_draft draft = {
        .envelope.traits = MR_TRAIT_PERSISTENT,
        .fields = {[MR_FIELD_DESTINATION] = mr_buffer_text(&key), [MR_FIELD_BODY] = record->value}};
    if (owner.size > 0)
        draft.fields[MR_FIELD_RECORD_OWNER] = mr_buffer_text(&owner);
    mr_status status = has_names ? mr_payload_create(&draft, out) : mr_out_of_memory();
    mr_buffer_free(&owner);
    mr_buffer_free(&key);
    return status;
}

mr_status mr_record_apply(struct mr_update *update, struct mr_payload *record)
{
    bool removes = mr_payload_field(record, MR_FIELD_BODY).size == 0;
    return mr_update_change_record(update, &update->shared->records,
                                   mr_payload_field(record, MR_FIELD_DESTINATION),
                                   removes ? NULL : record, true);
}

mr_status mr_record_locked(struct mr_operation *operation, uint64_t transaction,
                           const struct mr_record *record)
{
    struct mr_transaction *inside = NULL;
    mr_status status =
        transaction ? mr_transaction_find(operation->conn, transaction, &inside) : MR_OK;
    if (status != MR_OK)
        return status;
    struct mr_payload *payload = NULL;
    operation->update.refusable = true;
    status = make_payload(operation->conn, record, &payload);
    if (status == MR_OK)
        status = inside ? mr_transaction_add_record(inside, payload)
                        : mr_record_apply(&operation->update, payload);
    mr_payload_release(payload);
    if (status != MR_OK && inside)
        mr_transaction_fail(inside, mr_last_error());
    return status;
}

static void tell(const struct mr_conn *conn, const char *name, struct mr_text value)
{
    if (conn->sink.events->record)
        conn->sink.events->record(conn->sink.context,
                                  &(struct mr_record){mr_text_of(name), value, .is_private = true});
}

/* Connections that ask together make the same id, and each waits for a commit of its own. */
static mr_status make_identity(struct mr_operation *operation)
{
    const struct mr_shared *shared = operation->update.shared;
    const uint64_t parts[] = {(uint64_t)shared->sequence.first, (uintptr_t)shared};
    char id[MR_DECIMAL_SIZE];
    char *end = mr_write_decimal(id, mr_hash((struct mr_text){(const char *)parts, sizeof parts}));
    struct mr_record record = {IDENTITY_KEY, .value = {id, (size_t)(end - id)}};
    tell(operation->conn, "", record.value);
    return mr_record_locked(operation, 0, &record);
}

mr_status mr_recall_locked(struct mr_operation *operation, const char *name)
{
    struct mr_buffer key = {0};
    bool is_open = false;
    bool has_key = write_key(&key, operation->conn, *name ? mr_text_of(name) : IDENTITY_KEY, *name);
    struct mr_payload *record =
        has_key ? mr_records_get(&operation->update.shared->records, mr_buffer_text(&key), &is_open)
                : NULL;
    mr_buffer_free(&key);

    mr_status status = MR_OK;
    if (!has_key)
        status = mr_out_of_memory();
    else if (!*name && (!record || is_open))
        status = make_identity(operation);
    else
        tell(operation->conn, name, record ? mr_payload_field(record, MR_FIELD_BODY) : MR_TEXT(""));
    mr_payload_release(record);
    return status;
}
