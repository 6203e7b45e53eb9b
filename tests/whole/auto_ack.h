/* An ack:auto consumer on a bare socket, since the library's client never subscribes that way. */
#ifndef TESTS_WHOLE_AUTO_ACK_H
#define TESTS_WHOLE_AUTO_ACK_H

#include "whole/stage.h"

/*
 * Subscribes to one of the actor's targets, and reads a little. Then it disconnects, or has the
 * broker restarted, and reads to the end. The actor must have no other connection.
 */
void auto_ack_consume(struct stage *stage, int actor, int target, bool restarts, unsigned *dice);

#endif
