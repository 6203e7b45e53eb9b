/* A transaction manager with one resource, the stage, which it reaches over OpenWire. */
#ifndef TESTS_WHOLE_XA_H
#define TESTS_WHOLE_XA_H

#include "whole/stage.h"

/*
 * Works in one XA branch after another. A prepared branch may see its connection end and the broker
 * restart, but the trip lasts until it is decided.
 */
void xa_play(const struct trip *trip);

#endif
