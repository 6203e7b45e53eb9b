#include "admin/console.h"

#include "base/error.h"

#ifndef HAVE_CONSOLE
const struct mr_admin_route mr_console_routes[] = {{0}};
#endif

const struct mr_admin_route *mr_console_route_find(const char *path)
{
    const char *file = strcmp(path, "/") == 0 ? "/console.html" : path;
    for (const struct mr_admin_route *route = mr_console_routes; route->path; route++)
        if (strcmp(file, route->path) == 0)
            return route;
    return NULL;
}

mr_status mr_console_answer(struct mr_admin_call *call)
{
    const struct mr_text *file = call->route->detail;
    return mr_buffer_append(&call->reply, file->data, file->size) ? MR_OK : mr_out_of_memory();
}

void mr_console_write_refusal(const char *reason, struct mr_buffer *to)
{
    mr_buffer_printf(to, "<!DOCTYPE html><html lang=en><title>Millrace</title>"
                         "<meta name=viewport content='width=device-width, initial-scale=1'>"
                         "<link rel=stylesheet href=console.css>"
                         "<main><h1>Millrace</h1><section><p class=empty>The console is refused: ");
    for (; *reason; reason++)
        mr_buffer_printf(to, strchr("<>&", *reason) ? "&#%d;" : "%c", *reason);
    mr_buffer_printf(to, ".</section><p><a class=button href=''>Try again</a></main>\n");
}
