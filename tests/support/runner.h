/* Every Check program links the same main, and defines only its suite. */
#ifndef TESTS_RUNNER_H
#define TESTS_RUNNER_H

#include <check.h>
#include <millrace/status.h>

Suite *test_suite(void);

/* Adds a case whose time limit is only there to end a hang. */
TCase *test_case(Suite *suite, const char *name);

#define assert_status(call, wanted)                                                                \
    do {                                                                                           \
        mr_status got_ = (call);                                                                   \
        ck_assert_msg(got_ == (wanted), "%s gave %s (%s)", #call, mr_status_name(got_),            \
                      got_ == MR_OK ? "no error" : mr_last_error());                               \
    } while (0)

#define assert_ok(call) assert_status(call, MR_OK)

#endif
