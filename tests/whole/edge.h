/*
 * A second broker, which never restarts. Its bridge pushes all the targets' messages to the stage.
 */
#ifndef TESTS_WHOLE_EDGE_H
#define TESTS_WHOLE_EDGE_H

#include "whole/stage.h"

struct edge {
    char *folder;
    mr_broker *broker;
};

/* These two assert, so they are for the test's thread. The close waits until all has crossed. */
void edge_open(struct edge *edge, const struct stage *stage);
void edge_close(struct edge *edge);

/* Sends through the edge. What that confirms, the stage owes as if it had confirmed it itself. */
void edge_send(const struct trip *trip);

#endif
