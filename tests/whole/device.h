/*
 * An actor's MQTT device. Its kept session subscribes to the topic, and it publishes to every
 * target at every QoS. One thread at a time may use a device.
 */
#ifndef TESTS_WHOLE_DEVICE_H
#define TESTS_WHOLE_DEVICE_H

#include "whole/stage.h"

struct device;

/* Starts its session, and subscribes. Free it with free. NULL in a build without MQTT. */
struct device *device_create(struct stage *stage, int actor, unsigned seed);

/* Resumes its session, plays, and disconnects or cuts the connection. */
void device_play(struct device *device, const struct trip *trip);

/* Consumes up to the topic's marker. Nobody may be playing. */
void device_drain(struct device *device);

#endif
