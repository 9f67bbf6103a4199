#include "server/routes.h"

const struct route adapter_routes[] = {{0}};
