// The CRC-32 of zlib.
#pragma once

#include "libc.h"

uint32_t crc32_of(const uint8_t *bytes, size_t count);
