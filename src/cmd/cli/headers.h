/* The names by which the command reads and shows a message's standard headers. */
#ifndef MR_CMD_CLI_HEADERS_H
#define MR_CMD_CLI_HEADERS_H

#include <millrace/message.h>

static const char *const header_names[] = {
    [MR_HEADER_CORRELATION_ID] = "correlation-id",
    [MR_HEADER_REPLY_TO] = "reply-to",
    [MR_HEADER_TYPE] = "type",
    [MR_HEADER_GROUP_ID] = "group-id",
    [MR_HEADER_ID] = "message-id",
    [MR_HEADER_DESTINATION] = "destination",
    [MR_HEADER_ORIGINAL_DESTINATION] = "original-destination",
};

enum {
    HEADER_COUNT = sizeof header_names / sizeof header_names[0]
};

#endif
