/* Serves the files of src/admin/console, which the build turns into constants. */
#ifndef MR_ADMIN_CONSOLE_H
#define MR_ADMIN_CONSOLE_H

#include "admin/api.h"

/* The route of the file at that path. NULL if there is none, or if the console was left out. */
const struct mr_admin_route *mr_console_route_find(const char *path);

/* Appends a page that tells a person why the console is refused. */
void mr_console_write_refusal(const char *reason, struct mr_buffer *to);

#define MR_CONSOLE_TYPE_html "text/html; charset=utf-8"
#define MR_CONSOLE_TYPE_css  "text/css; charset=utf-8"
#define MR_CONSOLE_TYPE_js   "text/javascript; charset=utf-8"

/* The style sheet needs no login, since the page that refuses one uses it. */
#define MR_CONSOLE_FLAGS_html 0
#define MR_CONSOLE_FLAGS_css  MR_ADMIN_ROUTE_OPEN
#define MR_CONSOLE_FLAGS_js   0

#define MR_CONSOLE_ROUTE(name, kind, bytes)                                                        \
    {                                                                                              \
        "/" name, mr_console_answer, MR_CONSOLE_FLAGS_##kind, MR_CONSOLE_TYPE_##kind,              \
            &(const struct mr_text)                                                                \
        {                                                                                          \
            bytes, sizeof(bytes) - 1                                                               \
        }                                                                                          \
    }

/* Ends with a NULL path. */
extern const struct mr_admin_route mr_console_routes[];

mr_status mr_console_answer(struct mr_admin_call *call);

#endif
