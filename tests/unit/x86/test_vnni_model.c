/* Tests the VNNI kernels on processors that lack the instruction. */
#include "../scratch.h"
#include "backend/cpu/check.h"
#include "backend/cpu/isa.h"
#include "vnni_model.h"

static void require_equal(void *count, const struct kernel_verdict *verdict) {
    if (verdict->difference[0])
        fail_msg("%s %s differs for %s", verdict->kernel, verdict->type ? verdict->type->name : "",
                 verdict->difference);
    ++*(size_t *)count;
}

static void the_vnni_source_equals_the_reference(UNUSED_STATE) {
    size_t isa, verdicts = 0;
    if (!isa_choose("avx2", &isa, NULL)) {
        print_message("the model of VNNI needs AVX2\n");
        skip();
    }
    struct kernels kernels;
    isa_kernels(isa, &kernels);
    install_vnni_model(&kernels);
    assert_true(check_kernels(&kernels, false, require_equal, &verdicts, NULL));
    assert_true(verdicts > 50);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_vnni_source_equals_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
