/* The public face of src/admin. An mr_report is that folder's JSON object under an opaque name. */
#include <millrace/operate.h>

#include "admin/report.h"
#include "base/error.h"
#include "broker/inspect.h"
#include "embed/broker.h"

mr_status mr_broker_report(mr_broker *broker, mr_report **out)
{
    struct mr_admin_subject subject = mr_broker_subject(broker);
    struct mr_snapshot snapshot;
    mr_status status = mr_report_take(&subject, MR_REPORT_WHOLE, NULL, &snapshot);
    if (status != MR_OK)
        return status;
    json_t *report = mr_snapshot_unpack_all(&snapshot);
    mr_snapshot_free(&snapshot);
    if (!report)
        return mr_out_of_memory();
    *out = (mr_report *)report;
    return MR_OK;
}

void mr_report_destroy(mr_report *report)
{
    json_decref((json_t *)report);
}

size_t mr_report_count(const mr_report *report, const char *part)
{
    const json_t *items = json_object_get((const json_t *)report, part);
    return json_is_object(items) ? 1 : json_array_size(items);
}

static const json_t *value_at(const mr_report *report, const char *part, size_t index,
                              const char *key)
{
    const json_t *items = json_object_get((const json_t *)report, part);
    return json_object_get(
        json_is_object(items) && index == 0 ? items : json_array_get(items, index), key);
}

mr_status mr_report_number(const mr_report *report, const char *part, size_t index, const char *key,
                           int64_t *out)
{
    if (!mr_json_to_number(value_at(report, part, index, key), out))
        return mr_fail(MR_ENOTFOUND, "the report has no number at %s[%zu].%s", part, index, key);
    return MR_OK;
}

const char *mr_report_text(const mr_report *report, const char *part, size_t index, const char *key)
{
    return json_string_value(value_at(report, part, index, key));
}

mr_status mr_report_json(const mr_report *report, char **out)
{
    struct mr_buffer text = {0};
    if (!mr_json_write((const json_t *)report, &text)) {
        mr_buffer_free(&text);
        return mr_out_of_memory();
    }
    *out = text.data;
    return MR_OK;
}

static mr_status take_core(mr_broker *broker, struct mr_core **out)
{
    struct mr_admin_subject subject = mr_broker_subject(broker);
    return mr_subject_core(&subject, out);
}

static mr_status release_with(struct mr_core *core, mr_status status)
{
    mr_core_release(core);
    return status;
}

mr_status mr_broker_purge(mr_broker *broker, const char *destination, uint64_t *purged)
{
    struct mr_core *core;
    uint64_t unwanted;
    mr_status status = take_core(broker, &core);
    if (status != MR_OK)
        return status;
    return release_with(core, mr_core_purge(core, destination, purged ? purged : &unwanted));
}

mr_status mr_broker_delete(mr_broker *broker, const char *destination)
{
    struct mr_core *core;
    mr_status status = take_core(broker, &core);
    return status == MR_OK ? release_with(core, mr_core_delete(core, destination)) : status;
}

mr_status mr_broker_retry(mr_broker *broker, const char *destination, uint64_t limit,
                          uint64_t *moved)
{
    struct mr_core *core;
    uint64_t unwanted;
    mr_status status = take_core(broker, &core);
    if (status != MR_OK)
        return status;
    return release_with(
        core, mr_core_retry_dead_letters(core, destination, limit, moved ? moved : &unwanted));
}

mr_status mr_broker_disconnect(mr_broker *broker, uint64_t connection)
{
    struct mr_core *core;
    mr_status status = take_core(broker, &core);
    return status == MR_OK ? release_with(core, mr_core_close_connection(core, connection))
                           : status;
}

mr_status mr_broker_backup(mr_broker *broker, const char *folder)
{
    struct mr_core *core;
    mr_status status = take_core(broker, &core);
    return status == MR_OK ? release_with(core, mr_core_backup(core, folder)) : status;
}
