/* The request that opens a WebSocket. The key and its answer are RFC 6455's example. */
#include "net/upgrade.h"

#include "net/fixture.h"

#define START        "GET /stomp HTTP/1.1\r\n"
#define UPGRADE      "upgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n"
#define KEY          "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
#define VERSION_LINE "Sec-WebSocket-Version: 13\r\n"
#define AT(host)     START "Host: " host "\r\n" UPGRADE KEY VERSION_LINE
#define GOOD         AT("broker.example:61614")

static const struct mr_subprotocol served[] = {
    {"v12.stomp", NULL}, {"v11.stomp", &probe_protocol}, {"v10.stomp", NULL}, {NULL, NULL}};
static const struct mr_protocol *chosen;

static const struct example {
    const char *request, *in_answer;
    struct {
        const char *allowed_origins;
        bool local_only;
    } rules;
} examples[] = {
    {GOOD "\r\n", "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n", {0}},
    {GOOD "Sec-WebSocket-Protocol: v10.stomp, v12.stomp\r\n\r\n", "Protocol: v12.stomp\r\n", {0}},
    {GOOD "Sec-WebSocket-Protocol: v11.stomp\r\nSec-WebSocket-Protocol: v10.stomp\r\n\r\n",
     "Protocol: v11.stomp\r\n",
     {0}},
    {GOOD "Sec-WebSocket-Protocol: mqtt\r\n\r\n", "HTTP/1.1 400", {0}},
    {GOOD "Origin: https://broker.example:61614\r\n\r\n", "HTTP/1.1 101", {0}},
    {GOOD "Origin: https://broker.example\r\n\r\n", "HTTP/1.1 403", {0}},
    {GOOD "Origin: null\r\n\r\n", "HTTP/1.1 403", {0}},
    {GOOD "Origin:\r\n\r\n", "HTTP/1.1 403", {"", false}},
    {GOOD "Origin: https://b.example\r\n\r\n",
     "HTTP/1.1 101",
     {"https://a.example,https://B.example", false}},
    {GOOD "Origin: https://b.example.net\r\n\r\n", "HTTP/1.1 403", {"https://b.example", false}},
    {GOOD "Origin: https://b.example\r\n\r\n", "HTTP/1.1 101", {"*", false}},
    {GOOD "Origin: http://a\r\nOrigin: http://b\r\n\r\n", "two Origin", {"*", false}},
    {GOOD "Origin: http://broker.example:61614\r\n\r\n", "HTTP/1.1 403", {NULL, true}},
    {AT("localhost:1") "Origin: http://localhost:1\r\n\r\n", "HTTP/1.1 101", {NULL, true}},
    {AT("127.0.0.1:1") "Origin: http://127.0.0.1:1\r\n\r\n", "HTTP/1.1 101", {NULL, true}},
    {START "Host: a\r\n\r\n", "HTTP/1.1 426", {0}},
    {START "Host: a\r\n" UPGRADE KEY "Sec-WebSocket-Version: 8\r\n\r\n", "Version: 13\r\n", {0}},
    {START "Host: a\r\n" UPGRADE VERSION_LINE "Sec-WebSocket-Key: short\r\n\r\n", "16 bytes", {0}},
    {START UPGRADE KEY VERSION_LINE "\r\n", "no Host", {0}},
    {GOOD "no colon\r\n\r\n", "no header", {0}},
    {"GET / HTTP/1.0\r\n\r\n", "needs HTTP/1.1", {0}},
    {"CONNECT\n", "HTTP/1.1 400", {0}},
    {"\x16", "HTTP/1.1 400", {0}},
};

START_TEST(each_request_gets_its_answer)
{
    const struct example *example = &examples[_i];
    struct mr_buffer answer = {0};
    size_t used;
    struct mr_upgrade_rules rules = {example->rules.allowed_origins, example->rules.local_only,
                                     served};
    chosen = NULL;
    mr_status status =
        mr_upgrade_answer(mr_text_of(example->request), &rules, &answer, &used, &chosen);
    ck_assert_msg(strstr(answer.data, example->in_answer), "%s", answer.data);
    ck_assert_int_eq(status == MR_OK, strstr(answer.data, "HTTP/1.1 101") == answer.data);
    ck_assert_ptr_eq(chosen, strstr(answer.data, "Protocol: v11") ? &probe_protocol : NULL);
    mr_buffer_free(&answer);
}
END_TEST

START_TEST(a_request_is_awaited_up_to_its_end_or_the_limit)
{
    struct mr_upgrade_rules rules = {0};
    struct mr_buffer answer = {0};
    struct mr_text request = MR_TEXT(GOOD "\r\n");
    size_t used;
    for (size_t size = 0; size < request.size; size++) {
        assert_ok(mr_upgrade_answer((struct mr_text){request.data, size}, &rules, &answer, &used,
                                    &chosen));
        ck_assert_uint_eq(used + answer.size, 0);
    }
    assert_ok(mr_upgrade_answer(MR_TEXT(GOOD "\r\nframes"), &rules, &answer, &used, &chosen));
    ck_assert_uint_eq(used, request.size);

    static const char endless[MR_MAX_UPGRADE_SIZE] = START;
    request = (struct mr_text){endless, sizeof endless};
    assert_status(mr_upgrade_answer(request, &rules, &answer, &used, &chosen), MR_ELIMIT);
    mr_buffer_free(&answer);
}
END_TEST

void add_upgrade_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "upgrade");
    tcase_add_loop_test(tests, each_request_gets_its_answer, 0, sizeof examples / sizeof *examples);
    tcase_add_test(tests, a_request_is_awaited_up_to_its_end_or_the_limit);
}
