// Where a piece of work allocates, and where it goes when it fails.
//
// Everything above the engine takes a scope as its first argument. Memory comes from the scope's
// arena and is freed all at once, so `fail` can leave any depth of calls without a leak.
#pragma once

#include "include/edgekit.h"
#include "libc.h"

struct json;
struct questions;

// An arena starts as zeros.
struct arena {
    struct block *blocks;
    struct deferred *deferred;
    size_t size_bytes;
};

struct fault {
    edgekit_code code;
    // Sentences for a person. An option is spelled as in Python, in backticks: `top_p=`.
    const char *message;
    // NULL, or an object with figures for a program.
    const struct json *details;
};

typedef struct scope {
    struct arena *arena;
    struct catcher *catcher;
    // What the text libraries have answered, for `ask`. It is NULL outside a job.
    struct questions *questions;
} scope;

// Returns zeros, which are aligned for any type.
__attribute__((returns_nonnull)) void *allocate(scope *s, size_t count, size_t size_bytes);
#define NEW(s, type) ((type *)allocate(s, 1, sizeof(type)))
#define NEW_ARRAY(s, type, count) ((type *)allocate(s, count, sizeof(type)))

// Has `release` called when the scope's arena is cleared, the latest first.
void defer(scope *s, void (*release)(void *resource), void *resource);
// Frees all that an arena holds. It can then be used again.
void clear_arena(struct arena *arena);
// Returns an arena that may be cleared early, and at the latest is cleared with that of `s`.
struct arena *inner_arena(scope *s);

// A scope like `s` that allocates in another arena. It lasts until the end of the caller's block.
#define IN_ARENA(s, other) (&(scope){(other), (s)->catcher, (s)->questions})

// Ends the work, and returns from the nearest `attempt`. It must not leave a library's frames.
_Noreturn void fail_with(scope *s, struct fault fault);
PRINTF_LIKE(3) _Noreturn void fail(scope *s, edgekit_code code, const char *pattern, ...);
// Fails because of what the caller gave.
#define refuse(s, ...) fail(s, EDGEKIT_BAD_ARGUMENT, __VA_ARGS__)

// Runs `work`, and returns its fault, whose code is EDGEKIT_OK if there was none. The message lies
// in the arena of `s`. Only a refusal is caught: any other fault goes on to the next attempt, as
// does a wait for an answer.
struct fault attempt(scope *s, void (*work)(scope *s, void *context), void *context);
// Does the same, and catches every fault. This is where a call of the API starts.
struct fault attempt_all(scope *s, void (*work)(scope *s, void *context), void *context);

// A growing array, which starts as zeros. It grows in its own `arena`, which unless it was set is
// that of the first push. So give it one if it outlasts the scopes that add to it.
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        size_t count, capacity;                                                                    \
        struct arena *arena;                                                                       \
    }

// Makes room for `more` items after the last.
#define RESERVE(s, list, more)                                                                     \
    ((list)->items = (__typeof__((list)->items))grown(s, &(list)->arena, (void *)(list)->items,    \
                                                      (list)->count, &(list)->capacity, more,      \
                                                      sizeof(__typeof__(*(list)->items))))
#define PUSH(s, list, ...)                                                                         \
    ({                                                                                             \
        __typeof__(*(list)->items) pushed = __VA_ARGS__;                                           \
        RESERVE(s, list, 1)[(list)->count++] = pushed;                                             \
    })
#define PUSH_ALL(s, list, first, number)                                                           \
    ({                                                                                             \
        size_t added = (number);                                                                   \
        RESERVE(s, list, added);                                                                   \
        copy_bytes((void *)((list)->items + (list)->count), (const void *)(first),                 \
                   added * sizeof(__typeof__(*(list)->items)));                                    \
        (list)->count += added;                                                                    \
    })

__attribute__((returns_nonnull)) void *grown(scope *s, struct arena **arena, void *items,
                                             size_t count, size_t *capacity, size_t more,
                                             size_t item_bytes);

// Unlike memcpy, this takes NULL with a size of 0.
static inline void copy_bytes(void *to, const void *from, size_t size_bytes) {
    if (size_bytes) {
        memcpy(to, from, size_bytes);
    }
}

typedef LIST(int32_t) id_list;
typedef LIST(const char *) string_list;
