#include "sha256.h"

#include "platform/platform.h"

enum { BLOCK = 64 };
// In a virtual machine, asking the CPU what it has takes as long as hashing so many bytes.
enum { LEAST_FOR_HARDWARE = 1 << 12 };

// The fractions of the cube roots of the first 64 primes, and of the square roots of the first 8.
static const uint32_t ROUND_KEYS[64] = {
    0x428A2F98, 0x71374491, 0xB5C0FBCF, 0xE9B5DBA5, 0x3956C25B, 0x59F111F1, 0x923F82A4, 0xAB1C5ED5,
    0xD807AA98, 0x12835B01, 0x243185BE, 0x550C7DC3, 0x72BE5D74, 0x80DEB1FE, 0x9BDC06A7, 0xC19BF174,
    0xE49B69C1, 0xEFBE4786, 0x0FC19DC6, 0x240CA1CC, 0x2DE92C6F, 0x4A7484AA, 0x5CB0A9DC, 0x76F988DA,
    0x983E5152, 0xA831C66D, 0xB00327C8, 0xBF597FC7, 0xC6E00BF3, 0xD5A79147, 0x06CA6351, 0x14292967,
    0x27B70A85, 0x2E1B2138, 0x4D2C6DFC, 0x53380D13, 0x650A7354, 0x766A0ABB, 0x81C2C92E, 0x92722C85,
    0xA2BFE8A1, 0xA81A664B, 0xC24B8B70, 0xC76C51A3, 0xD192E819, 0xD6990624, 0xF40E3585, 0x106AA070,
    0x19A4C116, 0x1E376C08, 0x2748774C, 0x34B0BCB5, 0x391C0CB3, 0x4ED8AA4A, 0x5B9CCA4F, 0x682E6FF3,
    0x748F82EE, 0x78A5636F, 0x84C87814, 0x8CC70208, 0x90BEFFFA, 0xA4506CEB, 0xBEF9A3F7, 0xC67178F2};
static const uint32_t FIRST_STATE[8] = {0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A,
                                        0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19};

static uint32_t turned(uint32_t word, uint32_t bits) {
    return __builtin_rotateright32(word, bits);
}

static void add_block(uint32_t state[8], const uint8_t *block) {
    uint32_t words[16];
    uint32_t s[8];
    __builtin_memcpy(words, block, BLOCK);
    __builtin_memcpy(s, state, sizeof s);
    _Pragma("unroll") for (int n = 0; n < 64; n++) {
        uint32_t *word = &words[n % 16];
        if (n < 16) {
            *word = __builtin_bswap32(*word);
        } else {
            uint32_t old = words[(n + 1) % 16];
            uint32_t late = words[(n + 14) % 16];
            *word += words[(n + 9) % 16] + (turned(old, 7) ^ turned(old, 18) ^ old >> 3) +
                     (turned(late, 17) ^ turned(late, 19) ^ late >> 10);
        }
        uint32_t sum = s[7] + (turned(s[4], 6) ^ turned(s[4], 11) ^ turned(s[4], 25)) +
                       ((s[4] & s[5]) ^ (~s[4] & s[6])) + ROUND_KEYS[n] + *word;
        uint32_t mix = (turned(s[0], 2) ^ turned(s[0], 13) ^ turned(s[0], 22)) +
                       ((s[0] & s[1]) ^ (s[0] & s[2]) ^ (s[1] & s[2]));
        _Pragma("unroll") for (int k = 7; k > 0; k--) {
            s[k] = s[k - 1];
        }
        s[4] += sum;
        s[0] = sum + mix;
    }
    for (int k = 0; k < 8; k++) {
        state[k] += s[k];
    }
}

#ifdef __aarch64__
#include <arm_neon.h>

// Nearly every phone has instructions for this.
__attribute__((target("sha2"))) static void add_block_in_hardware(uint32_t state[8],
                                                                  const uint8_t *block) {
    uint32x4_t low = vld1q_u32(state);
    uint32x4_t high = vld1q_u32(state + 4);
    uint32x4_t words[4];
    for (size_t n = 0; n < 4; n++) {
        words[n] = vreinterpretq_u32_u8(vrev32q_u8(vld1q_u8(block + 16 * n)));
    }
    _Pragma("unroll") for (size_t n = 0; n < 16; n++) {
        uint32x4_t keyed = words[n % 4] + vld1q_u32(ROUND_KEYS + 4 * n);
        uint32x4_t before = low;
        low = vsha256hq_u32(low, high, keyed);
        high = vsha256h2q_u32(high, before, keyed);
        uint32x4_t begun = vsha256su0q_u32(words[n % 4], words[(n + 1) % 4]);
        words[n % 4] = vsha256su1q_u32(begun, words[(n + 2) % 4], words[(n + 3) % 4]);
    }
    vst1q_u32(state, low + vld1q_u32(state));
    vst1q_u32(state + 4, high + vld1q_u32(state + 4));
}
#elif defined(__x86_64__)
typedef uint32_t words_t __attribute__((vector_size(16), aligned(1)));
typedef uint8_t bytes_t __attribute__((vector_size(16), aligned(1)));
typedef int32_t operand_t __attribute__((vector_size(16)));

// x86 holds the state's words 0, 1, 4 and 5 in one register, from the top, and the rest in another.
__attribute__((target("sha,ssse3"))) static void add_block_in_hardware(uint32_t state[8],
                                                                       const uint8_t *block) {
    words_t *halves = (words_t *)state;
    words_t one = __builtin_shufflevector(halves[0], halves[1], 5, 4, 1, 0);
    words_t other = __builtin_shufflevector(halves[0], halves[1], 7, 6, 3, 2);
    words_t words[4];
    for (size_t n = 0; n < 4; n++) {
        bytes_t b = ((const bytes_t *)block)[n];
        words[n] = (words_t)__builtin_shufflevector(b, b, 3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15,
                                                    14, 13, 12);
    }
    _Pragma("unroll") for (size_t n = 0; n < 16; n++) {
        operand_t keyed = (operand_t)(words[n % 4] + ((const words_t *)ROUND_KEYS)[n]);
        other = (words_t)__builtin_ia32_sha256rnds2((operand_t)other, (operand_t)one, keyed);
        keyed = __builtin_shufflevector(keyed, keyed, 2, 3, 2, 3);
        one = (words_t)__builtin_ia32_sha256rnds2((operand_t)one, (operand_t)other, keyed);
        words_t last = words[(n + 3) % 4];
        words_t begun = (words_t)__builtin_ia32_sha256msg1((operand_t)words[n % 4],
                                                           (operand_t)words[(n + 1) % 4]);
        begun += __builtin_shufflevector(words[(n + 2) % 4], last, 1, 2, 3, 4);
        words[n % 4] = (words_t)__builtin_ia32_sha256msg2((operand_t)begun, (operand_t)last);
    }
    halves[0] += __builtin_shufflevector(one, other, 3, 2, 7, 6);
    halves[1] += __builtin_shufflevector(one, other, 1, 0, 5, 4);
}
#else
#define add_block_in_hardware add_block
#endif

struct digest sha256(const void *data, size_t size_bytes) {
    void (*add)(uint32_t *, const uint8_t *) =
        size_bytes >= LEAST_FOR_HARDWARE && cpu_features() & HAS_SHA2 ? add_block_in_hardware
                                                                      : add_block;
    uint32_t state[8];
    __builtin_memcpy(state, FIRST_STATE, sizeof state);
    size_t done = 0;
    for (; size_bytes - done >= BLOCK; done += BLOCK) {
        add(state, (const uint8_t *)data + done);
    }
    uint8_t last[2 * BLOCK] = {0};
    size_t rest = size_bytes - done;
    size_t padded = rest + 9 > BLOCK ? 2 * BLOCK : BLOCK;
    uint64_t bits = __builtin_bswap64(8 * (uint64_t)size_bytes);
    if (rest) {
        __builtin_memcpy(last, (const uint8_t *)data + done, rest);
    }
    last[rest] = 0x80;
    __builtin_memcpy(last + padded - sizeof bits, &bits, sizeof bits);
    for (size_t at = 0; at < padded; at += BLOCK) {
        add(state, last + at);
    }
    struct digest digest = {{0}};
    for (size_t n = 0; n < 64; n++) {
        digest.hex[n] = "0123456789abcdef"[state[n / 8] >> (28 - n % 8 * 4) & 15];
    }
    return digest;
}
