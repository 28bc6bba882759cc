// The part of libc that the runtime calls.
//
// Most builds have no system headers, so that a phone's library needs no vendor's SDK. Those
// declare the functions here, and the build lists the same names for its stub of libc.
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __STDC_HOSTED__
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#else
// This is larger than any system's own.
typedef struct {
    _Alignas(16) uint8_t registers[1024];
} jmp_buf[1];

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__attribute__((returns_twice)) int _setjmp(jmp_buf place);
_Noreturn void _longjmp(jmp_buf place, int value);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define setjmp _setjmp
#define longjmp _longjmp

void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void free(void *start);
void qsort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));
int snprintf(char *out, size_t room, const char *pattern, ...);
int vsnprintf(char *out, size_t room, const char *pattern, va_list values);
double strtod(const char *text, char **end);
#define memchr __builtin_memchr
#define memcmp __builtin_memcmp
#define memcpy __builtin_memcpy
#define memmove __builtin_memmove
#define memset __builtin_memset
#define strchr __builtin_strchr
#define strcmp __builtin_strcmp
#define strcspn __builtin_strcspn
#define strlen __builtin_strlen
#define strncmp __builtin_strncmp
#define strrchr __builtin_strrchr
#define strspn __builtin_strspn
#define strstr __builtin_strstr
#endif

#define PRINTF_LIKE(pattern) __attribute__((format(printf, pattern, (pattern) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define MIN(one, other) ((one) < (other) ? (one) : (other))
#define MAX(one, other) ((one) > (other) ? (one) : (other))
