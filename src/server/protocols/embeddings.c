/* OpenAI's and llama.cpp's embeddings, and reranking in the forms of Jina, Cohere and TEI. */
#include "base/bytes.h"
#include "base/c_locale.h"
#include "base/json_string.h"
#include "server/admission.h"
#include "server/prompts.h"
#include "server/protocols/lora_field.h"
#include "server/protocols/text_routes.h"
#include "tools/embedding.h"

#include <openssl/evp.h>

/* A query is tokenized with each document, so their product is bounded too. */
enum { WAIT_MILLISECONDS = 50, MAX_QUERY_MIB = 64 };

/* What is taken from the memory budget for a value, in the job and in an answer whose buffer
 * doubles, and for each byte of a query that is paired with a document. */
enum { FLOAT_BYTES = 44, BASE64_BYTES = 20, PAIR_BYTES = 8 };

/* Start from {0}. */
struct embedding_batch {
    struct prompts prompts;
    size_t second_starts[MAX_PROMPTS];
    quern_job *job;
};

struct truncation {
    size_t limit; /* SIZE_MAX if a long text is refused */
    bool keeps_end;
};

/* Hugging Face's inference server and Jina say `truncate`, Cohere names a side there, Voyage says
 * `truncation`, and vLLM gives a length. */
static struct truncation read_truncation(struct exchange *exchange) {
    json_object *body = exchange->body;
    const char *side = text_field(exchange, body, "truncation_side", "right");
    side = text_field(exchange, body, "truncation_direction", side);
    bool cuts = flag_field(exchange, body, "truncation", exchange->options->truncates);
    if (is_string(any_field(body, "truncate"))) {
        side = text_field(exchange, body, "truncate", side);
        cuts = !equal_in_any_case(side, "none");
    } else {
        cuts = flag_field(exchange, body, "truncate", cuts);
    }
    bool keeps_end = equal_in_any_case(side, "left") || equal_in_any_case(side, "start");
    if (cuts && !keeps_end && !equal_in_any_case(side, "right") && !equal_in_any_case(side, "end"))
        REFUSE(exchange, "a text is truncated on the left or the right, not '%.40s'", side);
    int64_t length = integer_field(exchange, body, "truncate_prompt_tokens", -1, INT64_MAX, 0);
    size_t limit = min_size(length > 0 ? (size_t)length : SIZE_MAX, exchange->model->context_size);
    return (struct truncation){.limit = cuts || length ? limit : SIZE_MAX, .keeps_end = keeps_end};
}

/* Returns where the second text of a pair starts. */
static size_t read_source(struct exchange *exchange, const struct embedding_source *source,
                          quern_prompt *prompt) {
    struct truncation truncation = read_truncation(exchange);
    struct embedding_tokens tokens = {0};
    quern_error error;
    if (!is_refused(exchange) &&
        (!embedding_tokenize(source, &tokens, &error) ||
         (tokens.count > truncation.limit &&
          !embedding_truncate(source, truncation.limit, truncation.keeps_end, &tokens, &error))))
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    prompt->tokens = tokens.items;
    prompt->count = tokens.count;
    return tokens.second_start;
}

/* Ids come framed by the client, so a control token at the end that is cut stays. */
static void truncate_ids(struct exchange *exchange, quern_prompt *prompt) {
    struct truncation truncation = read_truncation(exchange);
    if (prompt->count <= truncation.limit)
        return;
    quern_token *tokens = prompt->tokens;
    quern_token outer = tokens[truncation.keeps_end ? 0 : prompt->count - 1];
    if (truncation.keeps_end)
        memmove(tokens, tokens + prompt->count - truncation.limit,
                truncation.limit * sizeof *tokens);
    prompt->count = truncation.limit;
    if (quern_token_is_control(exchange->model->tokenizer, outer))
        tokens[truncation.keeps_end ? 0 : prompt->count - 1] = outer;
}

static void read_input(struct exchange *exchange, quern_prompt *prompt, json_object *input) {
    if (is_string(input)) {
        struct embedding_source source = {.tokenizer = exchange->model->tokenizer,
                                          .part[0] = slice_of_string(input),
                                          .count = 1,
                                          .flags = special_token_flags(exchange)};
        read_source(exchange, &source, prompt);
    } else {
        prompt_read_items(exchange, prompt, input);
        truncate_ids(exchange, prompt);
    }
}

/* The rows last as long as the batch. NULL after a refusal. */
static const float *run_batch(struct exchange *exchange, struct embedding_batch *batch,
                              enum quern_pooling pooling, uint64_t row_bytes) {
    prompts_check(exchange, &batch->prompts, 0, "; 'truncate' cuts a text that is too large");
    size_t count = batch->prompts.count;
    if (!is_refused(exchange))
        admit_bytes(exchange,
                    (pooling == QUERN_POOLING_NONE ? batch->prompts.tokens : count) * row_bytes);
    quern_text *texts = mem_alloc(count, sizeof *texts, NULL);
    check_memory(exchange, texts);
    for (size_t i = 0; texts && i < count; i++)
        texts[i] = (quern_text){batch->prompts.items[i].tokens, batch->prompts.items[i].count,
                                batch->second_starts[i]};
    quern_adapter *adapter = read_adapters(exchange);
    quern_error error;
    if (!is_refused(exchange) &&
        !(batch->job = quern_job_embed_adapted(exchange->model->scheduler, adapter, texts, count,
                                               pooling, &error)))
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    quern_adapter_free(adapter);
    free(texts);
    release_reading_bytes(exchange);
    while (check_client(exchange)) {
        quern_event event = quern_job_next(batch->job, WAIT_MILLISECONDS, &error);
        if (event.kind == QUERN_EVENT_END)
            return event.embeddings;
        if (event.kind == QUERN_EVENT_FAILURE)
            refuse_with(exchange, HTTP_FAILED, &error);
    }
    return NULL;
}

static void batch_free(struct embedding_batch *batch) {
    quern_job_free(batch->job);
    prompts_free(&batch->prompts);
}

static void close_answer(struct exchange *exchange, size_t tokens) {
    put(&exchange->out,
        "],'object':'list','model':%s,'usage':{'prompt_tokens':%zu,'total_tokens':%zu}}",
        exchange->model->name, tokens, tokens);
}

/* Base64 is of little-endian floats, three of which need no padding. */
static void put_embedding(struct json_writer *out, const float *row, size_t width, int32_t power,
                          bool as_base64) {
    enum { GROUP = 3 };
    double norm = embedding_divisor(row, width, power);
    unsigned char bytes[GROUP * sizeof(float)], letters[sizeof bytes / 3 * 4 + 1];
    put(out, as_base64 ? "'" : "[");
    for (size_t i = 0; i < width; i++) {
        float value = (float)(row[i] / norm);
        store_le32(bytes + i % GROUP * sizeof value, float_to_bits(value));
        int filled = (int)((i % GROUP + 1) * sizeof value);
        if (!as_base64)
            put(out, ",%g", value);
        else if (filled == sizeof bytes || i + 1 == width)
            put_bytes(out, (const char *)letters, (size_t)EVP_EncodeBlock(letters, bytes, filled));
    }
    put(out, as_base64 ? "'" : "]");
}

/* llama.cpp's field, or else the switch of vLLM and of Hugging Face's inference server. */
static int32_t read_normalization(struct exchange *exchange) {
    json_object *body = exchange->body;
    int32_t power = exchange->options->normalize;
    if (any_field(body, "normalize"))
        power = flag_field(exchange, body, "normalize", true) ? 2 : NORMALIZE_NONE;
    return (int32_t)integer_field(exchange, body, "embd_normalize", NORMALIZE_NONE, INT32_MAX,
                                  power);
}

/* llama.cpp's has a list of rows for each text: one, or one for each token. */
enum embedding_form { FORM_ARRAYS, FORM_OPENAI, FORM_LLAMA };

/* Writes an array's items, one for each text, and returns the count of tokens. */
static size_t put_embeddings(struct exchange *exchange, enum embedding_form form) {
    const struct served_model *model = exchange->model;
    bool is_pooled = model->pooling != QUERN_POOLING_NONE;
    if (form != FORM_LLAMA && !is_pooled)
        REFUSE(exchange, "with --pooling none, only /embedding has room for each token's row");
    if (model->pooling == QUERN_POOLING_DEFAULT || model->pooling == QUERN_POOLING_RANK)
        refuse(exchange, HTTP_UNSUPPORTED,
               "this is not an embedding model: start the server with --pooling mean, cls or last");
    int32_t width = model->info->width;
    int64_t kept = integer_field(exchange, exchange->body, "dimensions", 1, width, width);
    const char *format = text_field(exchange, exchange->body, "encoding_format", "float");
    bool as_base64 = strcmp(format, "base64") == 0;
    if (!as_base64 && strcmp(format, "float") != 0)
        REFUSE(exchange, "'encoding_format' must be float or base64");
    struct embedding_batch batch = {0};
    int32_t power = is_pooled ? read_normalization(exchange) : NORMALIZE_NONE;
    bool has_content = !any_field(exchange->body, "input") && any_field(exchange->body, "content");
    prompts_read(exchange, &batch.prompts, has_content ? "content" : "input", read_input);
    const float *row = run_batch(exchange, &batch, model->pooling,
                                 (uint64_t)width * (as_base64 ? BASE64_BYTES : FLOAT_BYTES));
    struct json_writer *out = &exchange->out;
    for (size_t i = 0; row && i < batch.prompts.count; i++) {
        put(out, ",");
        if (form != FORM_ARRAYS)
            put(out, "{'object':'embedding','index':%zu,'embedding':%-s", i,
                form == FORM_LLAMA ? "[" : "");
        for (size_t j = 0; j < (is_pooled ? 1 : batch.prompts.items[i].count); j++, row += width) {
            put(out, "%-s", j ? "," : "");
            put_embedding(out, row, (size_t)kept, power, as_base64);
        }
        if (form != FORM_ARRAYS)
            put(out, form == FORM_LLAMA ? "]}" : "}");
    }
    batch_free(&batch);
    return batch.prompts.tokens;
}

size_t put_embedding_arrays(struct exchange *exchange) {
    return put_embeddings(exchange, FORM_ARRAYS);
}

void serve_embeddings(struct exchange *exchange) {
    put(&exchange->out, "{'data':[");
    close_answer(exchange, put_embeddings(exchange, FORM_OPENAI));
}

void serve_embedding_rows(struct exchange *exchange) {
    put(&exchange->out, "[");
    put_embeddings(exchange, FORM_LLAMA);
    put(&exchange->out, "]");
}

struct rank {
    float score;
    size_t index;
};

static int compare_ranks(const void *left, const void *right) {
    const struct rank *a = left, *b = right;
    return a->score != b->score ? (a->score > b->score ? -1 : 1) : (a->index < b->index ? -1 : 1);
}

static json_object *document_at(struct exchange *exchange, json_object *documents, size_t index) {
    json_object *document = item_at(documents, index);
    if (any_field(document, "image"))
        REFUSE(exchange, "a document's 'image' is not supported: only text is ranked");
    return is_string(document) ? document : string_field(exchange, document, "text");
}

static void read_pairs(struct exchange *exchange, struct embedding_batch *batch,
                       json_object *documents) {
    json_object *query = string_field(exchange, exchange->body, "query");
    if (!length_of(documents))
        REFUSE(exchange, "'documents' must be an array of one text or more");
    uint64_t query_bytes = (uint64_t)json_object_get_string_len(query) * length_of(documents);
    if (query_bytes >> 20 >= MAX_QUERY_MIB)
        REFUSE(exchange, "the query, once for each document, passes the limit of %d MiB",
               MAX_QUERY_MIB);
    if (prompts_reserve(exchange, &batch->prompts, length_of(documents)))
        admit_bytes(exchange, query_bytes * PAIR_BYTES);
    for (size_t i = 0; i < batch->prompts.count; i++) {
        json_object *document = document_at(exchange, documents, i);
        quern_prompt *pair = &batch->prompts.items[i];
        if (!check_client(exchange))
            return;
        struct embedding_source source = {
            .tokenizer = exchange->model->tokenizer,
            .part = {slice_of_string(query), slice_of_string(document)},
            .count = 2};
        batch->second_starts[i] = read_source(exchange, &source, pair);
        if (pair->count > exchange->model->context_size)
            batch->prompts.count = i + 1; /* it will be refused, and the query may be huge */
    }
}

/* An encoder's two labels are irrelevant and relevant. A decoder's are yes and no. */
static float relevance(const quern_model_info *info, const float *scores) {
    return info->is_encoder && info->labels == 2 ? scores[1] - scores[0] : scores[0];
}

void serve_rerank(struct exchange *exchange) {
    json_object *body = exchange->body;
    bool as_tei = !any_field(body, "documents") && any_field(body, "texts");
    json_object *documents = any_field(body, as_tei ? "texts" : "documents");
    size_t labels = (size_t)exchange->model->info->labels;
    if (!labels)
        refuse(exchange, HTTP_UNSUPPORTED, "this model is not a reranker");
    if (labels > 2)
        refuse(exchange, HTTP_UNSUPPORTED,
               "this model has %zu labels, and so no one score of relevance", labels);
    int64_t wanted = integer_field(exchange, body, "top_k", 0, INT64_MAX, 0);
    wanted = integer_field(exchange, body, "top_n", 0, INT64_MAX, wanted);
    bool with_documents =
        flag_field(exchange, body, as_tei ? "return_text" : "return_documents", false);
    struct embedding_batch batch = {0};
    read_pairs(exchange, &batch, documents);
    const float *scores = run_batch(exchange, &batch, QUERN_POOLING_RANK, FLOAT_BYTES);
    struct rank ranks[MAX_PROMPTS];
    size_t count = 0;
    for (; scores && count < batch.prompts.count; count++)
        ranks[count] = (struct rank){
            .score = relevance(exchange->model->info, scores + count * labels), .index = count};
    qsort(ranks, count, sizeof *ranks, compare_ranks);
    put(&exchange->out, as_tei ? "[" : "{'results':[");
    for (size_t i = 0; i < count && (!wanted || (int64_t)i < wanted); i++) {
        put(&exchange->out, ",{'index':%zu,%s:%g", ranks[i].index,
            as_tei ? "score" : "relevance_score", ranks[i].score);
        if (with_documents)
            put(&exchange->out, as_tei ? ",'text':%p" : ",'document':{'text':%p}",
                document_at(exchange, documents, ranks[i].index));
        put(&exchange->out, "}");
    }
    if (as_tei)
        put(&exchange->out, "]");
    else
        close_answer(exchange, batch.prompts.tokens);
    batch_free(&batch);
}
