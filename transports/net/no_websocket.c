/* Takes websocket.c's place in a build without wslay, where no stream ever has a WebSocket. */
#include "base/error.h"
#include "net/websocket.h"

mr_status mr_websocket_check_support(void)
{
    return mr_fail(MR_EUNSUPPORTED, "this build has no WebSocket: it was made without wslay");
}

mr_status mr_websocket_create(struct mr_websocket **out)
{
    (void)out;
    return mr_websocket_check_support();
}

void mr_websocket_free(struct mr_websocket *websocket)
{
    (void)websocket;
}

mr_status mr_websocket_upgrade(struct mr_websocket *websocket, const struct mr_upgrade_rules *rules,
                               struct mr_text input, size_t *used,
                               const struct mr_protocol **protocol)
{
    (void)websocket, (void)rules, (void)input, (void)protocol;
    *used = 0;
    return mr_websocket_check_support();
}

size_t mr_websocket_unwrap(struct mr_websocket *websocket, char *bytes, size_t size, bool *ended)
{
    (void)websocket, (void)bytes, (void)size;
    *ended = true;
    return 0;
}

void mr_websocket_ping(struct mr_websocket *websocket)
{
    (void)websocket;
}

bool mr_websocket_has_output(const struct mr_websocket *websocket)
{
    (void)websocket;
    return false;
}

bool mr_websocket_wrap(struct mr_websocket *websocket, struct mr_chain *chain, bool binary,
                       bool last)
{
    (void)binary;
    (void)websocket, (void)chain, (void)last;
    return false;
}
