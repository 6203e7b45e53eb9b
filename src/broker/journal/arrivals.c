/*
 * Arrivals have rising positions. Those of one bucket are chained from the newest to the oldest, so
 * a search ends at the first position that the ring has overwritten, and nothing is ever unlinked.
 */
#include "broker/journal/arrivals.h"

#include <endian.h>
#include <stdlib.h>

#include "broker/journal/dedup.h"
#include "message/trail.h"

enum {
    CHUNK = 128,                        /* arrivals in one record */
    STORED_SIZE = 2 * sizeof(uint64_t), /* of one arrival there */
    LEAST_CAPACITY = 4 * CHUNK,
    MEMORY_PER_ARRIVAL = 2048 /* of memoryLimit; an arrival takes about a fortieth of this */
};

/* The links are positions plus 1, or 0. */
struct mr_bridged_arrival {
    uint64_t message, path; /* hashes */
    uint64_t previous;      /* in this arrival's bucket */
    uint64_t newest;        /* in the bucket that has this index */
};

struct chunk {
    uint64_t number;
    struct mr_text bytes;
};

static struct mr_bridged_arrival *at(const struct mr_arrivals *arrivals, uint64_t position)
{
    return &arrivals->ring[position & (arrivals->capacity - 1)];
}

static uint64_t *bucket_of(const struct mr_arrivals *arrivals, uint64_t message)
{
    return &at(arrivals, mr_hash((struct mr_text){(const char *)&message, sizeof message}))->newest;
}

static bool make_ring(struct mr_arrivals *arrivals)
{
    struct mr_memory *memory = arrivals->records.memory;
    arrivals->capacity = LEAST_CAPACITY;
    while (arrivals->capacity * 2 <= memory->limit / MEMORY_PER_ARRIVAL)
        arrivals->capacity *= 2;
    arrivals->ring = calloc(arrivals->capacity, sizeof *arrivals->ring);
    if (arrivals->ring)
        memory->used += arrivals->capacity * sizeof *arrivals->ring;
    return arrivals->ring != NULL;
}

static void add(struct mr_arrivals *arrivals, uint64_t message, uint64_t path)
{
    uint64_t *newest = bucket_of(arrivals, message);
    struct mr_bridged_arrival *arrival = at(arrivals, arrivals->end);
    arrival->message = message;
    arrival->path = path;
    arrival->previous = *newest;
    *newest = ++arrivals->end;
}

static const struct mr_bridged_arrival *find(const struct mr_arrivals *arrivals, uint64_t message)
{
    for (uint64_t link = *bucket_of(arrivals, message);
         link > 0 && arrivals->end - link < arrivals->capacity;) {
        const struct mr_bridged_arrival *arrival = at(arrivals, link - 1);
        if (arrival->message == message)
            return arrival;
        link = arrival->previous;
    }
    return NULL;
}

/* The first mark tells apart the ids that two brokers have made. */
static uint64_t hash_message(const struct mr_payload *payload, struct mr_text trail)
{
    char id[MR_ID_SIZE], origin[MR_TRAIL_MARK_SIZE + 1] = "";
    memcpy(origin, trail.data + MR_TRAIL_STRIDE, MR_TRAIL_MARK_SIZE);
    return mr_dedup_hash(origin, mr_payload_field(payload, MR_FIELD_DESTINATION).data,
                         mr_payload_id(payload, id)) +
           (uint64_t)payload->envelope.timestamp;
}

mr_status mr_arrivals_note_locked(struct mr_arrivals *arrivals, const char *client_id,
                                  const struct mr_payload *payload, bool *is_repeat)
{
    struct mr_text trail = mr_trail_of(payload);
    *is_repeat = false;
    if (trail.size <= MR_TRAIL_STRIDE || !mr_payload_field(payload, MR_FIELD_ID).data)
        return MR_OK;
    if (!arrivals->ring && !make_ring(arrivals))
        return mr_out_of_memory();
    uint64_t message = hash_message(payload, trail), path = mr_dedup_hash(NULL, client_id, trail);
    const struct mr_bridged_arrival *earlier = find(arrivals, message);
    *is_repeat = earlier && earlier->path != path;
    if (!earlier)
        add(arrivals, message, path);
    return MR_OK;
}

static struct mr_text write_key(char key[MR_DECIMAL_SIZE], uint64_t chunk)
{
    return (struct mr_text){key, (size_t)(mr_write_decimal(key, chunk) - key)};
}

static mr_status make_record(const struct mr_arrivals *arrivals, uint64_t chunk, struct mr_text key,
                             struct mr_payload **out)
{
    uint64_t words[CHUNK][2];
    size_t count = 0;
    for (; count < CHUNK && chunk * CHUNK + count < arrivals->end; count++) {
        const struct mr_bridged_arrival *arrival = at(arrivals, chunk * CHUNK + count);
        words[count][0] = htole64(arrival->message);
        words[count][1] = htole64(arrival->path);
    }
    struct mr_draft draft = {
        .envelope.traits = MR_TRAIT_PERSISTENT,
        .fields = {[MR_FIELD_DESTINATION] = key,
                   [MR_FIELD_BODY] = {(const char *)words, count * STORED_SIZE}}};
    return mr_payload_create(&draft, out);
}

mr_status mr_arrivals_save_locked(struct mr_arrivals *arrivals,
                                  mr_status (*change)(void *context, struct mr_text key,
                                                      struct mr_payload *record),
                                  void *context)
{
    if (!arrivals->records.journal || arrivals->saved == arrivals->end)
        return MR_OK;
    char digits[MR_DECIMAL_SIZE];
    mr_status status = MR_OK;
    while (status == MR_OK && arrivals->oldest_chunk * CHUNK + arrivals->capacity < arrivals->end)
        status = change(context, write_key(digits, arrivals->oldest_chunk++), NULL);

    uint64_t chunk = arrivals->saved / CHUNK;
    if (chunk < arrivals->oldest_chunk)
        chunk = arrivals->oldest_chunk;
    for (; status == MR_OK && chunk * CHUNK < arrivals->end; chunk++) {
        struct mr_text key = write_key(digits, chunk);
        struct mr_payload *record = NULL;
        status = make_record(arrivals, chunk, key, &record);
        if (status == MR_OK)
            status = change(context, key, record);
        mr_payload_release(record);
    }
    if (status == MR_OK)
        arrivals->saved = arrivals->end;
    return status;
}

/* The bytes stay good, since nothing changes the records during the start. */
static void collect(const struct mr_payload *record, void *chunks)
{
    int64_t number;
    struct mr_text bytes = mr_payload_field(record, MR_FIELD_BODY);
    if (mr_text_to_int(mr_payload_field(record, MR_FIELD_DESTINATION), &number) && number >= 0 &&
        bytes.size <= (size_t)CHUNK * STORED_SIZE)
        mr_buffer_append(chunks, &(struct chunk){(uint64_t)number, bytes}, sizeof(struct chunk));
}

static int compare_chunks(const void *a, const void *b)
{
    const struct chunk *left = a, *right = b;
    return (left->number > right->number) - (left->number < right->number);
}

static void inherit(struct mr_arrivals *arrivals, struct chunk *chunks, size_t count)
{
    qsort(chunks, count, sizeof *chunks, compare_chunks);
    arrivals->oldest_chunk = chunks[0].number;
    for (size_t i = 0; i < count; i++) {
        arrivals->end = chunks[i].number * CHUNK;
        for (size_t j = 0; j < chunks[i].bytes.size / STORED_SIZE; j++) {
            uint64_t words[2];
            memcpy(words, chunks[i].bytes.data + j * STORED_SIZE, STORED_SIZE);
            add(arrivals, le64toh(words[0]), le64toh(words[1]));
        }
    }
    arrivals->saved = arrivals->end;
}

mr_status mr_arrivals_restore(struct mr_arrivals *arrivals)
{
    struct mr_buffer chunks = {0};
    mr_status status = mr_records_each(&arrivals->records, MR_TEXT(""), collect, &chunks);
    if (status == MR_OK && (chunks.failed || (chunks.size > 0 && !make_ring(arrivals))))
        status = mr_out_of_memory();
    if (status == MR_OK && chunks.size > 0)
        inherit(arrivals, mr_buffer_items(&chunks, struct chunk),
                mr_buffer_count(&chunks, struct chunk));
    mr_buffer_free(&chunks);
    return status;
}

void mr_arrivals_destroy(struct mr_arrivals *arrivals)
{
    if (arrivals->ring)
        mr_memory_refund(arrivals->records.memory, arrivals->capacity * sizeof *arrivals->ring);
    free(arrivals->ring);
    mr_records_destroy(&arrivals->records);
    pthread_mutex_destroy(&arrivals->lock);
}
