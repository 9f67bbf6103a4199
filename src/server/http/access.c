#include "server/http/access.h"

#include "base/c_locale.h"
#include "os/socket.h"
#include "server/routes.h"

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

/* Whether a list of hosts or of origins has one by that name, in any case and with any port. */
static bool list_names_host(const char *list, const char *name) {
    while (list && *(list += strspn(list, ", "))) {
        char item[256];
        size_t size = strcspn(list, ", ");
        snprintf(item, sizeof item, "%.*s", (int)size, list);
        char *host = strstr(item, "://") ? strstr(item, "://") + strlen("://") : item;
        host[strcspn(host, ":")] = '\0';
        if (*host && equal_in_any_case(host, name))
            return true;
        list += size;
    }
    return false;
}

/* Whether no stranger can have pointed this host here. */
static bool is_own_host(const struct server_options *options, const char *host) {
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host, ":"), host);
    return name[0] == '[' || os_is_ipv4_address(name) || equal_in_any_case(name, "localhost") ||
           list_names_host(options->hosts, name) || list_names_host(options->origins, name) ||
           list_allows(options->host_names, name);
}

void check_host(struct exchange *exchange, bool is_local, const struct caller *caller) {
    const struct server_options *options = exchange->options;
    /* Programs on a network use names that we cannot know. They send no origin, while a browser
     * does with every POST. A stranger's page has no key. */
    if (caller->host && (is_local || caller->origin) && !options->api_keys &&
        !is_own_host(options, caller->host))
        refuse(exchange, HTTP_FORBIDDEN,
               "the host '%.100s' is not known as this server; --allowed-hosts adds it",
               caller->host);
}

bool is_welcome_site(const struct server_options *options, const struct caller *caller) {
    const char *origin = caller->origin, *site = origin ? strstr(origin, "://") : NULL;
    /* With no origin, as for an image or a script, a browser still says whose page it is. */
    bool is_own =
        origin ? site && caller->host && equal_in_any_case(site + strlen("://"), caller->host)
               : !caller->fetch_site || !strstr(caller->fetch_site, "-site");
    return is_own || list_allows(options->origins, origin);
}

void check_site(struct exchange *exchange, const struct caller *caller) {
    bool follows_link = !caller->origin && caller->fetch_mode &&
                        strcmp(caller->fetch_mode, "navigate") == 0 && exchange->route &&
                        exchange->route->is_public;
    if (!follows_link && !is_welcome_site(exchange->options, caller))
        refuse(exchange, HTTP_FORBIDDEN,
               "pages from '%.100s' may not call this server; --cors-origins lets them",
               caller->origin ? caller->origin : "another site");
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
