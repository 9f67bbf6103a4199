/* Who may call. Any web page can make its visitor's browser send a request here, either to this
 * address or to a name of its own that it has pointed here. */
#ifndef QUERN_SERVER_HTTP_ACCESS_H
#define QUERN_SERVER_HTTP_ACCESS_H

#include "server/exchange.h"

/* Headers of a request, each NULL if it is absent. */
struct caller {
    const char *host, *origin, *fetch_site, *fetch_mode, *authorization, *api_key;
};

/* Refuses a name for the server that a stranger may have pointed here. */
void check_host(struct exchange *exchange, bool is_local, const struct caller *caller);
/* Whether the caller is a program, our own page, or the page of a site that is let in. */
bool is_welcome_site(const struct server_options *options, const struct caller *caller);
/* Refuses any other, unless it only follows a link to a public page. */
void check_site(struct exchange *exchange, const struct caller *caller);
void check_key(struct exchange *exchange, const struct caller *caller);

#endif
