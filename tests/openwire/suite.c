#include "topics.h"

Suite *test_suite(void)
{
    Suite *suite = suite_create("openwire");
    add_string_tests(suite);
    add_codec_tests(suite);
    add_convert_tests(suite);
    add_server_tests(suite);
    return suite;
}
