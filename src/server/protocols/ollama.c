#include "server/routes.h"

const struct route ollama_routes[] = {{0}};
