/* What a request takes from the server, and must give back: memory, and a model. */
#ifndef QUERN_SERVER_ADMISSION_H
#define QUERN_SERVER_ADMISSION_H

#include "server/exchange.h"

/* Counts `bytes` in the memory budget until the request ends, and waits for them if need be.
 * Refuses, and returns false, if they can never be had or the client hangs up. */
bool admit_bytes(struct exchange *exchange, uint64_t bytes);
/* The same for what is needed only while the request is read and tokenized. */
bool admit_reading_bytes(struct exchange *exchange, uint64_t bytes);
void release_reading_bytes(struct exchange *exchange);
/* The body's "model", or else the query's; NULL if there is neither. */
const char *requested_model(const struct exchange *exchange);
/* Sets exchange->model to the model that answers to `name`, which may be NULL. It waits for the
 * model to load, unless `may_sleep` says that a description will do. Or else it refuses. */
bool admit_model(struct exchange *exchange, const char *name, bool may_sleep);
/* Refuses unless the lease was granted, and returns whether it was. */
bool check_lease(struct exchange *exchange, enum lease_result result, const quern_error *error);
void admission_release(struct exchange *exchange);

#endif
