/* A request's body, parsed within limits and counted in the memory budget. */
#ifndef QUERN_SERVER_HTTP_BODY_H
#define QUERN_SERVER_HTTP_BODY_H

#include "server/exchange.h"

/* Sets exchange->body, or refuses. */
void parse_body(struct exchange *exchange, const struct buffer *text);

#endif
