/* What the tests of the STOMP codec share. */
#ifndef TESTS_STOMP_CODEC_H
#define TESTS_STOMP_CODEC_H

#include "stomp/codec/frame.h"
#include "support/runner.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

void add_round_trip_tests(Suite *suite);

#endif
