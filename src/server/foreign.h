/* The fields of other servers' requests that would change the result, and that Quern lacks. */
#ifndef QUERN_SERVER_FOREIGN_H
#define QUERN_SERVER_FOREIGN_H

#include "server/exchange.h"

/* Refuses those without which the answer would be wrong, and warns of the others. A value that
 * turns its feature off passes in silence. */
void check_foreign_fields(struct exchange *exchange, const char *path);
void check_conversation_fields(struct exchange *exchange);

/* Names a field once in the answer's header, and in the log the first time. `name` must last. */
void warn_of_field(struct exchange *exchange, const char *name);

#endif
