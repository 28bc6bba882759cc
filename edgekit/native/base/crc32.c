// A sum is a polynomial over two elements, whose highest bit stands for 1. Each step of a sum waits
// for the one before, so several parts of the bytes are summed side by side, and then joined.
#include "crc32.h"

enum { PARTS = 4 };

#define ONE 0x80000000U

static uint32_t times_x(uint32_t value) {
    return value >> 1 ^ (value & 1 ? 0xEDB88320U : 0);
}

static uint32_t product(uint32_t one, uint32_t other) {
    uint32_t sum = 0;
    for (; one; one <<= 1, other = times_x(other)) {
        sum ^= one & ONE ? other : 0;
    }
    return sum;
}

// Returns the factor by which a sum changes if so many zeros follow its bytes.
static uint32_t factor_of_zeros(size_t count) {
    uint32_t factor = ONE;
    for (uint32_t power = ONE >> 8; count; count /= 2, power = product(power, power)) {
        factor = count % 2 ? product(factor, power) : factor;
    }
    return factor;
}

uint32_t crc32_of(const uint8_t *bytes, size_t count) {
    // The sum of one byte, with from 0 to 7 zeros after it.
    uint32_t tables[8][256];
    for (uint32_t n = 0; n < 8 * 256; n++) {
        uint32_t value = n < 256 ? n : tables[n / 256 - 1][n % 256];
        for (size_t bit = 0; bit < 8; bit++) {
            value = times_x(value);
        }
        tables[n / 256][n % 256] = value;
    }
    size_t part_bytes = count / PARTS / 8 * 8;
    uint32_t sums[PARTS] = {0};
    for (size_t at = 0; at < part_bytes; at += 8) {
        _Pragma("unroll") for (size_t part = 0; part < PARTS; part++) {
            uint64_t word = 0;
            memcpy(&word, bytes + part * part_bytes + at, sizeof word);
            word ^= sums[part];
            sums[part] = 0;
            _Pragma("unroll") for (size_t n = 0; n < 8; n++) {
                sums[part] ^= tables[7 - n][word >> 8 * n & 0xFF];
            }
        }
    }
    uint32_t sum = UINT32_MAX;
    for (size_t part = 0; part < PARTS; part++) {
        sum = product(sum, factor_of_zeros(part_bytes)) ^ sums[part];
    }
    for (size_t at = PARTS * part_bytes; at < count; at++) {
        sum = sum >> 8 ^ tables[0][(sum ^ bytes[at]) & 0xFF];
    }
    return ~sum;
}
