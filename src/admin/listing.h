/* Filters, sorts and pages any list of a report, so that a reader fetches only what it shows. */
#ifndef MR_ADMIN_LISTING_H
#define MR_ADMIN_LISTING_H

#include <millrace/status.h>

#include "admin/snapshot.h"

/*
 * Cuts the snapshot's only part down to what the query asks for, and sets its `total` and
 * `matched`. The query's values are strings:
 *
 *   filter         words that must each occur in one of an item's texts, in any case
 *   sort           a field, after a minus sign for the highest first
 *   offset, limit  the page
 *   reads          a destination that the item's `destination` names or covers
 *   any field      its exact value
 */
mr_status mr_listing_apply(struct mr_snapshot *snapshot, json_t *query);

#endif
