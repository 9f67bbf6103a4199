/* Who may call. Any web page can make its visitor's browser send a request here, either to this
 * address or to a name of its own that it has pointed here. */
#ifndef QUERN_SERVER_ACCESS_H
#define QUERN_SERVER_ACCESS_H

#include "server/exchange.h"

/* Headers of a request, each NULL if it is absent. */
struct caller {
    const char *host, *origin, *authorization, *api_key;
};

/* Refuses the pages of other sites, and returns whether it did not. */
bool check_site(struct exchange *exchange, bool is_local, const struct caller *caller);
void check_key(struct exchange *exchange, const struct caller *caller);

#endif
