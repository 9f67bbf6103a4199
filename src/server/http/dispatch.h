/* From a request to its route. */
#ifndef QUERN_SERVER_HTTP_DISPATCH_H
#define QUERN_SERVER_HTTP_DISPATCH_H

#include "server/routes.h"

/* Refuses, and returns NULL, if there is none. */
const struct route *find_route(struct exchange *exchange, const char *method, const char *path);
/* Gets what the route needs, and runs it. */
void run_route(struct exchange *exchange);

#endif
