#include "server/routes.h"

const struct route download_routes[] = {{0}};
