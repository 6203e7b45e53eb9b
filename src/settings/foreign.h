/* The options of ActiveMQ's URIs that are not settings here. */
#ifndef MR_SETTINGS_FOREIGN_H
#define MR_SETTINGS_FOREIGN_H

/* Names the option's equivalent, or says why it has none. NULL if it is not one of ActiveMQ's. */
const char *mr_foreign_option_advice(const char *name);

#endif
