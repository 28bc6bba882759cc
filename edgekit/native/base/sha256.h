// SHA-256, as FIPS 180-4 defines it.
#pragma once

#include <stddef.h>

struct digest {
    char hex[65];
};

struct digest sha256(const void *data, size_t size_bytes);
