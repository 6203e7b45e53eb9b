#include "broker/inspect.h"

#include "broker/state.h"

bool mr_core_store_is_failing(const struct mr_core *core)
{
    return core->shared.journal.failing;
}

void mr_core_report(struct mr_core *core, struct mr_core_report *out)
{
    *out = (struct mr_core_report){
        .memory_used = core->shared.memory.used,
        .memory_limit = core->shared.memory.limit,
        .memory_waiting = core->shared.memory.in_blocked_sends,
        .has_store = core->shared.has_store,
        .store_failing = core->shared.journal.failing,
        .store_size = core->shared.journal.size,
        .store_limit = core->shared.options.store_limit,
        .commits = core->shared.journal.commits,
        .kept_writes = core->shared.journal.kept_count,
        .failed_commits = core->shared.journal.failed_commits,
        .damaged_messages = core->shared.journal.damaged,
        .destinations = mr_registry_count(core->shared.registry),
        .retained_messages = core->shared.retained.count,
        .retained_size = core->shared.retained.bytes,
        .records_size = core->shared.records.bytes,
        .refused_by_limit = core->shared.refused_by_limit,
        .slow_consumers_disconnected = core->shared.slow_consumers_disconnected,
    };
    mr_conn_table_count(core->connections, &out->connections, &out->refused_logins);
}

size_t mr_core_share_for_replies(const struct mr_core *core)
{
    return mr_memory_reserve(&core->shared.memory) / 2;
}

void mr_core_count_slow_reader(struct mr_core *core)
{
    mr_shared_refuse(&core->shared,
                     mr_fail(MR_EFULL, "a slow reader of the admin listener is closed: replies "
                                       "hold their share of memoryLimit, and another one waits"));
}

mr_status mr_core_each_destination(struct mr_core *core,
                                   void (*visit)(const struct mr_destination_report *, void *),
                                   void *context)
{
    struct mr_buffer all = {0};
    mr_registry_list(core->shared.registry, (struct mr_text){0}, &all);
    for (size_t i = 0; i < mr_buffer_count(&all, struct mr_destination *); i++) {
        struct mr_destination *destination = mr_buffer_items(&all, struct mr_destination *)[i];
        struct mr_destination_report report;
        mr_destination_report(destination, &report);
        visit(&report, context);
        mr_destination_release(destination);
    }
    mr_status status = all.failed ? mr_out_of_memory() : MR_OK;
    mr_buffer_free(&all);
    return status;
}

mr_status mr_core_each_retained(struct mr_core *core, const char *names,
                                void (*visit)(const struct mr_payload *, void *), void *context)
{
    struct mr_buffer topics = {0};
    mr_registry_list(core->shared.registry, mr_text_of(names), &topics);
    for (size_t i = 0; i < mr_buffer_count(&topics, struct mr_destination *); i++) {
        struct mr_destination *topic = mr_buffer_items(&topics, struct mr_destination *)[i];
        mr_wakes_hold();
        struct mr_payload *retained = mr_destination_retained(topic);
        mr_wakes_release();
        if (retained)
            visit(retained, context);
        mr_payload_release(retained);
        mr_destination_release(topic);
    }
    mr_status status = topics.failed ? mr_out_of_memory() : MR_OK;
    mr_buffer_free(&topics);
    return status;
}

mr_status mr_core_each_consumer(struct mr_core *core,
                                void (*visit)(const struct mr_consumer_report *, void *),
                                void *context)
{
    return mr_conn_table_each_consumer(core->connections, visit, context);
}

mr_status mr_core_each_connection(struct mr_core *core,
                                  void (*visit)(const struct mr_connection_report *, void *),
                                  void *context)
{
    return mr_conn_table_each_connection(core->connections, visit, context);
}
