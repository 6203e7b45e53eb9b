/* The topics of the OpenWire test program, and the few helpers that they share. */
#ifndef TESTS_OPENWIRE_TOPICS_H
#define TESTS_OPENWIRE_TOPICS_H

#include "base/text.h"
#include "support/runner.h"

void add_string_tests(Suite *suite);
void add_codec_tests(Suite *suite);
void add_convert_tests(Suite *suite);
void add_server_tests(Suite *suite);

#define GRIN          "\xF0\x9F\x98\x80"
#define MODIFIED_GRIN "\xED\xA0\xBD\xED\xB8\x80"

#define assert_text(got, wanted)                                                                   \
    do {                                                                                           \
        struct mr_text got_text = (got), wanted_text = (wanted);                                   \
        ck_assert_msg(got_text.data &&mr_text_equal(got_text, wanted_text),                        \
                      "%s is \"%.*s\" (%zu bytes), not \"%.*s\" (%zu)", #got,                      \
                      MR_TEXT_ARGS(got_text), got_text.size, MR_TEXT_ARGS(wanted_text),            \
                      wanted_text.size);                                                           \
    } while (0)

#define assert_mentions(text, words)                                                               \
    do {                                                                                           \
        struct mr_text whole = (text);                                                             \
        ck_assert_msg(whole.data &&memmem(whole.data, whole.size, words, strlen(words)),           \
                      "\"%.*s\" does not mention %s", MR_TEXT_ARGS(whole), words);                 \
    } while (0)

#endif
