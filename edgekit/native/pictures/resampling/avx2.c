// The passes once more, for x86 with AVX2.
#include "plan.h"

#if defined(__x86_64__) && !defined(PORTABLE)
#define WITH_AVX2
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#include "passes.h"
#pragma clang attribute pop

const struct passes PASSES_WITH_AVX2 = {first_pass, second_pass};
#endif
