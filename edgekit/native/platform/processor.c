// The half of the platform layer that depends on the processor.
#include "platform.h"

#if defined(__x86_64__)
#include <cpuid.h>

uint32_t cpu_features(void) {
    uint32_t a = 0;
    uint32_t b = 0;
    uint32_t c = 0;
    uint32_t d = 0;
    const uint32_t basics = bit_OSXSAVE | bit_FMA | bit_F16C;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basics) != basics ||
        !__get_cpuid_count(7, 0, &a, &b, &c, &d)) {
        return 0;
    }
    uint32_t saved = 0; // The registers that the system keeps for each thread.
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    const uint32_t wide = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    uint32_t features = (saved & 0x06) == 0x06 && b & bit_AVX2 ? HAS_AVX2 : 0;
    features |= b & bit_SHA ? HAS_SHA2 : 0;
    uint32_t more[4] = {0};
    if (a >= 1 && __get_cpuid_count(7, 1, more, more + 1, more + 2, more + 3)) {
        features |= more[0] & bit_AVXVNNI ? HAS_AVX_VNNI : 0;
    }
#ifndef INTRINSICS
    if ((saved & 0xE6) != 0xE6 || (b & wide) != wide || !(c & bit_AVX512VNNI)) {
        return features;
    }
#endif
    (void)wide;
    return features | HAS_AVX512_VNNI;
}

uint64_t use_ieee_floats(void) {
    uint32_t before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(0x1F80);
    return before;
}

void restore_floats(uint64_t before) {
    __builtin_ia32_ldmxcsr((uint32_t)before);
}

void spin_once(void) {
    __builtin_ia32_pause();
}

#elif defined(__aarch64__)

uint32_t cpu_features(void) {
    uint32_t features = arm_features();
    uint64_t vector_bytes = 0;
    if (features & HAS_SME) { // The kernels are written for the length that all such phones have.
        __asm__ volatile(".arch_extension sme\nrdsvl %0, #1" : "=r"(vector_bytes));
    }
    return vector_bytes == 64 ? features : features & ~(uint32_t)HAS_SME;
}

uint64_t use_ieee_floats(void) {
    uint64_t before = __builtin_arm_rsr64("fpcr");
    __builtin_arm_wsr64("fpcr", 0);
    return before;
}

void restore_floats(uint64_t before) {
    __builtin_arm_wsr64("fpcr", before);
}

void spin_once(void) {
    __asm__ volatile("isb"); // On most cores, `yield` does not wait at all.
}

#else

// Any other processor has only the plain kernels, and computes in its caller's rounding mode.
uint32_t cpu_features(void) {
    return 0;
}

uint64_t use_ieee_floats(void) {
    return 0;
}

void restore_floats(uint64_t before) {
    (void)before;
}

void spin_once(void) {
}

#endif
