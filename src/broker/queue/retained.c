#include "broker/queue/retained.h"

#include "message/property.h"

static mr_status make_replayed_form(struct mr_payload *payload, struct mr_payload **out)
{
    struct mr_buffer packed = {0};
    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    for (struct mr_property property;
         mr_property_next(&draft.fields[MR_FIELD_PROPERTIES], &property);)
        if (!mr_text_equal(property.name, MR_RETAIN_PROPERTY) &&
            !mr_text_equal(property.name, MR_RETAINED_PROPERTY))
            mr_property_append(&packed, &property);
    mr_property_append(&packed,
                       &(struct mr_property){MR_RETAINED_PROPERTY, {MR_VALUE_BOOL, .integer = 1}});
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&packed);
    mr_status status = packed.failed ? mr_out_of_memory() : mr_payload_derive(&draft, payload, out);
    mr_buffer_free(&packed);
    if (status == MR_OK) {
        (*out)->sequence = payload->sequence;
        (*out)->sender = payload->sender;
    }
    return status;
}

mr_status mr_retained_set_locked(struct mr_update *update, struct mr_destination *topic,
                                 struct mr_payload *payload)
{
    struct mr_payload *kept = NULL;
    if (topic->closed)
        return MR_OK;
    mr_status status =
        mr_payload_field(payload, MR_FIELD_BODY).size ? make_replayed_form(payload, &kept) : MR_OK;
    if (status == MR_OK)
        status =
            mr_update_change_record(update, &update->shared->retained, mr_destination_name(topic),
                                    kept, !topic->definition.temporary);
    mr_payload_release(kept);
    /* A scheduled or prepared send can no longer be refused, so it goes out unretained. */
    return status == MR_ELIMIT && (!update->refusable || update->promised) ? MR_OK : status;
}

struct mr_payload *mr_retained_get_locked(struct mr_destination *topic, bool *is_open)
{
    struct mr_records *retained = &topic->shared->retained;
    if (topic->definition.kind != MR_KIND_TOPIC || retained->count == 0)
        return NULL;
    struct mr_payload *payload = mr_records_get(retained, mr_destination_name(topic), is_open);
    int64_t expires = payload ? payload->envelope.expires : 0;
    if (expires <= 0 || expires > mr_timers_wall(topic->shared->timers))
        return payload;
    mr_payload_release(payload);
    topic->counts.expired += mr_records_remove(retained, mr_destination_name(topic)) == MR_OK;
    return NULL;
}

struct mr_payload *mr_destination_retained(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    struct mr_payload *payload = mr_retained_get_locked(destination, NULL);
    pthread_mutex_unlock(&destination->lock);
    return payload;
}

mr_status mr_destination_remove_retained(struct mr_destination *destination, uint64_t *count)
{
    mr_status status = MR_OK;
    pthread_mutex_lock(&destination->lock);
    struct mr_payload *payload = mr_retained_get_locked(destination, NULL);
    if (payload)
        status =
            mr_records_remove(&destination->shared->retained, mr_destination_name(destination));
    pthread_mutex_unlock(&destination->lock);
    *count += payload && status == MR_OK;
    mr_payload_release(payload);
    return status;
}
