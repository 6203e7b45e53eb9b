/*
 * The log's format is in section 4 of https://www.sqlite.org/fileformat2.html. Each frame's
 * checksum goes on from that of the frame before, so frames beyond a bad one can still be verified.
 * A transaction is begun only after the one before it is synced. So a commit was confirmed if
 * another frame goes on from it, and only the last can be torn.
 */
#include "store/sqlite_log.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "store/damage.h"
#include "store/sqlite.h"

enum {
    LITTLE_ENDIAN_MAGIC = 0x377f0682, /* names the byte order in which checksums are taken */
    BIG_ENDIAN_MAGIC = 0x377f0683,
    PAGE_WORDS = MR_SQLITE_PAGE_SIZE / 4,
    NOTE_DIGITS = 19,
    NOTE_SIZE = NOTE_DIGITS + 1 + 8 + 1
};

/* As stored, these numbers are all big-endian. */
struct pair {
    uint32_t first, second;
};

struct header {
    uint32_t words[4];
    struct pair salt, checksum;
};

struct frame {
    uint32_t page, commits; /* a transaction's last frame has the database's size, others 0 */
    struct pair salt, checksum;
    uint32_t words[PAGE_WORDS];
};

struct reader {
    int file;
    int error; /* an errno */
    bool big_endian, header_is_sound;
    struct pair salt;             /* of this use of the log; what is left of earlier uses differs */
    struct pair stated, computed; /* the checksum of the latest frame; either may be the true one */
    int64_t number;
    struct frame frame;
    bool current; /* the frame is of this use of the log */
    bool follows; /* its checksum goes on from the frame before */
    bool intact;  /* SQLite would take it, if it had taken all before it */
};

static bool same(struct pair a, struct pair b)
{
    return a.first == b.first && a.second == b.second;
}

static struct pair sum_words(const struct reader *reader, struct pair from, const uint32_t *words,
                             size_t count)
{
    uint32_t first = be32toh(from.first), second = be32toh(from.second);
    for (size_t i = 0; i < count; i += 2) {
        first += (reader->big_endian ? be32toh(words[i]) : le32toh(words[i])) + second;
        second += (reader->big_endian ? be32toh(words[i + 1]) : le32toh(words[i + 1])) + first;
    }
    return (struct pair){htobe32(first), htobe32(second)};
}

static struct pair sum_frame(const struct reader *reader, struct pair from)
{
    const uint32_t head[] = {reader->frame.page, reader->frame.commits};
    return sum_words(reader, sum_words(reader, from, head, 2), reader->frame.words, PAGE_WORDS);
}

/* False at the end. What the disk cannot read is given as zeros, which is damage like any other. */
static bool read_block(int file, void *block, size_t size, off_t offset, int *error)
{
    ssize_t got = pread(file, block, size, offset);
    if (got < 0 && errno == EIO) {
        memset(block, 0, size);
        return true;
    }
    if (got < 0)
        *error = errno;
    return got == (ssize_t)size;
}

static bool read_frame(struct reader *reader, int64_t number)
{
    off_t offset = (off_t)sizeof(struct header) + (number - 1) * (off_t)sizeof(struct frame);
    return reader->file >= 0 &&
           read_block(reader->file, &reader->frame, sizeof reader->frame, offset, &reader->error);
}

static void open_log(struct reader *reader, const struct mr_folder *folder)
{
    *reader = (struct reader){.current = true};
    reader->file = openat(folder->descriptor, MR_LOG_FILE, O_RDONLY | O_CLOEXEC);
    if (reader->file < 0 && errno != ENOENT)
        reader->error = errno;
    struct header header;
    if (!read_frame(reader, 1) ||
        !read_block(reader->file, &header, sizeof header, 0, &reader->error))
        return;

    const uint32_t salt[] = {header.salt.first, header.salt.second};
    reader->big_endian = be32toh(header.words[0]) == BIG_ENDIAN_MAGIC;
    reader->stated = header.checksum;
    reader->computed =
        sum_words(reader, sum_words(reader, (struct pair){0}, header.words, 4), salt, 2);
    reader->header_is_sound = (be32toh(header.words[0]) & ~1U) == LITTLE_ENDIAN_MAGIC &&
                              same(reader->stated, reader->computed);
    reader->salt = reader->header_is_sound ? header.salt : reader->frame.salt;
    if (!reader->header_is_sound)
        reader->big_endian = BYTE_ORDER == BIG_ENDIAN;
}

static bool next_frame(struct reader *reader)
{
    if (!read_frame(reader, ++reader->number))
        return false;
    const struct frame *frame = &reader->frame;
    bool salted = same(frame->salt, reader->salt), was_current = reader->current;
    struct pair sum = {0};
    reader->follows = reader->intact = false;
    if (frame->page && (salted || was_current)) {
        sum = sum_frame(reader, reader->stated);
        reader->intact = salted && same(sum, frame->checksum);
        reader->follows =
            was_current && (same(sum, frame->checksum) ||
                            same(sum_frame(reader, reader->computed), frame->checksum));
    }
    reader->current = reader->follows || (salted && frame->page);
    reader->stated = frame->checksum;
    reader->computed = sum;
    return true;
}

static mr_status close_log(struct reader *reader, const struct mr_folder *folder,
                           const char *action)
{
    if (reader->file >= 0)
        close(reader->file);
    return reader->error ? mr_fail(MR_ESTORE, "cannot %s the log of the store in %s: %s", action,
                                   folder->path, strerror(reader->error))
                         : MR_OK;
}

mr_status mr_log_survey(const struct mr_folder *folder, struct mr_log_survey *out)
{
    struct reader reader;
    open_log(&reader, folder);
    *out = (struct mr_log_survey){0};
    bool broken = !reader.header_is_sound;
    bool whole = false;     /* the frames since the last confirmed commit are all sound */
    int64_t commits = 0;    /* since the break */
    uint32_t committed = 0; /* the frame before ended a transaction, and was of this page */

    while (next_frame(&reader)) {
        const struct frame *frame = &reader.frame;
        /* SQLite may fill a sector up with repeats of a transaction's last frame. */
        bool repeat = frame->commits && frame->page == committed;
        if (committed && reader.follows && !repeat) {
            out->lost_commits = commits;
            out->last_frame = reader.number - 1;
            whole = true;
        }
        whole &= reader.follows;
        if (!broken && !reader.intact) {
            broken = true;
            out->broken_frame = reader.number;
        }
        committed = reader.current && frame->commits ? frame->page : 0;
        if (committed && !broken)
            out->last_sound_frame = reader.number;
        if (!committed || !broken || repeat)
            continue;
        if (++commits == 1 || whole)
            out->last_frame = reader.number;
        if (whole && out->lost_commits)
            out->lost_commits = commits;
    }
    if (!broken)
        out->broken_frame = reader.number;
    return close_log(&reader, folder, "read");
}

void mr_log_describe(const struct mr_log_survey *log, char *text, size_t size)
{
    char place[32] = "the header";
    if (log->broken_frame)
        (void)snprintf(place, sizeof place, "frame %" PRId64, log->broken_frame);
    (void)snprintf(text, size,
                   "%s of " MR_LOG_FILE " is bad, which cuts off %" PRId64 " confirmed commit%s",
                   place, log->lost_commits, log->lost_commits == 1 ? "" : "s");
}

static void write_block(int file, const void *block, size_t size, off_t offset, int *error)
{
    ssize_t written = pwrite(file, block, size, offset);
    if (written != (ssize_t)size)
        *error = written < 0 ? errno : ENOSPC;
}

/* Returns the number of pages. */
static int64_t copy_database(const struct mr_folder *folder, int file, int *error)
{
    int database = openat(folder->descriptor, MR_STORE_FILE, O_RDONLY | O_CLOEXEC);
    if (database < 0) {
        *error = errno;
        return 0;
    }
    char page[MR_SQLITE_PAGE_SIZE];
    off_t size = lseek(database, 0, SEEK_END);
    off_t offset = 0;
    for (; !*error && offset < size; offset += sizeof page) {
        memset(page, 0, sizeof page); /* the last page may be cut short */
        read_block(database, page, sizeof page, offset, error);
        write_block(file, page, sizeof page, offset, error);
    }
    close(database);
    return offset / MR_SQLITE_PAGE_SIZE;
}

mr_status mr_log_replay(const struct mr_folder *folder, int64_t last_frame, int file)
{
    struct reader reader;
    open_log(&reader, folder);
    int64_t most_pages = copy_database(folder, file, &reader.error) + last_frame;
    while (!reader.error && reader.number < last_frame && next_frame(&reader)) {
        /* The rows of a damaged page are checked one by one. Page 1 has none, only the schema. */
        int64_t page = be32toh(reader.frame.page);
        bool sound = reader.follows || reader.intact;
        if (reader.current && (sound || (page > 1 && page <= most_pages)))
            write_block(file, reader.frame.words, MR_SQLITE_PAGE_SIZE,
                        (page - 1) * MR_SQLITE_PAGE_SIZE, &reader.error);
    }
    /* What lies beyond the last commit's size is left from before a compaction. */
    off_t size = (off_t)be32toh(reader.frame.commits) * MR_SQLITE_PAGE_SIZE;
    if (!reader.error && reader.intact && size && size < lseek(file, 0, SEEK_END) &&
        ftruncate(file, size) != 0)
        reader.error = errno;
    /* The database's header is made to say that it has no log, and is as long as its file. */
    write_block(file, "\1\1", 2, 18, &reader.error);
    write_block(file, "\0\0\0\0", 4, 28, &reader.error);
    return close_log(&reader, folder, "replay, in a temporary file,");
}

static void format_note(int64_t commit, char note[NOTE_SIZE + 1])
{
    (void)snprintf(note, NOTE_SIZE + 1, "%0*" PRId64, NOTE_DIGITS, commit);
    uint32_t checksum = (uint32_t)mr_checksum((struct mr_text){note, NOTE_DIGITS}, 0);
    (void)snprintf(note + NOTE_DIGITS, NOTE_SIZE + 1 - NOTE_DIGITS, " %08" PRIx32 "\n", checksum);
}

int64_t mr_note_read(const struct mr_folder *folder)
{
    char found[NOTE_SIZE + 1] = "", wanted[NOTE_SIZE + 1];
    int file = openat(folder->descriptor, MR_NOTE_FILE, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    bool whole = read(file, found, NOTE_SIZE) == NOTE_SIZE;
    close(file);
    int64_t commit = strtoll(found, NULL, 10);
    format_note(commit, wanted);
    return whole && strcmp(found, wanted) == 0 ? commit : 0;
}

bool mr_note_write(int file, int64_t commit)
{
    char note[NOTE_SIZE + 1];
    format_note(commit, note);
    return pwrite(file, note, NOTE_SIZE, 0) == NOTE_SIZE;
}
