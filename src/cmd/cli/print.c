/* Tables are drawn from the same JSON that --json prints, so the two cannot disagree. */
#include "cmd/cli/print.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"

void mr_cli_print_text(FILE *out, struct mr_text text)
{
    while (text.size > 0) {
        char spelt[4 * MR_ESCAPED_BYTE_SIZE];
        size_t size = mr_text_character_size(text);
        struct mr_text character = {text.data, size > 0 ? size : 1};
        fwrite(spelt, 1, (size_t)(mr_write_printable(spelt, character) - spelt), out);
        text = mr_text_after(text, character.size);
    }
}

mr_status mr_cli_flush(void)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return mr_fail(MR_EIO, "cannot write to standard output: %s", strerror(errno));
    return MR_OK;
}

mr_status mr_cli_print_json(const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (!text)
        return mr_out_of_memory();
    puts(text);
    free(text);
    return mr_cli_flush();
}

struct unit {
    const char *name;
    double next; /* how many make one of the next unit; 0 in the last */
};

static void append_scaled(struct mr_buffer *cell, double value, const struct unit *unit)
{
    for (; unit->next > 0 && value >= unit->next; unit++)
        value /= unit->next;
    mr_buffer_printf(cell, value < 100 ? "%.3g%s" : "%.0f%s", value, unit->name);
}

static void append_printable(struct mr_buffer *cell, struct mr_text text)
{
    char *room = mr_buffer_reserve(cell, MR_ESCAPED_BYTE_SIZE * text.size);
    if (room)
        cell->size += (size_t)(mr_write_printable(room, text) - room);
}

static void append_time(struct mr_buffer *cell, time_t time)
{
    char text[sizeof "1970-01-01T00:00:00Z"] = "-";
    struct tm parts;
    if (gmtime_r(&time, &parts) && strftime(text, sizeof text, "%FT%TZ", &parts) == 0)
        memcpy(text, "-", sizeof "-");
    mr_buffer_printf(cell, "%s", text);
}

/* Replaces the cell's text, and returns its width. A NULL row gives the heading. */
static int fill_cell(struct mr_buffer *cell, const struct mr_column *column, const json_t *row)
{
    static const struct unit sizes[] = {{"B", 1024}, {"KiB", 1024}, {"MiB", 1024}, {"GiB", 0}};
    static const struct unit ages[] = {{"ms", 1000}, {"s", 60}, {"min", 60}, {"h", 24}, {"d", 0}};
    const json_t *value = json_object_get(row, column->key);

    cell->size = 0;
    if (!row)
        append_printable(cell, mr_text_of(column->heading));
    else if (json_is_string(value))
        append_printable(cell,
                         (struct mr_text){json_string_value(value), json_string_length(value)});
    else if (json_is_boolean(value))
        append_printable(cell, mr_text_of(json_is_true(value) ? "yes" : "no"));
    else if (!json_is_number(value) ||
             (column->kind == MR_CELL_AGE && json_number_value(value) <= 0))
        append_printable(cell, MR_TEXT("-"));
    else if (column->kind == MR_CELL_TIME)
        append_time(cell, (time_t)(json_number_value(value) / 1000));
    else if (column->kind == MR_CELL_NUMBER || json_number_value(value) < 0)
        mr_buffer_printf(cell, "%.0f", json_number_value(value));
    else
        append_scaled(cell, json_number_value(value), column->kind == MR_CELL_SIZE ? sizes : ages);

    int width = 0;
    for (size_t i = 0; i < cell->size; i++)
        width += (cell->data[i] & 0xC0) != 0x80; /* not a character's later bytes */
    return width;
}

static void print_row(struct mr_buffer *cell, const struct mr_column *columns, const int *widths,
                      const json_t *row)
{
    int gap = 0;
    for (size_t i = 0; columns[i].heading; i++) {
        int spare = widths[i] - fill_cell(cell, &columns[i], row);
        int before = columns[i].kind == MR_CELL_TEXT || columns[i].kind == MR_CELL_TIME ? 0 : spare;
        printf("%*s%.*s", gap + before, "", (int)cell->size, cell->failed ? "" : cell->data);
        gap = 2 + spare - before;
    }
    putchar('\n');
}

static mr_status finish(struct mr_buffer *cell)
{
    bool failed = cell->failed;
    mr_buffer_free(cell);
    return failed ? mr_out_of_memory() : MR_OK;
}

mr_status mr_cli_print_table(const struct mr_column *columns, const json_t *rows)
{
    enum {
        MOST_COLUMNS = 16
    };
    int widths[MOST_COLUMNS] = {0};
    struct mr_buffer cell = {0};

    /* Past the last row, json_array_get gives the NULL that stands for the headings. */
    for (size_t row = 0; row <= json_array_size(rows); row++) {
        for (size_t i = 0; columns[i].heading; i++) {
            int width = fill_cell(&cell, &columns[i], json_array_get(rows, row));
            widths[i] = width > widths[i] ? width : widths[i];
        }
    }
    print_row(&cell, columns, widths, NULL);
    for (size_t row = 0; row < json_array_size(rows); row++)
        print_row(&cell, columns, widths, json_array_get(rows, row));
    return finish(&cell);
}

mr_status mr_cli_print_record(const struct mr_column *columns, const json_t *record)
{
    struct mr_buffer cell = {0};
    for (; columns->heading; columns++) {
        fill_cell(&cell, columns, record);
        printf("%-28s%.*s\n", columns->heading, (int)cell.size, cell.failed ? "" : cell.data);
    }
    return finish(&cell);
}

mr_status mr_cli_print_body(struct mr_text body, bool raw)
{
    if (isatty(STDOUT_FILENO)) {
        for (struct mr_text line; mr_text_split(&body, '\n', &line); putchar('\n'))
            mr_cli_print_text(stdout, line);
    } else {
        fwrite(body.data, 1, body.size, stdout);
        fputs(raw ? "" : "\n", stdout);
    }
    return mr_cli_flush();
}
