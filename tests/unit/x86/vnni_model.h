#ifndef QUERN_TESTS_VNNI_MODEL_H
#define QUERN_TESTS_VNNI_MODEL_H

struct kernels;

/* Needs AVX2. */
void install_vnni_model(struct kernels *kernels);

#endif
