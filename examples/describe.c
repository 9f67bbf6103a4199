/* Asks a model about a picture.
 *
 *     cc describe.c $(pkg-config --cflags --libs quern) -o describe
 *     ./describe HuggingFaceTB/SmolVLM-256M-Instruct <photo.jpg
 */
#include <quern_image.h>

#include <stdio.h>

enum { MAX_TOKENS = 64, MAX_FILE_BYTES = 64 << 20 };

static const quern_conversation question = {
    .messages = "[{\"role\": \"user\", \"content\": [{\"type\": \"image\"},"
                " {\"type\": \"text\", \"text\": \"Describe this image.\"}]}]"};

static bool reply(quern_model *model, const quern_prompt *prompt, quern_placed_image placed,
                  quern_error *error) {
    const quern_tokenizer *tokenizer = quern_model_tokenizer(model);
    quern_sampler *greedy = quern_sampler_new(model, NULL, error);
    quern_context *context = greedy ? quern_context_new(model, NULL, error) : NULL;
    quern_sequence *sequence = context ? quern_sequence_new(context, error) : NULL;
    quern_input input = {
        .sequence = sequence, .tokens = prompt->tokens, .count = prompt->count, .logit_rows = 1};
    bool ok = sequence && quern_step_images(context, &input, &placed, 1, error);

    for (int i = 0; ok && i < MAX_TOKENS; i++) {
        size_t count, size;
        const quern_token *history = quern_sequence_tokens(sequence, &count);
        quern_token next = quern_sample(greedy, quern_logits(context, 0), history, count);
        if (quern_token_ends_reply(tokenizer, next))
            break;
        const char *bytes = quern_token_text(tokenizer, next, &size);
        fwrite(bytes, 1, size, stdout);
        fflush(stdout);
        input = (quern_input){.sequence = sequence, .tokens = &next, .count = 1, .logit_rows = 1};
        ok = quern_step(context, &input, 1, error);
    }

    quern_sequence_free(sequence);
    quern_context_free(context);
    quern_sampler_free(greedy);
    return ok;
}

static bool describe(quern_model *model, const void *file, size_t size, quern_error *error) {
    quern_image *image = quern_image_new(model, file, size, error);
    quern_chat *chat = image ? quern_chat_new(quern_model_tokenizer(model), NULL, error) : NULL;
    const quern_image *images[] = {image};
    quern_prompt prompt = {0};
    quern_placed_image placed;
    bool ok = chat &&
              quern_chat_render_images(chat, &question, images, 1, &prompt, &placed, NULL, error) &&
              reply(model, &prompt, placed, error);
    quern_free(prompt.text);
    quern_free(prompt.tokens);
    quern_chat_free(chat);
    quern_image_free(image);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL <IMAGE\n", argv[0]);
        return 2;
    }
    static char file[MAX_FILE_BYTES];
    size_t size = fread(file, 1, sizeof file, stdin);
    quern_error error;
    quern_model *model = quern_model_open(argv[1], NULL, &error);
    bool ok = model && describe(model, file, size, &error);
    quern_model_free(model);
    if (ok)
        putchar('\n');
    else
        fprintf(stderr, "error: %s\n", error.message);
    return ok ? 0 : 1;
}
