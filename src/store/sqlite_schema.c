/*
 * The SQLite store's tables, which docs/durability.md describes. The upgrade only adds columns and
 * tables, so it is one small commit and reads no message. It leaves the columns in the order that
 * a new store has them.
 */
#include "store/sqlite.h"

#define TABLES_SINCE_2                                                                             \
    "CREATE TABLE damaged " MR_DAMAGED_TABLE ";"                                                   \
    "UPDATE broker SET checksum = " MR_BROKER_CHECKSUM ";"                                         \
    "UPDATE shelves SET checksum = " MR_QUEUE_CHECKSUM ";"                                         \
    "PRAGMA user_version = 2;"

const char mr_sqlite_schema[] =
    "PRAGMA page_size = 4096;"
    "BEGIN;"
    "PRAGMA application_id = 0x4d696c6c;"
    "CREATE TABLE broker " MR_BROKER_TABLE ";"
    "INSERT INTO broker (high_water) VALUES (0);"
    "CREATE TABLE shelves " MR_QUEUES_TABLE ";"
    "CREATE TABLE entries " MR_ENTRIES_TABLE ";"
    "CREATE TABLE packs (id INTEGER PRIMARY KEY, slots BLOB, bodies BLOB);" TABLES_SINCE_2 "COMMIT";

#define COLUMNS_SINCE_2                                                                            \
    "ALTER TABLE broker ADD last_commit INTEGER NOT NULL DEFAULT 0;"                               \
    "ALTER TABLE broker ADD checksum INTEGER;"                                                     \
    "ALTER TABLE shelves ADD kind INTEGER NOT NULL DEFAULT 0;"                                     \
    "ALTER TABLE shelves ADD delivered_below INTEGER NOT NULL DEFAULT 0;"                          \
    "ALTER TABLE shelves ADD purged_below INTEGER NOT NULL DEFAULT 0;"                             \
    "ALTER TABLE shelves ADD next_expiry INTEGER NOT NULL DEFAULT 0;"                              \
    "ALTER TABLE shelves ADD last_commit INTEGER NOT NULL DEFAULT 0;"                              \
    "ALTER TABLE shelves ADD checksum INTEGER;"                                                    \
    "ALTER TABLE entries ADD expires INTEGER;"                                                     \
    "ALTER TABLE entries ADD batch INTEGER;"                                                       \
    "ALTER TABLE entries ADD payload_checksum INTEGER;"                                            \
    "ALTER TABLE entries ADD checksum INTEGER;"                                                    \
    "ALTER TABLE entries ADD head BLOB;"

const char mr_sqlite_upgrade[] = "BEGIN IMMEDIATE;" COLUMNS_SINCE_2 TABLES_SINCE_2 "COMMIT";

/* Version 1 kept no record of deliveries, so after a kill any message may have had one. */
const char mr_sqlite_upgrade_killed[] =
    "BEGIN IMMEDIATE;" COLUMNS_SINCE_2
    "UPDATE shelves SET delivered_below = (SELECT high_water FROM broker);" TABLES_SINCE_2 "COMMIT";
