#include "model/hf/folder.h"

#include "formats/folder.h"
#include "model/hf/quantized/join.h"
#include "model/hf/quantized/settle.h"
#include "model/hf/steps.h"
#include "model/quantize/recipe.h"
#include "tokenizer/tokenizer.h"

#include <string.h>

bool hf_put_name(struct metadata *meta, const char *folder, quern_error *error) {
    char *path = os_resolve_path(folder);
    if (!path)
        return FAIL_FOR_ERRNO(error, "cannot resolve the path");
    char *name = strrchr(path, '/') + 1, *cached = strstr(path, "/models--");
    char *repository = cached ? strstr(cached + strlen("/models--"), "--") : NULL;
    if (repository) {
        name = repository + 2;
        name[strcspn(name, "/")] = '\0';
    }
    bool ok = meta_set_string(meta, "general.name", name, error);
    free(path);
    return ok;
}

static bool read_settings(struct checkpoint *checkpoint, const char *folder, struct hf_config *hf,
                          quern_error *error) {
    char *path = mem_format(error, "%s/config.json", folder);
    bool ok = path && path_exists(path);
    if (path && !ok)
        folder_explain_no_model(folder, error);
    ok = ok && hf_read_config(path, checkpoint, hf, error) &&
         (hf_put_name(&checkpoint->meta, folder, error) || FAIL_IN(error, "%s", folder)) &&
         hf_recognize_reranker(folder, &checkpoint->meta, hf, error) &&
         hf_read_modules(folder, checkpoint, hf, error);
    free(path);
    return ok;
}

bool hf_read_keys(struct checkpoint *checkpoint, const char *folder, quern_error *error) {
    struct hf_config hf;
    return read_settings(checkpoint, folder, &hf, error);
}

bool hf_check_settings(const char *folder, quern_error *error) {
    struct checkpoint *scratch = checkpoint_new(error);
    bool ok = scratch && hf_read_keys(scratch, folder, error);
    checkpoint_free(scratch);
    return ok;
}

bool hf_read_folder(struct checkpoint *checkpoint, const char *folder,
                    const quern_reporter *reporter, quern_error *error) {
    struct metadata *meta = &checkpoint->meta;
    struct hf_config hf;
    struct quant_scheme scheme;
    checkpoint->is_folder = true;
    if (!read_settings(checkpoint, folder, &hf, error) || !scheme_read(folder, &scheme, error) ||
        !folder_read_tensors(folder, checkpoint->storage, error) ||
        (hf.has_dense_modules && !hf_read_dense_modules(folder, checkpoint, error)))
        return false;
    if (!quantized_join(checkpoint, &scheme, error) ||
        !hf_map_tensors(checkpoint, &hf, reporter, error) ||
        !hf_map_mtp(checkpoint, &hf, reporter, error) || !quantized_settle(checkpoint, error))
        return FAIL_IN(error, "%s", folder);
    const struct tensor *embedding =
        checkpoint_find(checkpoint, family_tensor(hf.family, ROLE_EMBEDDING)->gguf_name);
    return recipe_declare(checkpoint, embedding->type, error) &&
           hf_read_generation(folder, meta, reporter, error) &&
           tokenizer_import(folder, tensor_rows(embedding), meta, reporter, error) &&
           (!hf.engram_tokens || hf_map_engram_tokens(meta, &hf, error) ||
            FAIL_IN(error, "%s", folder)) &&
           (!hf.is_qwen3_reranker || hf_complete_reranker(checkpoint, &hf, error) ||
            FAIL_IN(error, "%s", folder));
}
