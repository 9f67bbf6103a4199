/* /lora-adapters: the scales that apply to a request that gives none. */
#include "server/protocols/lora_field.h"
#include "server/routes.h"

static void serve_list(struct exchange *exchange) {
    const struct adapter_list *list = &exchange->model->adapters;
    float scales[MAX_ADAPTERS];
    adapter_list_get_scales(list, scales);
    put(&exchange->out, "[");
    for (size_t i = 0; i < list->count; i++)
        put(&exchange->out, ",{'id':%zu,'path':%s,'scale':%g,'task_name':%s,'prompt_prefix':%s}", i,
            list->items[i].source, scales[i], list->items[i].task_name,
            list->items[i].prompt_prefix);
    put(&exchange->out, "]");
}

static void serve_change(struct exchange *exchange) {
    float scales[MAX_ADAPTERS] = {0};
    if (!is_array(exchange->body))
        REFUSE(exchange, "the body must be a JSON array, such as [{\"id\": 0, \"scale\": 1}]");
    read_adapter_scales(exchange, exchange->body, scales);
    put(&exchange->out, "{'success':true}");
    if (!is_refused(exchange) && check_memory(exchange, !exchange->out.failed))
        adapter_list_set_scales(&exchange->model->adapters, scales);
}

const struct route adapter_routes[] = {
    {.method = "GET", .path = "/lora-adapters", .handle = serve_list, .need = NEEDS_DESCRIPTION},
    {.method = "POST",
     .path = "/lora-adapters",
     .handle = serve_change,
     .need = NEEDS_DESCRIPTION,
     .takes_array = true},
    {0}};
