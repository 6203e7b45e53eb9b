/*
 * Flips bits in the store that the actors have left, between one life of the broker and the next.
 */
#ifndef TESTS_WHOLE_DAMAGE_H
#define TESTS_WHOLE_DAMAGE_H

#include "whole/stage.h"

/*
 * Stops the broker, or takes its files as a crash would leave them, and starts it several times
 * with one bit flipped. At the end it runs on the sound files, so that the oracle can judge those.
 * It asserts, so it is for the test's thread. Nobody may be playing.
 */
void damage_store(struct stage *stage, bool crashes, unsigned dice);

#endif
