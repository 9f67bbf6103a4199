/* Vertex AI's prediction protocol, in which each instance is a request to another route. */
#ifndef QUERN_SERVER_PROTOCOLS_VERTEX_H
#define QUERN_SERVER_PROTOCOLS_VERTEX_H

#include "server/routes.h"

/* It is in no table, since the environment gives its path. */
extern const struct route predict_route;

#endif
