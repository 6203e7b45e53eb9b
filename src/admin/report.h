/*
 * A broker's state as one JSON object, with the parts "broker", "destinations", "consumers",
 * "connections" and "pools". The HTTP API, the metrics and the C API all read this one form, so a
 * figure has the same name everywhere.
 */
#ifndef MR_ADMIN_REPORT_H
#define MR_ADMIN_REPORT_H

#include "admin/admin.h"
#include "admin/json.h"

/* `part` is the only one wanted, or NULL for all. MR_EINVAL if there is none of that name. */
mr_status mr_report_take(const struct mr_admin_subject *subject, const char *part, json_t **out);

/* Appends a whole report in Prometheus's text format. */
bool mr_metrics_write(const json_t *report, struct mr_buffer *to);

/* The active core, retained; or MR_ECLOSED from a standby. */
mr_status mr_subject_core(const struct mr_admin_subject *subject, struct mr_core **out);

#endif
