/* The request that opens a WebSocket: no request may shape the answer's headers. */
#include "net/upgrade.h"

#include "fuzz/fuzz.h"

static size_t count_header_lines(const char *answer)
{
    const char *end = strstr(answer, "\r\n\r\n");
    require(end);
    size_t count = 0;
    for (const char *at = answer; at < end; at++)
        count += *at == '\n';
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct mr_subprotocol served[] = {{"v12.stomp", NULL}, {NULL, NULL}};
    const struct mr_protocol *chosen;
    struct mr_upgrade_rules rules = {"https://a.example,http://b.example:8080", size % 2, served};
    struct mr_buffer answer = {0};
    size_t used;
    mr_status status = mr_upgrade_answer((struct mr_text){(const char *)data, size}, &rules,
                                         &answer, &used, &chosen);
    require(used <= size);
    if (status == MR_OK && used == 0) {
        require(answer.size == 0 && size < MR_MAX_UPGRADE_SIZE);
        return 0;
    }
    require((status == MR_OK) == mr_text_starts(mr_buffer_text(&answer), MR_TEXT("HTTP/1.1 101")));
    require(count_header_lines(answer.data) <= 5);
    mr_buffer_free(&answer);
    return 0;
}
