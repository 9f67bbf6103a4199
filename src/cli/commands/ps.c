#include "base/json.h"
#include "cli/args/command.h"
#include "cli/commands/serve/api_keys.h"
#include "cli/terminal/table.h"

#include <curl/curl.h>
#include <math.h>
#include <time.h>

enum { MAX_ANSWER = 64 << 20, PATIENCE_SECONDS = 10 };

struct ps_settings {
    const char *host, *prefix, *key_file;
    struct text_list keys;
    int32_t port;
    bool uses_tls;
};

#define SETTING(field) FIELD(struct ps_settings, field)

static const struct option options[] = {
    {OPTION("--host", "HOST", "the server's address"), SETTING(host), .initial = "127.0.0.1",
     .variables = "HOST"},
    {OPTION("--port", "N", "its port"), SETTING(port), .initial = "8080", .min = 1,
     .max = UINT16_MAX, .variables = "PORT"},
    {OPTION("--api-prefix", "PATH", "what its paths start with"), SETTING(prefix),
     .variables = "API_PREFIX"},
    {OPTION("--tls", NULL, "use HTTPS, and trust SSL_CERT_FILE if that is set"), SETTING(uses_tls)},
    {OPTION("--api-key", "KEY", "its API key, in place of LLAMA_API_KEY"), SETTING(keys)},
    {OPTION("--api-key-file", "FILE", "a file whose first key is sent"), SETTING(key_file),
     .variables = "API_KEY_FILE"},
    {0}};

static size_t receive(char *data, size_t unit, size_t count, void *user) {
    struct buffer *text = user;
    size_t size = unit * count;
    return text->size + size <= MAX_ANSWER && buffer_append(text, data, size, NULL) ? size : 0;
}

/* The key goes to that server alone: through no proxy, and after no redirect. */
static json_object *ask(const char *url, const char *key, quern_error *error) {
    CURL *curl = curl_easy_init();
    struct buffer text = {0};
    long status = 0;
    const char *certificates = getenv("SSL_CERT_FILE");
    CURLcode code = curl ? curl_easy_setopt(curl, CURLOPT_URL, url) : CURLE_OUT_OF_MEMORY;
    code = code ? code : curl_easy_setopt(curl, CURLOPT_PROXY, "");
    code = code ? code : curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, key);
    code = code || !certificates ? code : curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
    if (!code) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)PATIENCE_SECONDS);
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, &text);
        code = curl_easy_perform(curl);
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    }
    json_object *answer = NULL;
    if (code)
        error_set(error, "%s%s", curl_easy_strerror(code),
                  code == CURLE_COULDNT_CONNECT ? "; is `quern serve` running there?" : "");
    else if (status != 200)
        error_set(error, "HTTP status %ld%s", status,
                  status == 401   ? ": give the server's key with --api-key"
                  : status == 503 ? ": the server is starting or stopping"
                                  : "");
    else
        answer = json_parse(text.data, text.size, error);
    buffer_free(&text);
    curl_easy_cleanup(curl);
    return answer;
}

static bool add_row(struct table *table, json_object *model, quern_error *error) {
    const char *name = json_member_string(model, "id");
    const char *status =
        json_member_string(json_member(model, "status", json_type_object), "value");
    status = status ? status : "loaded";
    if (!name || !strcmp(status, "unloaded") || !strcmp(status, "incomplete"))
        return true;
    double left = json_number(json_object_object_get(model, "expires_at")) - (double)time(NULL);
    char expiry[32] = "-";
    if (isfinite(left))
        snprintf(expiry, sizeof expiry, left < 120 ? "in %.0f s" : "in %.0f min",
                 left < 120 ? fmax(left, 0) : left / 60);
    return table_add(table, name, error) && table_add(table, status, error) &&
           table_add_size(table,
                          json_object_get_uint64(json_member(model, "memory_bytes", json_type_int)),
                          error) &&
           table_add(table, expiry, error);
}

static bool print_models(const char *url, const char *key, quern_error *error) {
    struct table table = {.headings = {"name", "status", "memory", "unloads"}};
    json_object *answer = ask(url, key, error),
                *models = json_member(answer, "data", json_type_array);
    bool ok = models || (answer && FAIL(error, "the answer is no list of models"));
    for (size_t i = 0; ok && i < json_object_array_length(models); i++)
        ok = add_row(&table, json_object_array_get_idx(models, i), error);
    if (ok)
        table_print(&table);
    table_free(&table);
    json_object_put(answer);
    return ok || FAIL_IN(error, "%s", url);
}

static enum status run(void *argument, quern_error *error) {
    const struct ps_settings *settings = argument;
    if (strchr(settings->host, '/'))
        return WRONG_USAGE(error, "--host takes a name or an address, not a URL");
    /* The server's own variables may be set here too. It may listen on several addresses, or all.
     */
    char first[256];
    snprintf(first, sizeof first, "%.*s", (int)strcspn(settings->host, ", "), settings->host);
    const char *host = !strcmp(first, "0.0.0.0") ? "127.0.0.1"
                       : !strcmp(first, "::")    ? "::1"
                                                 : first;
    const char *prefix = settings->prefix ? settings->prefix + strspn(settings->prefix, "/") : "";
    bool is_ipv6 = strchr(host, ':'), needs_slash = *prefix && prefix[strlen(prefix) - 1] != '/';
    char *url = mem_format(error, "http%s://%s%s%s:%d/%s%smodels", settings->uses_tls ? "s" : "",
                           is_ipv6 ? "[" : "", host, is_ipv6 ? "]" : "", settings->port, prefix,
                           needs_slash ? "/" : "");
    struct buffer keys = {0};
    bool ok = url && read_api_keys(&settings->keys,
                                   settings->keys.count ? NULL : settings->key_file, &keys, error);
    char *rest = keys.data;
    ok = ok && print_models(url, rest ? cut_field(&rest, '\n') : NULL, error);
    buffer_free(&keys);
    free(url);
    return status_of(ok);
}

COMMAND(ps, NULL, "list the models that a running server has loaded");
