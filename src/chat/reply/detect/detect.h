/* Finding the format of a model's replies from its chat template, and never from its name. */
#ifndef QUERN_CHAT_REPLY_DETECT_DETECT_H
#define QUERN_CHAT_REPLY_DETECT_DETECT_H

#include "chat/reply/formats.h"
#include "chat/template/template.h"

void reply_format_detect(struct jinja *jinja, const struct chat_template *template,
                         const struct turn_marks *marks, const quern_tokenizer *tokenizer,
                         struct reply_format *format);

#endif
