/* The connection that send, request, receive and browse share. Flags become options of its URI. */
#include <event2/http.h>
#include <stdlib.h>

#include "cmd/cli/cli.h"

static void add_option(struct mr_buffer *uri, const char *name, const char *value)
{
    if (!value || uri->failed)
        return;
    const char *members_end = strrchr(uri->data, ')'); /* a failover member has its own options */
    char separator = strchr(members_end ? members_end : uri->data, '?') ? '&' : '?';
    char *escaped = evhttp_uriencode(value, -1, 0);
    if (escaped)
        mr_buffer_printf(uri, "%c%s=%s", separator, name, escaped);
    else
        uri->failed = true;
    free(escaped);
}

mr_status mr_cli_connect(const struct mr_invocation *call, mr_connection **out)
{
    /* A vm:// URI would start a broker in this process, and lose the message on exit. */
    if (strncasecmp(call->url, "vm:", 3) == 0)
        return mr_fail(MR_EINVAL, "vm:// reaches only a broker in the same process; use stomp://");

    struct mr_buffer uri = {0};
    mr_buffer_printf(&uri, "%s", call->url);
    add_option(&uri, "user", call->user);
    add_option(&uri, "password", call->password);
    add_option(&uri, "tlsCa", call->ca_file);
    mr_status status = uri.failed ? mr_out_of_memory() : mr_connect(uri.data, out);
    mr_buffer_free(&uri);

    if (status != MR_OK && strstr(mr_last_error(), "certificate is refused"))
        return mr_fail(status, "%s; check the host name, or name its authority with --ca-file",
                       mr_last_error());
    bool dropped = status == MR_ECLOSED || (status == MR_EIO && strstr(mr_last_error(), "lost"));
    if (dropped && strncasecmp(call->url, "stomp:", 6) == 0)
        return mr_fail(status, "%s; if that port takes TLS, use stomp+ssl://", mr_last_error());
    if (status == MR_EIO)
        return mr_fail(status, "%s; check that millraced runs there, or name another with --url",
                       mr_last_error());
    if (status == MR_EDENIED)
        return mr_fail(status, "%s; log in with --user and $MILLRACE_PASSWORD", mr_last_error());
    return status;
}

mr_status mr_cli_with_session(const struct mr_invocation *call, mr_ack_mode mode,
                              mr_status (*work)(const struct mr_invocation *, mr_session *))
{
    mr_connection *connection = NULL;
    mr_status status = mr_cli_connect(call, &connection);
    if (status != MR_OK)
        return status;

    mr_session *session;
    status = mr_session_open(connection, mode, &session);
    if (status == MR_OK)
        status = work(call, session);
    return mr_cli_close_with(connection, status);
}

mr_status mr_cli_close_with(mr_connection *connection, mr_status status)
{
    struct mr_error error;
    mr_error_save(&error, status);
    mr_connection_close(connection);
    return mr_error_restore(&error);
}
