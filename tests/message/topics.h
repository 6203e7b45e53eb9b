/* Each file of this program adds its own cases. */
#ifndef TESTS_MESSAGE_TOPICS_H
#define TESTS_MESSAGE_TOPICS_H

#include "support/runner.h"

void add_selector_tests(Suite *suite);
void add_model_tests(Suite *suite);
void add_recycle_tests(Suite *suite);

#endif
