/* Qwen3-Reranker, whose folder is a plain language model's. A document's score is the probability
 * that the model answers yes rather than no to a set question. */
#include "model/hf/steps.h"

#include "base/c_locale.h"
#include "model/hf/views.h"

#define NAME "qwen3-reranker"
#define MAX_README_BYTES (16 << 20)

/* The prompt that the model was trained on, with its default instruction. */
static const char question[] =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n";

static const struct meta_string answers[] = {{.data = "yes", .size = 3}, {.data = "no", .size = 2}};

static bool mentions(const char *text, const char *words) {
    return text && contains_in_any_case(text, words);
}

static bool search_readme(const char *folder, bool *found, quern_error *error) {
    char *path = mem_format(error, "%s/README.md", folder);
    struct buffer text = {0};
    bool ok = path && (!path_exists(path) || file_read_all(path, MAX_README_BYTES, &text, error));
    *found = ok && mentions(text.data, "# " NAME);
    buffer_free(&text);
    free(path);
    return ok;
}

bool hf_recognize_reranker(const char *folder, const struct metadata *meta, struct hf_config *hf,
                           quern_error *error) {
    if (strcmp(hf->family->name, "qwen3") != 0)
        return true;
    const char *name = NULL;
    meta_get_string(meta, "general.name", &name, NULL);
    hf->is_qwen3_reranker = mentions(name, NAME) || mentions(hf->origin, NAME);
    return hf->is_qwen3_reranker || search_readme(folder, &hf->is_qwen3_reranker, error);
}

static bool find_token(const struct metadata *meta, struct meta_string text, uint32_t *id,
                       quern_error *error) {
    const struct meta_entry *entry = meta_find(meta, "tokenizer.ggml.tokens");
    const struct meta_string *tokens = entry->values;
    for (*id = 0; *id < entry->count; ++*id)
        if (tokens[*id].size == text.size && memcmp(tokens[*id].data, text.data, text.size) == 0)
            return true;
    return FAIL(error, "a Qwen3 reranker needs the token '%s'", text.data);
}

/* The output matrix's rows for the two answers. */
static bool add_classifier(struct checkpoint *checkpoint, const char *name, quern_error *error) {
    const struct tensor *output = checkpoint_find(checkpoint, "output.weight");
    struct tensor head = *(output ? output : checkpoint_find(checkpoint, "token_embd.weight"));
    uint32_t *ids = checkpoint_alloc(checkpoint, COUNT_OF(answers) * sizeof *ids, error);
    bool ok = ids != NULL;
    for (size_t i = 0; ok && i < COUNT_OF(answers); i++)
        ok = find_token(&checkpoint->meta, answers[i], &ids[i], error) &&
             (ids[i] < head.shape[1] ||
              FAIL(error, "the token '%s' has no row in %s", answers[i].data, head.name));
    if (!ok || !view_chosen(checkpoint, &head, 1, ids, COUNT_OF(answers), error))
        return false;
    head.name = name;
    checkpoint->tensors[checkpoint->tensor_count++] = head;
    return meta_set_array(&checkpoint->meta, "qwen3.classifier.output_labels", META_STRING, answers,
                          COUNT_OF(answers), error);
}

bool hf_complete_reranker(struct checkpoint *checkpoint, const struct hf_config *hf,
                          quern_error *error) {
    const char *name = family_tensor(hf->family, ROLE_CLASSIFIER)->gguf_name;
    struct metadata *meta = &checkpoint->meta;
    return (checkpoint_find(checkpoint, name) || add_classifier(checkpoint, name, error)) &&
           meta_set_u32(meta, "qwen3.pooling_type", QUERN_POOLING_RANK - QUERN_POOLING_NONE,
                        error) &&
           meta_set_string(meta, "tokenizer.chat_template.rerank", question, error);
}
