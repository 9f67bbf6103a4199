#include "server/protocols/lora_field.h"

#include <math.h>

/* Turning off an adapter that does not exist is no mistake. */
void read_adapter_scales(struct exchange *exchange, json_object *items,
                         float scales[MAX_ADAPTERS]) {
    size_t count = exchange->model->adapters.count;
    for (size_t i = 0; i < length_of(items) && !is_refused(exchange); i++) {
        json_object *item = item_at(items, i);
        if (!any_field(item, "id") || !any_field(item, "scale"))
            REFUSE(exchange, "each adapter must be an object with an 'id' and a 'scale'");
        size_t id = (size_t)integer_field(exchange, item, "id", 0, INT32_MAX, 0);
        float scale = number_field(exchange, item, "scale", 0);
        if (!isfinite(scale))
            REFUSE(exchange, "an adapter's 'scale' must be finite");
        if (id < count)
            scales[id] = scale;
        else if (scale != 0)
            REFUSE(exchange, "no 'lora' has the id %zu: the model was given %zu with --lora", id,
                   count);
    }
}

quern_adapter *read_adapters(struct exchange *exchange) {
    json_object *items = typed_field(exchange, exchange->body, "lora", json_type_array);
    float scales[MAX_ADAPTERS] = {0};
    read_adapter_scales(exchange, items, scales);
    if (is_refused(exchange))
        return NULL;
    quern_error error;
    quern_adapter *adapter =
        adapter_list_combine(&exchange->model->adapters, length_of(items) ? scales : NULL, &error);
    if (!adapter)
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    return adapter;
}
