/* tiktoken's files, which have a token in base64 and its rank on each line. The split pattern and
 * the special tokens are in each publisher's Python code, so they are a table here. */
#include "tokenizer/import/import.h"

#include "base/file.h"
#include "base/text_file.h"

#include <stdio.h>

enum { LLAMA_3, LLAMA_4, LLAMA_3_RANKS = 128000, LLAMA_4_RANKS = 200000 };

#define LLAMA_TOKENS [SPECIAL_BOS] = "<|begin_of_text|>", [SPECIAL_EOS] = "<|end_of_text|>"

static const struct tokenizer_class classes[] = {
    [LLAMA_3] = {.model_types = "llama ",
                 .pretokenizer = "llama-bpe",
                 .add_bos = true,
                 .tokens = {LLAMA_TOKENS},
                 .reserved = "<|begin_of_text|> <|end_of_text|> +2 <|finetune_right_pad_id|> "
                             "<|step_id|> <|start_header_id|> <|end_header_id|> <|eom_id|> "
                             "<|eot_id|> <|python_tag|> <|image|> "},
    [LLAMA_4] = {.model_types = "llama4 llama4_text ",
                 .pretokenizer = "gpt-4o",
                 .add_bos = true,
                 .tokens = {LLAMA_TOKENS},
                 .reserved = "<|begin_of_text|> <|end_of_text|> <|fim_prefix|> <|fim_middle|> "
                             "<|fim_suffix|> <|header_start|> <|header_end|> <|eom|> <|eot|> "
                             "<|step|> +6 <|python_start|> <|python_end|> <|finetune_right_pad|> "
                             "+1123 <|reasoning_thinking_start|> <|reasoning_thinking_end|> "},
    {.names = "TikTokenTokenizer ",
     .model_types = "kimi_k2 kimi_k25 kimi_linear kimi_vl ",
     .pretokenizer = "kimi-k2",
     .tokens = {[SPECIAL_BOS] = "[BOS]", [SPECIAL_EOS] = "[EOS]"}},
    {.names = "ChatGLM4Tokenizer ",
     .model_types = "chatglm glm glm4 ",
     .pretokenizer = "llama-bpe",
     .prefix = {"[gMASK]", "<sop>"},
     .tokens = {[SPECIAL_EOS] = "<|endoftext|>"},
     .reserved = "<|endoftext|> [MASK] [gMASK] [sMASK] <sop> <eop> <|system|> <|user|> "
                 "<|assistant|> <|observation|> "},
    {.names = "QWenTokenizer ",
     .model_types = "qwen qwen2 ",
     .pretokenizer = "qwen2",
     .nfc = true,
     .tokens = {[SPECIAL_EOS] = "<|endoftext|>"},
     .reserved = "<|endoftext|> <|im_start|> <|im_end|> <|extra_#|>*205 "},
    {.names = "Arcade100kTokenizer ",
     .model_types = "stablelm ",
     .pretokenizer = "qwen2",
     .nfc = true,
     .tokens = {[SPECIAL_EOS] = "<|endoftext|>"},
     .reserved = "+1 <|endoftext|> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|fim_pad|> "
                 "<gh_stars> <filename> <issue_start> <issue_comment> <issue_closed> "
                 "<jupyter_start> <jupyter_text> <jupyter_code> <jupyter_output> <empty_output> "
                 "<commit_before> <commit_msg> <commit_after> <reponame> <|endofprompt|> "
                 "<|im_start|> <|im_end|> <|pause|> <|reg#|>*8 <|extra0|> "},
};

/* A class with code of its own may have any rules. Meta's files have no class, and are known by
 * their sizes. */
static const struct tokenizer_class *find_class(const struct importer *importer) {
    const char *name = importer_class_name(importer);
    const char *type = json_member_string(importer->config, "model_type");
    const struct tokenizer_class *by_type = NULL;
    for (const struct tokenizer_class *row = classes; row < classes + COUNT_OF(classes); row++) {
        if (name && list_has_name(row->names, slice_of(name)))
            return row;
        if (type && list_has_name(row->model_types, slice_of(type)))
            by_type = row;
    }
    if (json_object_object_get(importer->tokenizer_config, "auto_map"))
        return NULL;
    return importer->token_count == LLAMA_3_RANKS   ? &classes[LLAMA_3]
           : importer->token_count == LLAMA_4_RANKS ? &classes[LLAMA_4]
                                                    : by_type;
}

/* A SentencePiece model starts with a line feed, which is the tag of its first piece. */
bool is_tiktoken_file(const struct buffer *file) {
    size_t size = strcspn(file->data, "\r\n");
    return slice_ends_with((struct slice){.data = file->data, .size = size}, slice_of(" 0"));
}

static bool read_line(struct importer *importer, char *line) {
    char rank[24];
    snprintf(rank, sizeof rank, "%zu", importer->token_count);
    const char *token = cut_field(&line, ' ');
    if (!line || strcmp(line, rank) != 0)
        return FAIL(importer->error, "it should be a token, a space and the rank %s", rank);
    return importer_add_rank(importer, slice_of(token));
}

bool import_tiktoken(struct importer *importer) {
    text_tidy(&importer->file);
    char *rest = importer->file.data;
    if (starts_with(rest, LFS_POINTER_START))
        return FAIL(importer->error, "it is " LFS_POINTER_MEANING);
    if (!text_check_no_nul(rest, importer->file.size, "the file", importer->error))
        return false;
    for (size_t number = 1; rest; number++) {
        char *line = cut_field(&rest, '\n');
        if (*line && !read_line(importer, line))
            return FAIL_IN(importer->error, "line %zu", number);
    }
    const struct tokenizer_class *class = find_class(importer);
    if (!class)
        return importer_refuse_class(importer);
    importer->class = class;
    return importer_finish_ranks(importer, published_pattern(class->pretokenizer));
}
