#include "server/routes.h"

/* With the fields of both OpenAI and Anthropic. Any name finds it. */
static void serve_model(struct exchange *exchange) {
    const struct served_model *model = exchange->model;
    const quern_model_info *info = model->info;
    put(&exchange->out,
        "{'id':%s,'object':'model','created':0,'owned_by':'quern','type':'model',"
        "'display_name':%s,'created_at':'1970-01-01T00:00:00Z','lifecycle':'active',"
        "'max_input_tokens':%zu,'meta':{'n_vocab':%d,'n_ctx':%zu,'n_ctx_train':%d,'n_embd':%d,"
        "'n_params':%zu,'size':%zu}}",
        model->name, model->name, model->context_size, info->vocabulary, model->context_size,
        info->context, info->width, (size_t)info->parameters, (size_t)info->weight_bytes);
}

static void serve_models(struct exchange *exchange) {
    const char *name = exchange->model->name;
    put(&exchange->out, "{'object':'list','data':[");
    serve_model(exchange);
    put(&exchange->out, "],'has_more':false,'first_id':%s,'last_id':%s}", name, name);
}

void serve_router_props(struct exchange *exchange) {
    put(&exchange->out, "{'role':'router'}");
}

const struct route model_routes[] = {{.method = "GET", .path = "/models", .handle = serve_models},
                                     {.method = "GET", .path = "/models/*", .handle = serve_model},
                                     {0}};
