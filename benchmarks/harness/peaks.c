// The most that one thread can compute or read, for peaks.py. It is built for the kernels in use.
#include <stddef.h>
#include <stdint.h>

typedef int32_t line __attribute__((vector_size(64)));

#if defined(__AVX512VNNI__)
#define BYTES 64
#define MULTIPLY_ADD(sum, a, b) __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#elif defined(__AVXVNNI__)
#define BYTES 32
#define MULTIPLY_ADD(sum, a, b)                                                                    \
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#elif defined(__AVX2__) // Only the first of the instructions that an exact sum needs.
#define BYTES 32
#define MULTIPLY_ADD(sum, a, b)                                                                    \
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "=x"(sum) : "x"(a), "x"(b))
#elif defined(__ARM_FEATURE_DOTPROD)
#define BYTES 16
#define MULTIPLY_ADD(sum, a, b)                                                                    \
    __asm__ volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b))
#endif

enum { CHAINS = 12, RUNS = 4, AHEAD_LINES = 48 };

// Returns the multiply-adds that it did.
uint64_t multiply(uint64_t repeats) {
    int32_t __attribute__((vector_size(BYTES))) sums[CHAINS] = {0}, a = {1, 2, 3, 4}, b = {5, 6, 7};
    for (uint64_t n = 0; n < repeats; n++) {
        _Pragma("clang loop unroll(full)") for (size_t chain = 0; chain < CHAINS; chain++) {
            MULTIPLY_ADD(sums[chain], a, b);
        }
    }
    return repeats * CHAINS * BYTES;
}

// Reads several runs in turns, as the products do.
int32_t read_lines(const line *lines, size_t count) {
    line all = {0};
    size_t run = count / RUNS;
    for (size_t n = 0; n < run; n++) {
        for (const line *at = lines + n; at < lines + RUNS * run; at += run) {
            __builtin_prefetch(at + AHEAD_LINES);
            all ^= *at;
        }
    }
    return __builtin_reduce_add(all);
}
