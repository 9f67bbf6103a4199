/* The models on this machine, by the names that requests use. A scan reads no weights. */
#ifndef QUERN_CATALOG_CATALOG_H
#define QUERN_CATALOG_CATALOG_H

#include "catalog/entry.h"

/* The entries come in order of name, and no name comes twice. Free them even after a failure. */
bool catalog_scan(struct catalog *catalog, const struct catalog_options *options,
                  quern_error *error);

#endif
