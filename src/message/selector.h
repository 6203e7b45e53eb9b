/* JMS message selectors: compiled once, then evaluated by any number of threads. */
#ifndef MR_MESSAGE_SELECTOR_H
#define MR_MESSAGE_SELECTOR_H

#include <millrace/status.h>
#include <stdbool.h>

#include "message/payload.h"

enum {
    MR_MAX_SELECTOR_SIZE = 1 << 20
};

struct mr_selector;

/* Fails with MR_ESELECTOR and the place, or with MR_ELIMIT past max_depth or that size. */
mr_status mr_selector_compile(struct mr_text source, unsigned max_depth, struct mr_selector **out);

/* True only if it evaluates to TRUE. `delivery_count` is 1 for a first delivery. */
bool mr_selector_matches(const struct mr_selector *selector, const struct mr_payload *payload,
                         unsigned delivery_count);

/* Roughly what one evaluation costs, in steps such as a comparison. 0 for NULL. */
size_t mr_selector_cost(const struct mr_selector *selector);

/* The memory that it takes. 0 for NULL. */
size_t mr_selector_size(const struct mr_selector *selector);

/* Takes NULL too. */
void mr_selector_free(struct mr_selector *selector);

#endif
