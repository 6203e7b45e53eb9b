#include "whole/tenant.h"

#include "message/property.h"
#include "support/runner.h"

static void note_answer(struct tenant *tenant, bool counts, mr_status status)
{
    pthread_mutex_lock(&tenant->lock);
    tenant->answers += counts;
    tenant->failure = tenant->failure == MR_OK ? status : tenant->failure;
    pthread_cond_signal(&tenant->changed);
    pthread_mutex_unlock(&tenant->lock);
}

/* A subscription that is pulled has no `consumer`. */
static bool on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                       size_t count)
{
    struct tenant *tenant = context;
    const struct mr_delivery *last = &deliveries[count - 1];
    pthread_mutex_lock(&tenant->lock);
    tenant->last_tag = last->tag;
    tenant->delivered += count;
    struct mr_text body = mr_payload_field(last->payload, MR_FIELD_BODY);
    if (body.data)
        memcpy(&tenant->last_mark, body.data, sizeof tenant->last_mark);
    pthread_mutex_unlock(&tenant->lock);
    note_answer(tenant, !consumer, MR_OK);
    return true;
}

static void on_end(void *context, void *consumer)
{
    note_answer(context, !consumer, MR_OK);
}

static void on_confirm(void *context, uint64_t token)
{
    note_answer(context, token != 0, MR_OK);
}

static void on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    (void)reason;
    note_answer(context, token != 0, status);
}

static void on_pause(void *context, const struct mr_pause *pause)
{
    (void)context, (void)pause; /* it waits for its answers before it has sent much */
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    (void)state, (void)reason;
    struct tenant *tenant = context;
    pthread_mutex_lock(&tenant->lock);
    tenant->lost = true;
    pthread_mutex_unlock(&tenant->lock);
    note_answer(tenant, false, status);
}

static const struct mr_link_events events = {on_deliver, on_end,   on_confirm,
                                             on_fail,    on_pause, .state = on_state};

void tenant_open(struct tenant *tenant, struct mr_core *core, const char *client_id)
{
    *tenant =
        (struct tenant){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    struct mr_link_origin origin = {.protocol = "vm", .address = "a tenant", .trusted = true};
    assert_ok(mr_core_open_link(core, &origin, &events, tenant, &tenant->link));
    tenant_post(tenant, (struct mr_request){MR_REQUEST_CONNECT,
                                            .hello = &(struct mr_hello){.client_id = client_id}});
    assert_ok(tenant_wait(tenant));
}

void tenant_close(struct tenant *tenant)
{
    if (!tenant->link)
        return;
    mr_link_close(tenant->link);
    tenant->link = NULL;
    pthread_cond_destroy(&tenant->changed);
    pthread_mutex_destroy(&tenant->lock);
}

void tenant_post(struct tenant *tenant, struct mr_request request)
{
    tenant->last_token++;
    request.token = request.kind == MR_REQUEST_PULL ? 0 : tenant->last_token;
    mr_status status = mr_link_submit(tenant->link, &request);
    if (status != MR_OK)
        note_answer(tenant, true, status);
}

static void add_number(struct mr_buffer *packed, const char *name, int64_t number)
{
    mr_property_append(packed,
                       &(struct mr_property){mr_text_of(name), {MR_VALUE_LONG, .integer = number}});
}

void tenant_send(struct tenant *tenant, struct shipment shipment)
{
    static char body[LARGEST_BODY];
    memcpy(body, &shipment.mark, sizeof shipment.mark);
    struct mr_buffer properties = {0};
    if (shipment.repeat) {
        add_number(&properties, "AMQ_SCHEDULED_PERIOD", 1);
        add_number(&properties, "AMQ_SCHEDULED_REPEAT", shipment.repeat);
    }
    struct mr_draft draft = {
        .envelope.traits = shipment.persistent ? MR_TRAIT_PERSISTENT : 0,
        .fields = {[MR_FIELD_DESTINATION] = mr_text_of(shipment.to),
                   [MR_FIELD_PROPERTIES] = mr_buffer_text(&properties),
                   [MR_FIELD_BODY] = {body, shipment.size}},
    };
    struct mr_request request = {MR_REQUEST_SEND, .transaction = shipment.transaction};
    if (mr_payload_create(&draft, &request.payload) != MR_OK)
        ck_abort_msg("%s", mr_last_error());
    mr_buffer_free(&properties);
    tenant_post(tenant, request);
}

void tenant_subscribe(struct tenant *tenant, struct mr_subscribe_options options)
{
    options.consumer = options.prefetch == 0 ? NULL : tenant;
    tenant_post(tenant, (struct mr_request){MR_REQUEST_SUBSCRIBE,
                                            .subscription = ++tenant->last_subscription,
                                            .options = &options});
}

void tenant_settle(struct tenant *tenant, enum mr_outcome outcome, uint64_t transaction)
{
    pthread_mutex_lock(&tenant->lock);
    uint64_t tag = tenant->last_tag;
    pthread_mutex_unlock(&tenant->lock);
    tenant_post(tenant, (struct mr_request){MR_REQUEST_SETTLE, .transaction = transaction,
                                            .subscription = tenant->last_subscription,
                                            .settlement = {tag, tag, .outcome = outcome}});
}

mr_status tenant_wait(struct tenant *tenant)
{
    pthread_mutex_lock(&tenant->lock);
    while (tenant->answers < tenant->last_token && !tenant->lost)
        pthread_cond_wait(&tenant->changed, &tenant->lock);
    mr_status status = tenant->lost ? MR_ECLOSED : tenant->failure;
    tenant->failure = MR_OK;
    pthread_mutex_unlock(&tenant->lock);
    return status;
}

bool tenant_pull(struct tenant *tenant, int64_t timeout, uint32_t *mark)
{
    pthread_mutex_lock(&tenant->lock);
    uint64_t before = tenant->delivered;
    pthread_mutex_unlock(&tenant->lock);
    tenant_post(tenant, (struct mr_request){MR_REQUEST_PULL, .amount = timeout,
                                            .subscription = tenant->last_subscription});
    tenant_wait(tenant);
    pthread_mutex_lock(&tenant->lock);
    bool came = tenant->delivered > before;
    *mark = tenant->last_mark;
    pthread_mutex_unlock(&tenant->lock);
    return came;
}
