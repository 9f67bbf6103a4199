#include "server/protocols/vertex.h"

#include "base/c_locale.h"
#include "server/admission.h"
#include "server/foreign.h"
#include "server/http/dispatch.h"

enum { MAX_INSTANCES = 128 };

/* A format is a route's path, or that in camel case, such as chatCompletions. */
static bool names_path(const char *format, const char *path) {
    for (; *path; path++)
        if (is_ascii_letter(*path) && ascii_lower(*format++) != *path)
            return false;
    return !*format;
}

static const struct route *route_of(struct exchange *instance) {
    const char *format = text_field(instance, instance->body, "@requestFormat", "");
    for (const struct route *route = text_routes; route->path; route++)
        if (names_path(format, route->path + (starts_with(route->path, "/v1/") ? 3 : 0)))
            return find_route(instance, "POST", route->path);
    if (*format == '/')
        return find_route(instance, "POST", format);
    REFUSE(instance, "'@requestFormat' must name a route, such as chatCompletions");
    return NULL;
}

static void predict(struct exchange *exchange, json_object *body) {
    struct exchange instance = *exchange;
    instance.body = body;
    instance.out = (struct json_writer){0};
    instance.lease = (struct lease){0};
    instance.route = route_of(&instance);
    if (instance.route && instance.route->need != NEEDS_MODEL)
        REFUSE(&instance, "%s is not a prediction", instance.route->path);
    if (flag_field(&instance, body, "stream", false))
        REFUSE(&instance, "a prediction cannot be streamed");
    if (instance.route && !is_refused(&instance))
        check_foreign_fields(&instance, instance.route->path);
    if (!is_refused(&instance))
        run_route(&instance);
    if (is_refused(&instance)) {
        buffer_free(&instance.out.text);
        put_refusal(&instance);
    }
    admission_release(&instance); /* first, since others may be waiting for its model */
    admit_bytes(exchange, 2 * (uint64_t)instance.out.text.size); /* the answers add up */
    put(&exchange->out, ",");
    put_writer(&exchange->out, &instance.out);
    memcpy(exchange->ignored, instance.ignored, sizeof instance.ignored);
}

static void serve_predict(struct exchange *exchange) {
    required_field(exchange, exchange->body, "instances");
    json_object *instances = typed_field(exchange, exchange->body, "instances", json_type_array);
    if (length_of(instances) > MAX_INSTANCES)
        REFUSE(exchange, "'instances' has more than the limit of %d", MAX_INSTANCES);
    put(&exchange->out, "{'predictions':[");
    for (size_t i = 0; i < length_of(instances) && check_client(exchange); i++)
        predict(exchange, item_at(instances, i));
    put(&exchange->out, "]}");
}

const struct route predict_route = {
    .method = "POST", .path = "/predict", .handle = serve_predict, .need = NEEDS_REGISTRY};
