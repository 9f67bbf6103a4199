#include "pretend.h"

#include "os/machine.h"

struct pretence *pretence;

bool real_request(enum os_feature feature) __asm__("__real_os_allows_feature");
struct x86_processor pretended_processor(void) __asm__("__wrap_x86_identify");
bool pretended_request(enum os_feature feature) __asm__("__wrap_os_allows_feature");

struct x86_processor pretended_processor(void) {
    return pretence ? pretence->processor : real_processor();
}

bool pretended_request(enum os_feature feature) {
    if (!pretence)
        return real_request(feature);
    pretence->requests++;
    return pretence->grants_tiles;
}
