/* The report in Prometheus's text format. */
#ifndef MR_ADMIN_METRICS_H
#define MR_ADMIN_METRICS_H

#include "admin/admin.h"
#include "admin/writer.h"

/* Takes a report into a writer that is zero. Free that after a failure too. */
mr_status mr_metrics_take(const struct mr_admin_subject *subject, struct mr_writer *writer);

#endif
