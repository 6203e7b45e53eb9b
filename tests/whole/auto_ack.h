/* An ack:auto consumer on a raw socket, since the library's client never subscribes that way. */
#ifndef TESTS_WHOLE_AUTO_ACK_H
#define TESTS_WHOLE_AUTO_ACK_H

#include "whole/stage.h"

/* Subscribes, and reads a little. Then it disconnects, or has the broker restarted. */
void auto_ack_consume(const struct trip *trip);

#endif
