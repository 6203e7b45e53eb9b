/* URIs and destinations, their options, and their redaction for logs. */
#include "base/uri.h"

#include "fuzz/fuzz.h"
#include "settings/settings.h"

static void read_options(const struct mr_uri *uri)
{
    struct mr_connection_options connection;
    struct mr_consumer_options consumer;
    mr_connection_options_init(&connection);
    mr_consumer_options_init(&consumer, &connection);
    mr_connection_options_read(&connection, uri);
    mr_consumer_options_read(&consumer, uri);
}

/* The seeds give every password this value, so that one left in a redacted URI can be counted. */
static bool is_marked(const char *password)
{
    return password && strcmp(password, "hunter2") == 0;
}

static size_t count_marks(const char *text)
{
    size_t count = 0;
    while ((text = strstr(text, "hunter2"))) {
        count++;
        text++;
    }
    return count;
}

static size_t count_marked_passwords(const struct mr_uri *uri)
{
    size_t count = is_marked(uri->password);
    for (size_t i = 0; i < uri->option_count; i++)
        count += strcmp(uri->options[i].name, "password") == 0 && is_marked(uri->options[i].value);
    for (size_t i = 0; i < uri->member_count; i++)
        count += count_marked_passwords(uri->members[i]);
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_copy((struct mr_text){(const char *)data, size});
    struct mr_buffer redacted = {0};
    require(mr_uri_append_redacted(&redacted, text));

    struct mr_uri *uri;
    if (mr_uri_parse(text, &uri) == MR_OK) {
        require(uri->port >= MR_NO_PORT && uri->port <= UINT16_MAX);
        /* An escaped password counts as marked without showing its mark, so those are left out. */
        if (!strchr(text, '%'))
            require(count_marks(redacted.data) + count_marked_passwords(uri) <= count_marks(text));
        read_options(uri);
        for (size_t i = 0; i < uri->member_count; i++)
            read_options(uri->members[i]);
        mr_uri_free(uri);
    }
    if (mr_uri_parse_destination(text, &uri) == MR_OK) {
        read_options(uri);
        mr_uri_free(uri);
    }
    mr_buffer_free(&redacted);
    free(text);
    return 0;
}
