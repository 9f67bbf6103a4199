#include "server/access.h"

#include "base/c_locale.h"
#include "os/socket.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

/* Its time does not tell how much of a key was right. */
static bool list_has(const char *list, const char *separators, const char *word) {
    bool found = false;
    while (list && word && *(list += strspn(list, separators))) {
        size_t size = strcspn(list, separators);
        found |= size == strlen(word) && CRYPTO_memcmp(list, word, size) == 0;
        list += size;
    }
    return found;
}

static bool list_allows(const char *list, const char *word) {
    return list_has(list, ", ", word) || list_has(list, ", ", "*");
}

/* Whether no stranger can have pointed this host here. */
static bool is_own_host(const struct server_options *options, const char *host) {
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host, ":"), host);
    return name[0] == '[' || os_is_ipv4_address(name) || equal_in_any_case(name, "localhost") ||
           equal_in_any_case(name, options->host) || list_allows(options->host_names, name);
}

bool check_site(struct exchange *exchange, bool is_local, const struct caller *caller) {
    const struct server_options *options = exchange->options;
    const char *host = caller->host, *origin = caller->origin;
    /* Programs on a network use names that we cannot know. They send no origin, while a browser
     * does with every POST. A stranger's page has no key. */
    if (host && (is_local || origin) && !options->api_keys && !is_own_host(options, host))
        refuse(exchange, HTTP_FORBIDDEN,
               "the host '%.100s' is not known as this server; --allowed-hosts adds it", host);
    const char *site = origin ? strstr(origin, "://") : NULL;
    bool is_own_page = site && host && equal_in_any_case(site + strlen("://"), host);
    if (origin && !is_own_page && !list_allows(options->origins, origin))
        refuse(exchange, HTTP_FORBIDDEN,
               "pages from '%.100s' may not call this server; --cors-origins lets them", origin);
    return !is_refused(exchange);
}

void check_key(struct exchange *exchange, const struct caller *caller) {
    static const char scheme[] = "Bearer ";
    const char *bearer = caller->authorization, *keys = exchange->options->api_keys;
    if (bearer && starts_in_any_case(bearer, scheme))
        bearer += strlen(scheme);
    if (list_has(keys, "\n", bearer))
        exchange->key = bearer;
    else if (list_has(keys, "\n", caller->api_key))
        exchange->key = caller->api_key;
    else if (keys)
        refuse(exchange, HTTP_UNAUTHORIZED, "the API key is missing or wrong");
}
