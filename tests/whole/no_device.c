/* Takes device.c's place in a build without MQTT, where no actor has a device. */
#include <stdlib.h>

#include "whole/device.h"

struct device *device_create(struct stage *stage, int actor, unsigned seed)
{
    (void)stage, (void)actor, (void)seed;
    return NULL;
}

void device_play(struct device *device, const struct trip *trip)
{
    (void)device, (void)trip;
    abort();
}

void device_drain(struct device *device)
{
    (void)device;
    abort();
}
