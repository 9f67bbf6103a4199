/* The files of --path. */
#ifndef QUERN_SERVER_HTTP_STATIC_FILES_H
#define QUERN_SERVER_HTTP_STATIC_FILES_H

#include "server/routes.h"

/* As find_route, but the files stand in for the chat page, and for paths that have no route. */
const struct route *find_route_or_file(struct exchange *exchange, const char *method,
                                       const char *path);

#endif
