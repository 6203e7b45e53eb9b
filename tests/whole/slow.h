/* A topic subscriber that is not durable, and passes its pendingLimit several times over. */
#ifndef TESTS_WHOLE_SLOW_H
#define TESTS_WHOLE_SLOW_H

#include "whole/stage.h"

/*
 * Publishes to a topic of the actor's own, and either reads late or acknowledges late. Unless the
 * broker restarts meanwhile, every message must come, once and in order.
 */
void slow_subscribe(struct stage *stage, int actor, bool over_stomp, unsigned *dice);

#endif
