#include "server/admission.h"

#include <string.h>

/* Its thread's stack, its buffers and its heap. */
enum { CONNECTION_BYTES = 128 << 10 };

static bool is_wanted(void *exchange) {
    return check_client(exchange);
}

static struct lease *lease_of(struct exchange *exchange) {
    exchange->lease.is_wanted = is_wanted;
    exchange->lease.user = exchange;
    return &exchange->lease;
}

bool check_lease(struct exchange *exchange, enum lease_result result, const quern_error *error) {
    static const enum http_status statuses[] = {[LEASE_UNKNOWN] = HTTP_NOT_FOUND,
                                                [LEASE_NOT_LOADED] = HTTP_BAD_REQUEST,
                                                [LEASE_TOO_LARGE] = HTTP_TOO_LARGE,
                                                [LEASE_BUSY] = HTTP_UNAVAILABLE,
                                                [LEASE_FAILED] = HTTP_FAILED};
    if (result == LEASE_UNKNOWN && !is_refused(exchange))
        exchange->error_code = "model_not_found";
    if (result != LEASE_GRANTED)
        refuse(exchange, statuses[result], "%s", error->message);
    return !is_refused(exchange);
}

bool admit_bytes(struct exchange *exchange, uint64_t bytes) {
    bytes += exchange->lease.bytes ? 0 : CONNECTION_BYTES;
    quern_error error;
    return !is_refused(exchange) &&
           check_lease(exchange, lease_bytes(exchange->registry, lease_of(exchange), bytes, &error),
                       &error);
}

bool admit_reading_bytes(struct exchange *exchange, uint64_t bytes) {
    bool is_admitted = admit_bytes(exchange, bytes);
    exchange->lease.reading_bytes += is_admitted ? bytes : 0;
    return is_admitted;
}

void release_reading_bytes(struct exchange *exchange) {
    lease_return_bytes(exchange->registry, &exchange->lease, exchange->lease.reading_bytes);
    exchange->lease.reading_bytes = 0;
}

const char *requested_model(const struct exchange *exchange) {
    const char *name = json_member_string(exchange->body, "model");
    name = name && *name ? name : query_argument(exchange, "model");
    return name && *name ? name : NULL;
}

bool admit_model(struct exchange *exchange, const char *name, bool may_sleep) {
    struct registry *registry = exchange->registry;
    if (!name && registry_is_router(registry))
        REFUSE(exchange, "'model' is missing: this server has several, which /v1/models lists");
    if (is_refused(exchange))
        return false;
    const char *autoload = query_argument(exchange, "autoload");
    bool may_load = autoload ? !strcmp(autoload, "true") || !strcmp(autoload, "1")
                             : registry_options(registry)->autoloads;
    struct lease *lease = lease_of(exchange);
    lease->only_looks = may_sleep;
    quern_error error;
    enum lease_result result = lease_model(registry, lease, name, may_load, &error);
    exchange->model = lease->served;
    return check_lease(exchange, result, &error);
}

void admission_release(struct exchange *exchange) {
    if (exchange->lease.user)
        lease_end(exchange->registry, &exchange->lease, exchange->keep_seconds);
}
