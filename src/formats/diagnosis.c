#include "formats/diagnosis.h"

#include "os/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define GET_GGUF "; get a current GGUF file, or convert the original checkpoint"
#define GIVE_FOLDER "; give the folder that holds it and its config.json"
#define MAGIC(offset, bytes) (offset), sizeof(bytes) - 1, (bytes)

static const struct signature {
    size_t offset, size;
    const char *bytes, *meaning;
} signatures[] = {
    {MAGIC(0, LFS_POINTER_START), LFS_POINTER_MEANING},
    {MAGIC(0, "FUGG"), "a GGUF file with its magic reversed (FUGG), from a writer patched for a "
                       "big-endian host. The byte order of its tensors cannot be known; make it "
                       "again with `quern convert --bigendian`"},
    {MAGIC(0, "GGUF"), "a GGUF file under another name; give its own path"},
    {MAGIC(0, "tjgg"), "a GGJT file, the format before GGUF" GET_GGUF},
    {MAGIC(0, "fmgg"), "a GGMF file, a format before GGUF" GET_GGUF},
    {MAGIC(0, "lmgg"), "a GGML file, a format before GGUF" GET_GGUF},
    {MAGIC(0, "algg"), "a GGLA adapter, from before GGUF" GET_GGUF},
    {MAGIC(0, "PK\x03\x04"),
     "a zip archive. Unpack it or, if it is a PyTorch checkpoint" GIVE_FOLDER},
    {MAGIC(0, "\x80\x02\x8a\x0a"),
     "a PyTorch file from before version 1.6; save it again with a current PyTorch"},
    {MAGIC(0, "\x1f\x8b\x08"), "compressed with gzip; unpack it first"},
    {MAGIC(0, "\x28\xb5\x2f\xfd"), "compressed with zstd; unpack it first"},
    {MAGIC(0, "\3757zXZ"), "compressed with xz; unpack it first"},
    {MAGIC(0, "\0\0\0\0\0\0\0\0"),
     "blank at its start, as an unfinished download can be; download it again"},
    {MAGIC(4, "\0\0\0\0{"), "a safetensors file" GIVE_FOLDER},
};

/* `head` is the file's first bytes, followed by NULs. */
static const char *identify(const char *head, size_t size) {
    if (size == 0)
        return "empty; download it again";
    for (const struct signature *s = signatures; s < signatures + COUNT_OF(signatures); s++)
        if (s->offset + s->size <= size && memcmp(head + s->offset, s->bytes, s->size) == 0)
            return s->meaning;
    const char *text = head + strspn(head, " \t\r\n\xef\xbb\xbf");
    if (*text == '<')
        return "a web page; download the file itself (on huggingface.co, its address has /resolve/ "
               "in place of /blob/)";
    if (*text == '{')
        return "JSON text: a server's error message, or a checkpoint's settings, in which case "
               "give its folder";
    return NULL;
}

void explain_mistaken(const struct input_file *file, const char *expected, quern_error *error) {
    char head[256] = {0};
    size_t size = min_size(file->size, sizeof head - 1);
    if (!input_read(file, 0, head, size, error))
        return;
    const char *meaning = identify(head, size);
    if (meaning)
        error_set(error, "not a %s file: it is %s", expected, meaning);
    else
        error_set(error, "not a %s file, nor any other kind of model that Quern knows", expected);
}

void explain_raw_piece(const char *path, quern_error *error) {
    /* As publishers, archivers and split(1) name them. */
    static const char *const patterns[] = {
        "*part[0-9]*of[0-9]*", "*.gguf[-._]part?*", "*.gguf[-._]split*", "*-split-[a-z]",
        "*.gguf.[0-9][0-9]*",  "*.gguf.[a-z]",      "*.gguf.a[a-z]"};
    const char *name = path_name(path);
    bool is_piece = false;
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        is_piece |= os_matches(patterns[i], name);
    if (is_piece && !strstr(name, ".partial") && error && !error->out_of_memory)
        error_set(error, "this is one raw piece of a larger file; join all the pieces in order, as "
                         "with `cat FIRST SECOND > model.gguf`, and give that file");
}

void explain_cut_short(const struct input_file *file, quern_error *error, const char *format, ...) {
    char part[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(part, sizeof part, format, arguments);
    va_end(arguments);
    error_set(error,
              "the file is cut short: it ends after %" PRIu64 " bytes, before the end of %s; "
              "download it again",
              file->size, part);
}

void explain_damaged(quern_error *error, const char *format, ...) {
    char fault[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault, sizeof fault, format, arguments);
    va_end(arguments);
    error_set(error, "the file is damaged: %s; download or convert it again", fault);
}
