/* Both directions of each extension lie side by side, so that they cannot drift apart. */
#include "stomp/codec/extension.h"

#include "base/error.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *const actions[] = {
    [MR_REQUEST_CREDIT] = "credit",
    [MR_REQUEST_UNSUBSCRIBE] = "unsubscribe",
    [MR_REQUEST_DELETE_DURABLE] = "delete-durable",
    [MR_REQUEST_SETTLE] = "settle",
    [MR_REQUEST_PREFETCH] = "prefetch",
    [MR_REQUEST_PULL] = "pull",
    [MR_REQUEST_PAUSE] = "pause",
    [MR_REQUEST_FLUSH] = "flush",
    [MR_REQUEST_CREATE_TEMPORARY] = "create-temporary",
    [MR_REQUEST_DELETE_TEMPORARY] = "delete-temporary",
    [MR_REQUEST_RECORD] = "record",
    [MR_REQUEST_RECALL] = "recall",
    [MR_REQUEST_SKIP] = "skip",
    [MR_REQUEST_UNSKIP] = "unskip",
};

static const char *const outcomes[] = {
    [MR_CONSUMED] = "consumed", [MR_RECEIVED] = "received", [MR_EXTENDED] = "extended",
    [MR_FAILED] = "failed",     [MR_REJECTED] = "rejected", [MR_EXPIRED] = "expired",
    [MR_RELEASED] = "released", [MR_QUEUED] = "queued",
};

static mr_status read_choice(const struct mr_stomp_frame *frame, const char *name,
                             const char *const *choices, size_t count, int *out)
{
    struct mr_text value = mr_stomp_find(frame, name);
    for (size_t i = 0; i < count; i++) {
        if (choices[i] && mr_text_equal(value, mr_text_of(choices[i]))) {
            *out = (int)i;
            return MR_OK;
        }
    }
    return mr_fail(MR_EINVAL, "the %s header cannot be '%.*s'", name, MR_TEXT_ARGS(value));
}

static bool read_number(const struct mr_stomp_frame *frame, const char *name, int64_t least,
                        int64_t *out)
{
    return mr_stomp_number(name, mr_stomp_find(frame, name), least, INT64_MAX, out) == MR_OK;
}

struct mr_stomp_dialect mr_stomp_offered_dialect(const struct mr_stomp_frame *frame)
{
    bool extended =
        mr_text_equal(mr_stomp_find(frame, MR_STOMP_EXTENSION), MR_STOMP_EXTENSION_VERSION);
    int64_t level;
    return (struct mr_stomp_dialect){
        MR_STOMP_1_2, extended,
        extended && mr_text_to_int(mr_stomp_find(frame, MR_STOMP_LEVEL), &level) && level >= 2};
}

bool mr_stomp_is_control(enum mr_request_kind kind)
{
    return (size_t)kind < COUNT(actions) && actions[kind];
}

static bool has_cause(enum mr_outcome outcome)
{
    return outcome == MR_FAILED || outcome == MR_REJECTED;
}

static void add_settlement(struct mr_stomp_writer writer, const struct mr_settlement *settlement)
{
    mr_stomp_add(writer, "outcome", mr_text_of(outcomes[settlement->outcome]));
    mr_stomp_add_number(writer, "first", (int64_t)settlement->first);
    mr_stomp_add_number(writer, "last", (int64_t)settlement->last);
    if (settlement->outcome == MR_EXTENDED)
        mr_stomp_add_number(writer, "duration", settlement->duration);
    if (has_cause(settlement->outcome))
        mr_stomp_add(writer, "cause", mr_text_cut(mr_text_of(settlement->cause), MR_ERROR_SIZE));
}

static mr_status read_settlement(const struct mr_stomp_frame *frame, struct mr_settlement *out)
{
    int outcome;
    int64_t first = 0, last = 0, duration = 0;
    if (read_choice(frame, "outcome", outcomes, COUNT(outcomes), &outcome) != MR_OK ||
        !read_number(frame, "first", 0, &first) || !read_number(frame, "last", 0, &last) ||
        !read_number(frame, "duration", 0, &duration))
        return MR_EINVAL;
    *out = (struct mr_settlement){(uint64_t)first, (uint64_t)last, outcome, .duration = duration};
    if (has_cause(out->outcome))
        out->cause = mr_stomp_find(frame, "cause").data;
    return MR_OK;
}

static void add_credit_request(struct mr_stomp_writer writer,
                               const struct mr_credit_request *credit)
{
    mr_stomp_add_number(writer, "position", (int64_t)credit->amounts.position);
    mr_stomp_add_number(writer, "wanted", (int64_t)credit->amounts.wanted);
    mr_stomp_add_number(writer, "needed", (int64_t)credit->amounts.needed);
    mr_stomp_add(writer, "name", credit->destination);
    mr_stomp_add_flag(writer, "persistent", credit->persistent);
}

static mr_status read_credit_request(const struct mr_stomp_frame *frame,
                                     struct mr_credit_request *out)
{
    int64_t position = 0, wanted = 0, needed = 0;
    *out = (struct mr_credit_request){.destination = mr_stomp_find(frame, "name")};
    if (mr_stomp_number("position", mr_stomp_find(frame, "position"), 0, INT64_MAX / 2,
                        &position) != MR_OK ||
        mr_stomp_number("wanted", mr_stomp_find(frame, "wanted"), 0, UINT32_MAX, &wanted) !=
            MR_OK ||
        mr_stomp_number("needed", mr_stomp_find(frame, "needed"), 0, UINT32_MAX, &needed) !=
            MR_OK ||
        mr_stomp_flag("persistent", mr_stomp_get(frame, MR_STOMP_HEADER_PERSISTENT),
                      &out->persistent) != MR_OK)
        return MR_EINVAL;
    out->amounts = (struct mr_credit_amounts){(uint64_t)position, (size_t)wanted, (size_t)needed};
    return needed == 0 || out->destination.data ? MR_OK
                                                : mr_fail(MR_EINVAL, "the name header is missing");
}

void mr_stomp_add_control(struct mr_stomp_writer writer, const struct mr_request *request)
{
    mr_stomp_add(writer, "action", mr_text_of(actions[request->kind]));
    switch (request->kind) {
    case MR_REQUEST_CREDIT:
        add_credit_request(writer, request->credit);
        break;
    case MR_REQUEST_SETTLE:
        add_settlement(writer, &request->settlement);
        break;
    case MR_REQUEST_UNSUBSCRIBE:
        if (request->last_seen != MR_ALL_SEEN)
            mr_stomp_add_number(writer, "last-seen", (int64_t)request->last_seen);
        break;
    case MR_REQUEST_FLUSH:
        break;
    case MR_REQUEST_PREFETCH:
    case MR_REQUEST_PULL:
    case MR_REQUEST_PAUSE:
        mr_stomp_add_number(writer, "amount", request->amount);
        break;
    case MR_REQUEST_RECORD:
        mr_stomp_add(writer, "name", request->record->key);
        mr_stomp_add_number(writer, "content-length", (int64_t)request->record->value.size);
        break;
    default:
        mr_stomp_add(writer, "name", mr_text_of(request->name));
    }
}

mr_status mr_stomp_read_control(const struct mr_stomp_frame *frame, struct mr_request *request,
                                union mr_stomp_control_details *details)
{
    int kind;
    if (read_choice(frame, "action", actions, COUNT(actions), &kind) != MR_OK)
        return MR_EINVAL;
    request->kind = kind;
    int64_t last_seen = -1;
    switch (request->kind) {
    case MR_REQUEST_CREDIT:
        request->credit = &details->credit;
        return read_credit_request(frame, &details->credit);
    case MR_REQUEST_SETTLE:
        return read_settlement(frame, &request->settlement);
    case MR_REQUEST_UNSUBSCRIBE:
        if (!read_number(frame, "last-seen", 0, &last_seen))
            return MR_EINVAL;
        request->last_seen = last_seen < 0 ? MR_ALL_SEEN : (uint64_t)last_seen;
        return MR_OK;
    case MR_REQUEST_FLUSH:
        return MR_OK;
    case MR_REQUEST_PREFETCH:
    case MR_REQUEST_PULL:
    case MR_REQUEST_PAUSE:
        request->amount = 0;
        return read_number(frame, "amount", -1, &request->amount) ? MR_OK : MR_EINVAL;
    case MR_REQUEST_RECORD:
        details->record =
            (struct mr_record){mr_stomp_find(frame, "name"), frame->body, .is_private = true};
        request->record = &details->record;
        return MR_OK;
    default:
        request->name = mr_stomp_find(frame, "name").data;
        return request->name ? MR_OK : mr_fail(MR_EINVAL, "the name header is missing");
    }
}

void mr_stomp_add_credit(struct mr_stomp_writer writer, const struct mr_credit *credit)
{
    mr_stomp_add(writer, "action", MR_TEXT("grant"));
    mr_stomp_add_number(writer, "limit", (int64_t)credit->limit);
    mr_stomp_add_number(writer, "standing", (int64_t)credit->standing);
}

bool mr_stomp_read_credit(const struct mr_stomp_frame *frame, struct mr_credit *out)
{
    int64_t limit = 0, standing = 0;
    bool is_grant = mr_text_equal(mr_stomp_find(frame, "action"), MR_TEXT("grant")) &&
                    read_number(frame, "limit", 0, &limit) &&
                    read_number(frame, "standing", 0, &standing);
    *out = (struct mr_credit){(uint64_t)limit, (size_t)standing};
    return is_grant;
}

void mr_stomp_add_pause(struct mr_stomp_writer writer, const struct mr_pause *pause)
{
    mr_stomp_add(writer, "name", mr_text_of(pause->destination));
    mr_stomp_add_flag(writer, "paused", pause->paused);
    mr_stomp_add(writer, "reason", mr_text_of(pause->reason));
    mr_stomp_add_number(writer, "timeout", pause->timeout);
}

mr_status mr_stomp_read_pause(const struct mr_stomp_frame *frame, struct mr_pause *out)
{
    const char *reason = mr_stomp_find(frame, "reason").data;
    *out = (struct mr_pause){.paused = mr_stomp_find(frame, "paused").data != NULL,
                             .destination = mr_stomp_find(frame, "name").data,
                             .reason = reason ? reason : "the destination is full"};
    if (!out->destination)
        return mr_fail(MR_EPROTOCOL, "a PAUSE frame has no name header");
    return read_number(frame, "timeout", INT64_MIN, &out->timeout) ? MR_OK : MR_EPROTOCOL;
}

void mr_stomp_add_status(struct mr_stomp_writer writer, mr_status status)
{
    mr_stomp_add(writer, "millrace-status", mr_text_of(mr_status_name(status)));
}

mr_status mr_stomp_read_status(const struct mr_stomp_frame *frame)
{
    struct mr_text name = mr_stomp_find(frame, "millrace-status");
    for (mr_status status = MR_EFAILED; status <= MR_ENOCONSUMER; status++)
        if (mr_text_equal(name, mr_text_of(mr_status_name(status))))
            return status;
    return MR_EFAILED;
}
