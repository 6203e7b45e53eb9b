#include "cmd/cli/lines.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

struct reader {
    struct mr_buffer bytes; /* that belong to no handled line yet */
    size_t searched;        /* of them, which hold no line end */
    struct mr_buffer lines; /* of struct mr_text */
    size_t handled;
};

/* Both only rise, so a signal that comes between their two stores still tells the truth. */
static atomic_size_t first_at_stake = 1, last_at_stake;

void mr_cli_lines_at_stake(size_t first, size_t last)
{
    first_at_stake = first;
    if (last > last_at_stake)
        last_at_stake = last;
}

/* It ends the program at once, since a send may wait for room without end. */
static void on_interrupt(int number)
{
    size_t first = first_at_stake, last = last_at_stake;
    char text[128 + 2 * MR_DECIMAL_SIZE];
    char *end = mr_write_decimal(stpcpy(text, "millrace: interrupted at line "), first);
    end = stpcpy(end, "; every earlier line was sent");
    if (last >= first)
        end = mr_write_decimal(stpcpy(end, ", and more may have been, up to line "), last);
    *end++ = '\n';
    ssize_t written = write(STDERR_FILENO, text, (size_t)(end - text));
    (void)written;
    (void)raise(number);
}

/* A shell has its background commands ignore SIGINT, and that stays so. */
static void report_on(int number)
{
    struct sigaction old, once = {.sa_handler = on_interrupt, .sa_flags = (int)SA_RESETHAND};
    if (sigaction(number, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
        sigaction(number, &once, NULL);
}

static mr_status add_line(struct reader *reader, char *start, char *end)
{
    struct mr_text line = {start, (size_t)(end - start)};
    if (reader->handled == 0 && reader->lines.size == 0) {
        if (mr_text_starts(line, MR_TEXT("\xFF\xFE")) || mr_text_starts(line, MR_TEXT("\xFE\xFF")))
            return mr_fail(MR_EFAILED, "the input is UTF-16: convert it, as iconv -f UTF-16 does");
        if (mr_text_starts(line, MR_TEXT("\uFEFF")))
            line = mr_text_after(line, MR_TEXT("\uFEFF").size);
    }
    *end = '\0';
    return mr_buffer_append(&reader->lines, &line, sizeof line) ? MR_OK : mr_out_of_memory();
}

/* Finds the whole lines, and gives the bytes that they take. At the end, the rest is one too. */
static mr_status split(struct reader *reader, bool ended, size_t *used)
{
    char *start = reader->bytes.data, *end = start + reader->bytes.size;
    mr_status status = MR_OK;
    for (char *from = start + reader->searched, *feed;
         status == MR_OK && (feed = memchr(from, '\n', (size_t)(end - from)));
         start = from = feed + 1)
        status = add_line(reader, start, feed > start && feed[-1] == '\r' ? feed - 1 : feed);
    if (status == MR_OK && ended && start < end)
        status = add_line(reader, start, end);
    *used = (size_t)(start - reader->bytes.data);
    return status;
}

static mr_status read_more(struct reader *reader, int descriptor, size_t step, bool *ended)
{
    char *room = mr_buffer_reserve(&reader->bytes, step);
    if (!room)
        return mr_out_of_memory();
    ssize_t size;
    while ((size = read(descriptor, room, step)) < 0)
        if (errno != EINTR)
            return mr_fail(MR_EIO, "cannot read line %zu: %s", reader->handled + 1,
                           strerror(errno));
    reader->bytes.size += (size_t)size;
    *ended = size == 0;
    return MR_OK;
}

mr_status mr_cli_read_lines(int descriptor, size_t step, mr_cli_line_handler *handle, void *context)
{
    report_on(SIGINT);
    report_on(SIGTERM);
    struct reader reader = {0};
    mr_status status = MR_OK;
    for (bool ended = false; status == MR_OK && !ended;) {
        size_t used;
        if ((status = read_more(&reader, descriptor, step, &ended)) != MR_OK ||
            (status = split(&reader, ended, &used)) != MR_OK)
            break;
        size_t count = mr_buffer_count(&reader.lines, struct mr_text);
        if (count > 0)
            status = handle(mr_buffer_items(&reader.lines, struct mr_text), count,
                            reader.handled + 1, context);
        reader.handled += count;
        if (status == MR_OK)
            mr_cli_lines_at_stake(reader.handled + 1, reader.handled);
        reader.lines.size = 0;
        reader.searched = reader.bytes.size -= used;
        if (used > 0)
            memmove(reader.bytes.data, reader.bytes.data + used, reader.bytes.size);
    }
    mr_buffer_free(&reader.lines);
    mr_buffer_free(&reader.bytes);
    return status;
}
