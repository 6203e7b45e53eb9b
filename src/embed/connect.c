/* mr_connect: picks the link for a URI's scheme, and hands it to the client, which knows none. */
#include <stdlib.h>

#include "base/error.h"
#include "client/connect.h"
#include "embed/broker.h"
#include "embed/drain.h"
#include "settings/settings.h"
#include "stomp/stomp.h"
#include "vm/vm.h"

struct local {
    struct mr_broker_use use;
    struct mr_local_connection listed;
    bool async;
};

static mr_status open_remote(void *context, const struct mr_link_events *events,
                             void *events_context, struct mr_link **out)
{
    const char *const *uri = context;
    return mr_stomp_open_link(*uri, events, events_context, out);
}

static mr_status open_local(void *context, const struct mr_link_events *events,
                            void *events_context, struct mr_link **out)
{
    const struct local *local = context;
    return mr_vm_open(local->use.core, local->async, events, events_context, out);
}

static void leave_local(void *context)
{
    struct local *local = context;
    mr_local_connection_remove(&local->listed);
    mr_broker_use_end(&local->use);
    free(local);
}

static mr_status connect_local(const char *name, const struct mr_connection_options *options,
                               struct mr_connection_parts *parts, mr_connection **out)
{
    struct local *local = malloc(sizeof *local);
    if (!local)
        return mr_out_of_memory();
    local->async = options->async;
    mr_status status = mr_broker_use_begin(name, options, &local->use);
    if (status != MR_OK) {
        free(local);
        return status;
    }
    parts->timers = mr_core_timers(local->use.core);
    parts->open_link = open_local;
    parts->on_gone = leave_local;
    parts->context = local;
    local->listed.core = local->use.core;
    mr_list_init(&local->listed.node);
    status = mr_connection_open(parts, out);
    if (status == MR_OK) {
        local->listed.connection = *out;
        mr_local_connection_add(&local->listed);
    }
    return status;
}

/* A failover URI's login and thread mode may be written on its first member. */
static mr_status read_options(const struct mr_uri *uri, struct mr_connection_options *options)
{
    mr_connection_options_init(options);
    mr_status status = mr_connection_options_read(options, uri);
    if (status == MR_OK && uri->member_count > 0)
        status = mr_connection_options_read(options, uri->members[0]);
    return status;
}

static mr_status connect_to(const char *text, const struct mr_uri *uri, mr_connection **out)
{
    struct mr_connection_options options;
    mr_status status = read_options(uri, &options);
    if (status != MR_OK)
        return status;
    struct mr_connection_parts parts = {
        .hello = {.user = options.user,
                  .password = options.password,
                  .client_id = options.client_id},
        .dispatch_async = options.dispatch_async,
        .optimized_dispatch = options.optimized_dispatch,
        .inline_budget = options.inline_budget,
        .repeats_sends = uri->member_count > 0,
        .prefetch = options.prefetch,
        .request_timeout = options.request_timeout,
    };
    if (strcmp(uri->scheme, "vm") == 0)
        return connect_local(uri->host, &options, &parts, out);

    if (uri->member_count > 0 || strcmp(uri->scheme, "stomp") == 0 ||
        strcmp(uri->scheme, "stomp+ssl") == 0) {
        parts.open_link = open_remote;
        parts.context = (void *)&text;
        return mr_connection_open(&parts, out);
    }
    return mr_fail(MR_EUNSUPPORTED,
                   "the client cannot connect to %.64s://; use vm, stomp, stomp+ssl or failover",
                   uri->scheme);
}

mr_status mr_connect(const char *uri, mr_connection **out)
{
    if (!out)
        return mr_fail(MR_EINVAL, "mr_connect needs a place for the connection");
    struct mr_uri *parsed;
    mr_status status = mr_uri_parse(uri, &parsed);
    if (status != MR_OK)
        return status;
    status = connect_to(uri, parsed, out);
    mr_uri_free(parsed);
    return status;
}
