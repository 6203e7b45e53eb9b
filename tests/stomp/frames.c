/* The parser. Each example must give the same result wherever its bytes are cut. */
#include <stdlib.h>

#include "message/property.h"
#include "stomp/codec.h"

#define BYTES(literal) (literal), sizeof(literal) - 1
#define X8             "xxxxxxxx"
#define X32            X8 X8 X8 X8
#define X96            X32 X32 X32
#define NINE_HEADERS   "a:1\nb:2\nc:3\nd:4\ne:5\nf:6\ng:7\nh:8\ni:9\n"

static const struct mr_stomp_limits limits = {
    .frame_size = 128, .header_size = 40, .headers = 20, .frame_setting = "maxFrameSize"};

/* A frame reads as COMMAND[name=value]...(body), reserved headers first, with @ for a NUL. */
static const struct example {
    enum mr_stomp_version version;
    const char *bytes;
    size_t size;
    const char *reading;
} examples[] = {
    {MR_STOMP_1_2, BYTES("SEND\nk:v\ndestination:/queue/a\n\nbody\0"),
     "SEND[destination=/queue/a][k=v](body)"},
    {MR_STOMP_1_2, BYTES("\n\r\nBEGIN\n\n\0\n\nCONNECT\n\n\0CONNECTED\n\n\0\n"),
     "BEGIN()CONNECT()CONNECTED()"},
    {MR_STOMP_1_2, BYTES("SEND\ncontent-length:4\n\na\0\n\0\0SEND\n\nb\0"),
     "SEND[content-length=4](a@\n@)SEND(b)"},
    {MR_STOMP_1_2, BYTES("SEND\ncontent-length:0\nk:\n\n\0"), "SEND[content-length=0][k=]()"},
    {MR_STOMP_1_2, BYTES("SEND\ntype:1\nk:1\ntype:2\nk:2\nK:3\n\n\0"), "SEND[type=1][k=1][K=3]()"},
    {MR_STOMP_1_2, BYTES("SEND\na:0\n" NINE_HEADERS NINE_HEADERS "z:z\n\n\0"),
     "SEND[a=0][b=2][c=3][d=4][e=5][f=6][g=7][h=8][i=9][z=z]()"},

    /* Line ends, blanks and escapes, by version */
    {MR_STOMP_1_0, BYTES("SEND\r\nk: a:b \r\n\r\n\0"), "SEND[k=a:b]()"},
    {MR_STOMP_1_1, BYTES("SEND\r\nk: a:b \r\n\r\n\0"), "SEND[k= a:b ]()"},
    {MR_STOMP_1_1, BYTES("SEND\nk:a\r\n\n\0"), "SEND[k=a\r]()"},
    {MR_STOMP_1_2, BYTES("SEND\r\nk: a:b \r\n\r\n\0"), "SEND[k= a:b ]()"},
    {MR_STOMP_1_0, BYTES("SEND\nk:C:\\new\\cat\\\n\n\0"), "SEND[k=C:\\new\\cat\\]()"},
    {MR_STOMP_1_1, BYTES("SEND\ntype:\\n\\c\nk\\c:\\\\n\n\n\0"), "SEND[type=\n:][k:=\\n]()"},
    {MR_STOMP_1_1, BYTES("SEND\nk:\\r\n\n\0"), "SEND[k=\\r]()"},
    {MR_STOMP_1_2, BYTES("SEND\nk:\\r\n\n\0"), "SEND[k=\r]()"},
    {MR_STOMP_1_2, BYTES("SEND\na:b\nk:\\t\n\n\0"), "SEND[a=b][k=\\t]()"},
    {MR_STOMP_1_2, BYTES("SEND\nk:\\\n\n\0"), "SEND[k=\\]()"},
    {MR_STOMP_1_0, BYTES("CONNECT\npasscode:\\c\\t\n\n\0"), "CONNECT[passcode=\\c\\t]()"},
    {MR_STOMP_1_0, BYTES("STOMP\npasscode:\\c\\t\n\n\0"), "STOMP[passcode=:\\t]()"},

    /* Stray bytes, and copied headers */
    {MR_STOMP_1_0, BYTES("ACK\n\n\0\0 \t\r\n\0BEGIN \t\r\n \n\0"), "ACK()BEGIN()"},
    {MR_STOMP_1_2, BYTES("ACK\ncontent-length:999\n\n\0ACK\n\n\0"),
     "ACK[content-length=999]()ACK()"},

    /* Malformed frames */
    {MR_STOMP_1_2, BYTES("SEND x\n"), "!'SEND x' is not a STOMP command"},
    {MR_STOMP_1_2, BYTES("ACK\n\n\0SENDX"), "ACK()!'SENDX' is not a STOMP command"},
    {MR_STOMP_1_2, BYTES("\x16\x03\x01"), "!this is a plain STOMP port"},
    {MR_STOMP_1_2, BYTES("SEND\nno colon\n"), "!header 1 needs a name and a colon"},
    {MR_STOMP_1_2, BYTES("SEND\n:no name\n"), "!header 1 needs a name and a colon"},
    {MR_STOMP_1_2, BYTES("SEND\nk:v\0"), "!the frame ends before the blank line"},
    {MR_STOMP_1_2, BYTES("SEND\ncontent-length:-1\n\n"), "!the content-length header must be at"},
    {MR_STOMP_1_2, BYTES("SEND\ncontent-length:x\n\n"), "!the content-length header must be a "},
    {MR_STOMP_1_2, BYTES("SEND\ncontent-length:1\n\nab"), "!the body does not end where"},

    /* Each limit, just met and just passed */
    {MR_STOMP_1_2, BYTES("SEND\n\n" X96 X8 X8 X8 "x\0"), "SEND(" X96 X8 X8 X8 "x)"},
    {MR_STOMP_1_2, BYTES("SEND\n\n" X96 X8 X8 X8 "xx\0"), "!the frame is larger than maxFrameSize"},
    {MR_STOMP_1_2, BYTES("SEND\ncontent-length:102\n\n" X96 "xxxxxx\0"),
     "SEND[content-length=102](" X96 "xxxxxx)"},
    {MR_STOMP_1_2, BYTES("SEND\ncontent-length:103\n\n"), "!the frame is larger than maxFrameSize"},
    {MR_STOMP_1_2, BYTES("SEND\nk:" X32 "xxxxxx\r\n\n\0"), "SEND[k=" X32 "xxxxxx]()"},
    {MR_STOMP_1_2, BYTES("SEND\nk:" X32 "xxxxxxx"), "!a header is longer than maxHeaderSize"},
    {MR_STOMP_1_2, BYTES("SEND\n" NINE_HEADERS NINE_HEADERS "x:\ny:\nz:\n"),
     "!the frame has more headers than maxHeaders"},
};

static void describe(const struct mr_stomp_frame *frame, struct mr_buffer *to)
{
    mr_buffer_printf(to, "%s", mr_stomp_command_name(frame->command));
    for (int header = 0; header < MR_STOMP_HEADER_COUNT; header++) {
        struct mr_text value = mr_stomp_get(frame, header);
        if (value.data)
            mr_buffer_printf(to, "[%s=%.*s]", mr_stomp_header_names[header].data, (int)value.size,
                             value.data);
    }
    struct mr_text rest = frame->properties;
    for (struct mr_property property; mr_property_next(&rest, &property);)
        mr_buffer_printf(to, "[%s=%s]", property.name.data, property.value.text.data);
    mr_buffer_printf(to, "(");
    for (size_t i = 0; i < frame->body.size; i++)
        mr_buffer_printf(to, "%c", frame->body.data[i] ? frame->body.data[i] : '@');
    mr_buffer_printf(to, ")");
}

/* Offers a copy of just that size, so that a sanitizer sees a stale pointer or an overrun. */
static mr_status offer(struct mr_stomp_parser *parser, const char *bytes, size_t *start, size_t end,
                       struct mr_buffer *reading)
{
    char *copy = malloc(end - *start);
    ck_assert_ptr_nonnull(copy);
    struct mr_text input = {memcpy(copy, bytes + *start, end - *start), end - *start};
    const struct mr_stomp_frame *frame;
    mr_status status;
    while ((status = mr_stomp_parse(parser, &input, &frame)) == MR_OK && frame)
        describe(frame, reading);
    *start = end - input.size;
    free(copy);
    return status;
}

static void check_reading(const struct example *example, size_t first, size_t step)
{
    struct mr_stomp_parser parser = {.version = example->version, .limits = limits};
    struct mr_buffer reading = {0};
    mr_status status = MR_OK;
    for (size_t start = 0, end = 0; status == MR_OK && end < example->size;) {
        end += end ? step : first;
        end = end < example->size ? end : example->size;
        status = offer(&parser, example->bytes, &start, end, &reading);
    }
    mr_buffer_printf(&reading, "%s%s", status ? "!" : "", status ? mr_last_error() : "");

    /* Of an error, only the start is given. */
    struct mr_text got = mr_buffer_text(&reading), wanted = mr_text_of(example->reading);
    ck_assert_msg(strchr(wanted.data, '!') ? mr_text_starts(got, wanted)
                                           : mr_text_equal(got, wanted),
                  "cut at %zu and then every %zu, it reads %s", first, step, got.data);
    mr_buffer_free(&reading);
    mr_stomp_parser_free(&parser);
}

START_TEST(frames_read_the_same_wherever_they_are_cut)
{
    const struct example *example = &examples[_i];
    for (size_t cut = 1; cut <= example->size; cut++)
        check_reading(example, cut, example->size);
    check_reading(example, 1, 1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("stomp");
    TCase *tests = test_case(suite, "frames");
    tcase_add_loop_test(tests, frames_read_the_same_wherever_they_are_cut, 0, COUNT(examples));
    add_round_trip_tests(suite);
    return suite;
}
