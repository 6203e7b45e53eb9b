/*
 * A broker's state as a snapshot of JSON objects, in parts such as "broker", "destinations" and
 * "consumers". The HTTP API, the metrics and the C API all read this one form, so a
 * figure has the same name everywhere.
 */
#ifndef MR_ADMIN_REPORT_H
#define MR_ADMIN_REPORT_H

#include "admin/admin.h"
#include "admin/json.h"
#include "admin/rates.h"
#include "admin/snapshot.h"

/* Without "sessions" and "retained", of which there may be one for each device. */
#define MR_REPORT_WHOLE "broker,destinations,consumers,connections,branches,bridges,pools"

/*
 * `parts` is a list of names, with commas. With `rates`, which may be NULL, items have rates too:
 * after a time without reports, it then waits a moment to measure them.
 */
mr_status mr_report_take(const struct mr_admin_subject *subject, const char *parts,
                         struct mr_rates *rates, struct mr_snapshot *out);

/* The active core, retained; or MR_ECLOSED from a standby. */
mr_status mr_subject_core(const struct mr_admin_subject *subject, struct mr_core **out);

#endif
