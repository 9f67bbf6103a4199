#include "tools/calibration/sites.h"

/* A tied embedding is looked up too, where only its plain error counts. */
#define TIED_FLOOR 0.1f

struct site_finder {
    struct stage *stage;
    struct site_list *list;
    bool ok;
    quern_error *error;
};

/* NULL if there is none. */
static const struct model_tensor *find_use(const struct model_tensors *tensors,
                                           const struct matrix_input *input) {
    enum tensor_role role =
        input->role == ROLE_OUTPUT && tensors->is_tied ? ROLE_EMBEDDING : input->role;
    for (size_t i = 0; i < tensors->matrix_count; i++)
        if (tensors->uses[i].stored_role == role && tensors->uses[i].layer == input->layer)
            return &tensors->uses[i];
    return NULL;
}

const struct site *site_of(const struct site_list *list, size_t tensor) {
    for (const struct site *site = list->sites; site < list->sites + list->count; site++)
        for (size_t i = 0; i < site->tensor_count; i++)
            if (site->tensors[i] == tensor)
                return site;
    return NULL;
}

static float residual_scale_of(struct stage *stage, const struct matrix_input *input) {
    struct layer layer = layer_on(&stage->runner.forward, HOST, input->layer);
    const struct layer_config *own = layer.config;
    bool ends_mixer = own->mixer && own->mixer->output_matrix == input->role;
    bool ends_ffn = own->ffn && own->ffn->output_matrix == input->role;
    if ((!ends_mixer && !ends_ffn) || config_of(layer)->streams.count ||
        vector_of(layer, ends_mixer ? ROLE_ATTENTION_RESULT_NORM : ROLE_FFN_RESULT_NORM))
        return 0;
    return own->residual_scale;
}

static bool add_site(struct site_finder *finder, const struct matrix_input *input) {
    struct site_list *list = finder->list;
    if (!mem_reserve(&list->sites, &list->capacity, list->count + 1, sizeof *list->sites,
                     finder->error))
        return false;
    struct hessian *hessians = mem_alloc(input->experts, sizeof *hessians, finder->error);
    if (!hessians)
        return false;
    for (size_t i = 0; i < input->experts; i++)
        hessians[i].columns = input->columns;
    list->sites[list->count++] = (struct site){
        .call = finder->stage->runner.forward.call,
        .layer = input->layer,
        .role = input->role,
        .norm = input->norm,
        .residual_scale = residual_scale_of(finder->stage, input),
        .is_tied = input->role == ROLE_OUTPUT && finder->stage->blueprint.tensors.is_tied,
        .matrices = input->experts,
        .hessians = hessians};
    return true;
}

static void note_matrix(void *user, const struct matrix_input *input) {
    struct site_finder *finder = user;
    struct site_list *list = finder->list;
    const struct model_tensors *tensors = &finder->stage->blueprint.tensors;
    const struct model_tensor *use = find_use(tensors, input);
    if (!finder->ok || input->expert || !use)
        return;
    size_t tensor = stage_tensor_index(finder->stage, use);
    if (site_of(list, tensor))
        return;
    if (!list->count || list->sites[list->count - 1].call != finder->stage->runner.forward.call)
        finder->ok = add_site(finder, input);
    if (!finder->ok)
        return;
    struct site *site = &list->sites[list->count - 1];
    site->tensors[site->tensor_count++] = tensor;
    if (tensors->sources[use - tensors->uses]->scales)
        site->residual_scale = 0;
}

bool sites_find(struct stage *stage, struct site_list *list, quern_error *error) {
    const struct calibration *calibration = stage->calibration;
    struct site_finder finder = {.stage = stage, .list = list, .ok = true, .error = error};
    struct forward *forward = &stage->runner.forward;
    struct activations zeros;
    *list = (struct site_list){0};
    if (!activations_new(&zeros, &calibration->config, &calibration->text, 1, 1, error))
        return false;
    forward->observe_input = note_matrix;
    forward->input_user = &finder;
    bool ok = stage_run(stage, &zeros, 0, false, error) && finder.ok;
    forward->observe_input = NULL;
    activations_free(&zeros);
    return ok;
}

bool site_factor(const struct site *site, size_t matrix, struct pool *pool,
                 struct column_grouping grouping, struct factored_hessian *factored,
                 quern_error *error) {
    return hessian_factor(&site->hessians[matrix], pool, grouping, site->is_tied ? TIED_FLOOR : 0,
                          factored, error);
}

void site_forget_inputs(const struct site *site) {
    for (size_t i = 0; i < site->matrices; i++)
        hessian_free(&site->hessians[i]);
}

void site_list_free(struct site_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        site_forget_inputs(&list->sites[i]);
        free(list->sites[i].hessians);
    }
    free(list->sites);
    *list = (struct site_list){0};
}
