/* chat_images MODEL
 * As chat.c, but a request also has "images", a list of [width, height]. The answer also has
 * "border", and "placed", a list of [index, first, count] in the prompt's order. */
#include "base/json.h"
#include "quern_image.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_IMAGES = 64, MAX_SIDE = 1024 };

static void add_number(json_object *list, size_t number) {
    json_object_array_add(list, json_object_new_int64((int64_t)number));
}

static json_object *places_of(const quern_image *const *images, const quern_placed_image *placed,
                              size_t count) {
    json_object *places = json_object_new_array();
    for (size_t i = 0, index, size; i < count; i++) {
        for (index = 0; images[index] != placed[i].image;)
            index++;
        quern_image_tokens(placed[i].image, &size);
        json_object *place = json_object_new_array();
        add_number(place, index);
        add_number(place, placed[i].first);
        add_number(place, size);
        json_object_array_add(places, place);
    }
    return places;
}

static bool render(const quern_chat *chat, json_object *request, const quern_image *const *images,
                   size_t count, json_object *answer, quern_error *error) {
    quern_conversation conversation = {.messages = json_member_string(request, "messages"),
                                       .tools = json_member_string(request, "tools"),
                                       .variables = json_member_string(request, "variables")};
    quern_prompt prompt;
    quern_placed_image placed[MAX_IMAGES];
    size_t border;
    if (!quern_chat_render_images(chat, &conversation, images, count, &prompt, placed, &border,
                                  error))
        return false;
    json_object *tokens = json_object_new_array();
    for (size_t i = 0; i < prompt.count; i++)
        add_number(tokens, (size_t)prompt.tokens[i]);
    json_object_object_add(answer, "tokens", tokens);
    json_object_object_add(answer, "text",
                           json_object_new_string_len(prompt.text, (int)prompt.size));
    json_object_object_add(answer, "placed", places_of(images, placed, count));
    json_object_object_add(answer, "border", json_object_new_int64((int64_t)border));
    quern_free(prompt.text);
    quern_free(prompt.tokens);
    return true;
}

static quern_image *black_image(const quern_model *model, json_object *size, quern_error *error) {
    static uint8_t rgb[3 * MAX_SIDE * MAX_SIDE];
    return quern_image_from_rgb(model, rgb, json_object_get_int(json_object_array_get_idx(size, 0)),
                                json_object_get_int(json_object_array_get_idx(size, 1)), error);
}

static void answer(const quern_model *model, json_object *request) {
    quern_error error;
    json_object *answer = json_object_new_object();
    json_object *sizes = json_member(request, "images", json_type_array);
    quern_chat *chat = quern_chat_new(quern_model_tokenizer(model),
                                      json_member_string(request, "template"), &error);
    quern_image *images[MAX_IMAGES] = {0};
    size_t count = json_object_array_length(sizes);
    bool ok = chat != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = (images[i] = black_image(model, json_object_array_get_idx(sizes, i), &error));
    if (!ok || !render(chat, request, (const quern_image *const *)images, count, answer, &error))
        json_object_object_add(answer, "error", json_object_new_string(error.message));
    puts(json_object_to_json_string(answer));
    for (size_t i = 0; i < count; i++)
        quern_image_free(images[i]);
    quern_chat_free(chat);
    json_object_put(answer);
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    quern_error error;
    json_object *requests = json_read_file("/dev/stdin", &error);
    quern_model_options options = {.threads = 1};
    quern_model *model = requests ? quern_model_open(argv[1], &options, &error) : NULL;
    for (size_t i = 0; model && i < json_object_array_length(requests); i++)
        answer(model, json_object_array_get_idx(requests, i));
    int status = !model;
    if (status)
        fprintf(stderr, "%s\n", error.message);
    quern_model_free(model);
    json_object_put(requests);
    return status;
}
