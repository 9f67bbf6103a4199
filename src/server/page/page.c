/* The chat page, which cmake/page.cmake makes into one document from the files of this folder. */
#include "server/protocols/text_routes.h"

static const unsigned char document[] = {
#include "page.inc"
};

void serve_page(struct exchange *exchange) {
    exchange->content_type = "text/html; charset=utf-8";
    put_bytes(&exchange->out, (const char *)document, sizeof document);
}
