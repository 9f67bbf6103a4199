#include "server/admission.h"

bool admit_bytes(struct exchange *exchange, uint64_t bytes) {
    exchange->admitted_bytes += bytes;
    return !is_refused(exchange);
}

bool admit_model(struct exchange *exchange, const char *name, bool may_sleep) {
    (void)name, (void)may_sleep;
    exchange->model = (const void *)exchange->registry;
    return !is_refused(exchange);
}

void admission_release(struct exchange *exchange) {
    exchange->model = NULL;
}
