/*
 * libpq is loaded when a PostgreSQL store is first opened. Linked, it and the libraries that it
 * brings were a third of an idle broker's memory.
 */
#ifndef MR_STORE_LIBPQ_H
#define MR_STORE_LIBPQ_H

#include <libpq-fe.h>
#include <millrace/status.h>

#define MR_LIBPQ_FUNCTIONS(X)                                                                      \
    X(PQclear)                                                                                     \
    X(PQconnectdbParams)                                                                           \
    X(PQconnectionNeedsPassword)                                                                   \
    X(PQconnectionUsedPassword)                                                                    \
    X(PQconninfoFree)                                                                              \
    X(PQconninfoParse)                                                                             \
    X(PQconsumeInput)                                                                              \
    X(PQenterPipelineMode)                                                                         \
    X(PQerrorMessage)                                                                              \
    X(PQfinish)                                                                                    \
    X(PQflush)                                                                                     \
    X(PQgetResult)                                                                                 \
    X(PQgetisnull)                                                                                 \
    X(PQgetlength)                                                                                 \
    X(PQgetvalue)                                                                                  \
    X(PQisBusy)                                                                                    \
    X(PQntuples)                                                                                   \
    X(PQpipelineSync)                                                                              \
    X(PQresultErrorField)                                                                          \
    X(PQresultErrorMessage)                                                                        \
    X(PQresultStatus)                                                                              \
    X(PQsendPrepare)                                                                               \
    X(PQsendQueryParams)                                                                           \
    X(PQsendQueryPrepared)                                                                         \
    X(PQserverVersion)                                                                             \
    X(PQsetNoticeReceiver)                                                                         \
    X(PQsetnonblocking)                                                                            \
    X(PQsocket)                                                                                    \
    X(PQstatus)

#define MR_LIBPQ_POINTER(name) __typeof__(name) *(name);

/* Fixed once mr_libpq_load has succeeded. */
extern struct mr_libpq {
    MR_LIBPQ_FUNCTIONS(MR_LIBPQ_POINTER)
} mr_libpq;

/* MR_EUNSUPPORTED if it is not installed, or is too old. */
mr_status mr_libpq_load(void);

#endif
