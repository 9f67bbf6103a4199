/* Names of the form owner/repo[:QUANT]. */
#ifndef QUERN_HUB_ADDRESS_H
#define QUERN_HUB_ADDRESS_H

#include <stdbool.h>
#include <stddef.h>

enum { HUB_MAX_NAME = 96 }; /* of an owner, a repository or a tag */

/* Whether `source` has that form, alone or after the hub's address. */
bool hub_is_name(const char *source);
/* What follows the hub's address, or all of a name that has none. */
const char *hub_without_address(const char *source);
/* The length of owner/repo in a name with no address; 0 if it has another form. */
size_t hub_repo_length(const char *source);

#endif
