/*
 * A damaged store is held against the sound one: it must give the same messages, unchanged and in
 * the same order, but for those whose loss the broker or a salvage names.
 */
#include "whole/damage.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "store/copy.h"
#include "support/folder.h"
#include "support/runner.h"
#include "whole/body.h"

enum file {
    DATABASE,
    LOG,
    NOTE,
    FILES
};

enum {
    FLIPS = 4,
    PATH_SIZE = 256
};

/* A file that is not there is empty. */
struct image {
    struct mr_buffer files[FILES];
};

struct delivery {
    int actor, target;
    char start[SMALL_BODY]; /* of its body */
};

/* What the broker's log or a salvage has said. */
struct named {
    atomic_long findings, messages;
};

static void path_of(char path[PATH_SIZE], const char *folder, enum file file)
{
    static const char *const names[FILES] = {"millrace.db", "millrace.db-wal", "last-commit"};
    (void)snprintf(path, PATH_SIZE, "%s/%s", folder, names[file]);
}

/* Returns whether the image has changed. */
static bool read_image(struct image *image, const char *folder)
{
    bool changed = false;
    for (enum file file = 0; file < FILES; file++) {
        char path[PATH_SIZE], block[4096];
        path_of(path, folder, file);
        struct mr_buffer content = {0};
        FILE *stream = fopen(path, "rb");
        for (size_t size = sizeof block; stream && size == sizeof block;) {
            size = fread(block, 1, sizeof block, stream);
            mr_buffer_append(&content, block, size);
        }
        if (stream)
            (void)fclose(stream);
        struct mr_buffer *old = &image->files[file];
        changed |= content.size != old->size ||
                   (old->size && content.size && memcmp(content.data, old->data, old->size) != 0);
        mr_buffer_free(old);
        *old = content;
    }
    return changed;
}

static void write_image(const struct image *image, const char *folder)
{
    for (enum file file = 0; file < FILES; file++) {
        char path[PATH_SIZE];
        path_of(path, folder, file);
        unlink(path);
        const struct mr_buffer *content = &image->files[file];
        if (!content->size)
            continue;
        FILE *stream = fopen(path, "wb");
        ck_assert(stream && fwrite(content->data, 1, content->size, stream) == content->size);
        ck_assert_int_eq(fclose(stream), 0);
    }
}

static mr_status send_marker(mr_session *session, int target)
{
    char body[SMALL_BODY];
    struct numbers numbers = {0};
    numbers.in[target] = MARKER;
    body_write(body, sizeof body, numbers);
    mr_message *message;
    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_body(message, body, sizeof body));
    mr_status status = mr_send_confirmed(session, target_name(target), message);
    mr_message_release(message);
    return status;
}

static mr_status survey_target(mr_session *session, int actor, int target, struct mr_buffer *found)
{
    char source[64];
    (void)snprintf(source, sizeof source, "%s%s", target_name(target),
                   target == TOPIC ? "?consumer.durableName=all" : "");
    mr_consumer *consumer;
    mr_status status = mr_consumer_open(session, source, NULL, &consumer);
    if (status == MR_OK)
        status = send_marker(session, target);
    mr_message *message;
    for (int number = 1; number > 0 && status == MR_OK;) {
        if ((status = mr_receive(consumer, PATIENCE_MS, &message)) != MR_OK)
            break;
        size_t size;
        const void *body = mr_message_body(message, &size);
        if ((number = body_number(body, size, target)) > 0) {
            struct delivery delivery = {.actor = actor, .target = target};
            memcpy(delivery.start, body, SMALL_BODY);
            mr_buffer_append(found, &delivery, sizeof delivery);
        }
        mr_message_release(message);
    }
    return status;
}

/* Runs a broker on the folder, and lists all that it delivers. */
static mr_status survey(struct stage *stage, const char *folder, struct mr_buffer *found)
{
    mr_buffer_free(found);
    mr_status status = stage_start(stage, folder);
    for (int actor = 0; actor < ACTORS && status == MR_OK; actor++) {
        char uri[64];
        (void)snprintf(uri, sizeof uri, "vm://" STAGE_NAME "?create=false&clientId=actor%d", actor);
        mr_connection *connection;
        mr_session *session;
        assert_ok(mr_connect(uri, &connection));
        assert_ok(mr_session_open(connection, MR_ACK_AUTO, &session));
        for (int i = actor == 0 ? SHARED : TOPIC; i <= OWN && status == MR_OK; i++)
            status = survey_target(session, actor, i == OWN ? OWN + actor : i, found);
        mr_connection_close(connection);
    }
    stage_stop(stage);
    return status;
}

/* How many of `sound` are not in `found`. *in_order: it has no others, and no other order. */
static long count_missing(const struct mr_buffer *sound, const struct mr_buffer *found,
                          bool *in_order)
{
    size_t count = mr_buffer_count(found, struct delivery), next = 0;
    const struct delivery *got = mr_buffer_items(found, struct delivery);
    long missing = 0;
    for (size_t i = 0; i < mr_buffer_count(sound, struct delivery); i++) {
        const struct delivery *wanted = &mr_buffer_items(sound, struct delivery)[i];
        if (next < count && memcmp(wanted, &got[next], sizeof *wanted) == 0)
            next++;
        else
            missing++;
    }
    *in_order = next == count;
    return missing;
}

static void note_finding(const char *finding, int64_t messages, void *context)
{
    (void)finding;
    struct named *named = context;
    named->findings++;
    named->messages += messages;
}

static void note_line(mr_log_level level, const char *line, void *context)
{
    (void)level;
    const char *lost = strstr(line, " has lost ");
    if (strstr(line, "is damaged"))
        note_finding(line,
                     lost ? strtol(lost + strlen(" has lost "), NULL, 10)
                          : strstr(line, "is set aside") != NULL,
                     context);
}

/* A salvage may also bring back messages whose acknowledgements were lost, if it names damage. */
static void salvage(struct stage *stage, const struct mr_buffer *sound, const char *flip)
{
    char *saved = folder_create();
    struct named named = {0};
    struct mr_buffer found = {0};
    mr_status status = mr_store_salvage(stage->folder, saved, STAGE_NAME, NULL,
                                        &(struct mr_inspector){note_finding, &named});
    if (status == MR_OK) {
        bool in_order;
        assert_ok(survey(stage, saved, &found));
        if ((count_missing(sound, &found, &in_order) || !in_order) && !named.findings)
            oracle_object("after %s, a salvage changed the queues and named nothing", flip);
    } else if (status != MR_ESTORE) {
        oracle_object("after %s, a salvage failed: %s", flip, mr_last_error());
    }
    mr_buffer_free(&found);
    folder_remove(saved);
}

/* Returns whether the damage was noticed. */
static bool recover(struct stage *stage, const struct mr_buffer *sound, const char *flip)
{
    struct named named = {0};
    struct mr_buffer found = {0};
    mr_log_set_handler(MR_LOG_ERROR, note_line, &named);
    mr_status status = survey(stage, stage->folder, &found);
    mr_log_set_handler(MR_LOG_ERROR, NULL, NULL);
    bool in_order;
    long missing = count_missing(sound, &found, &in_order);
    mr_buffer_free(&found);
    if (status == MR_ESTORE)
        salvage(stage, sound, flip);
    else if (status != MR_OK)
        oracle_object("after %s, the broker gave %s", flip, mr_status_name(status));
    else if (!in_order)
        oracle_object("after %s, messages came again or out of order", flip);
    else if (missing > named.messages)
        oracle_object("after %s, %ld messages are lost and %ld are named", flip, missing,
                      (long)named.messages);
    return status != MR_OK || named.findings;
}

/* Most of a file is free pages and old frames, so chance alone would seldom hit a message. */
static size_t aim(const struct mr_buffer *file, const struct mr_buffer *sound, unsigned *dice)
{
    size_t count = mr_buffer_count(sound, struct delivery), first = (size_t)roll(dice, (int)count);
    for (size_t i = 0; i < count; i++) {
        const char *start = mr_buffer_items(sound, struct delivery)[(first + i) % count].start;
        const char *hit = memmem(file->data, file->size, start, SMALL_BODY);
        size_t place = hit ? (size_t)(hit - file->data) : 0;
        if (hit && !memmem(hit + 1, file->size - place - 1, start, SMALL_BODY))
            return place + (size_t)roll(dice, SMALL_BODY);
    }
    return (size_t)roll(dice, (int)file->size);
}

void damage_store(struct stage *stage, bool crashes, unsigned dice)
{
    struct image image = {0};
    if (!crashes)
        stage_stop(stage);
    /* Files that read the same twice are as they were at one moment, so as a kill leaves them. */
    while (read_image(&image, stage->folder))
        continue;
    if (crashes)
        stage_stop(stage);
    ck_assert(crashes == (image.files[LOG].size > 0));

    struct mr_buffer sound = {0};
    write_image(&image, stage->folder);
    assert_ok(survey(stage, stage->folder, &sound));
    ck_assert_msg(sound.size > 0, "the store gave nothing: %s", oracle_violation());
    bool noticed = false;
    for (int i = 0; i < FLIPS; i++) {
        enum file which = crashes && i > 0 ? LOG : DATABASE;
        struct mr_buffer *file = &image.files[which];
        size_t place = i % 2 ? aim(file, &sound, &dice) : (size_t)roll(&dice, (int)file->size);
        unsigned char *byte = (unsigned char *)file->data + place, bit = 1U << roll(&dice, 8);
        *byte ^= bit;
        write_image(&image, stage->folder);
        *byte ^= bit;
        char flip[64];
        (void)snprintf(flip, sizeof flip, "a flip at byte %zu of the %s", place,
                       which == LOG ? "log" : "database");
        noticed |= recover(stage, &sound, flip);
    }
    if (!noticed)
        oracle_object("no flipped bit was noticed");

    write_image(&image, stage->folder);
    assert_ok(stage_start(stage, stage->folder));
    mr_buffer_free(&sound);
    for (enum file file = 0; file < FILES; file++)
        mr_buffer_free(&image.files[file]);
}
