/* The server's side of a WebSocket, as a filter over bytes. It does no I/O, and is not locked. */
#ifndef MR_NET_WEBSOCKET_H
#define MR_NET_WEBSOCKET_H

#include "net/chain.h"
#include "net/upgrade.h"

struct mr_websocket;

/* MR_EUNSUPPORTED in a build without wslay. */
mr_status mr_websocket_check_support(void);

mr_status mr_websocket_create(struct mr_websocket **out);
void mr_websocket_free(struct mr_websocket *websocket); /* takes NULL too */

/* As mr_upgrade_answer, with the answer kept for the next mr_websocket_wrap. */
mr_status mr_websocket_upgrade(struct mr_websocket *websocket, const struct mr_upgrade_rules *rules,
                               struct mr_text input, size_t *used,
                               const struct mr_protocol **protocol);

/*
 * Replaces frames, which may be cut anywhere, with their payloads, and returns the size of those.
 * Sets *ended if the peer has closed or broken the protocol.
 */
size_t mr_websocket_unwrap(struct mr_websocket *websocket, char *bytes, size_t size, bool *ended);

/* Has a ping go with the next mr_websocket_wrap. */
void mr_websocket_ping(struct mr_websocket *websocket);

/* Whether the WebSocket has something of its own to send, such as a pong. */
bool mr_websocket_has_output(const struct mr_websocket *websocket);

/*
 * Turns each frame of the chain into a message, after the WebSocket's own output. `last` adds the
 * closing frame. Unless `binary`, a frame that is UTF-8 is sent as text. False for want of memory.
 */
bool mr_websocket_wrap(struct mr_websocket *websocket, struct mr_chain *chain, bool binary,
                       bool last);

#endif
