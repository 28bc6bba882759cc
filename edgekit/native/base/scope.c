#include "scope.h"

#include "text.h"

// Every allocation is a block of its own under the sanitizer, which then sees its ends.
#if __has_feature(address_sanitizer)
enum { FIRST_BLOCK_BYTES = 0, LARGEST_BLOCK_BYTES = 0, ALIGNMENT = 1 };
#else
enum { FIRST_BLOCK_BYTES = 4 << 10, LARGEST_BLOCK_BYTES = 1 << 20, ALIGNMENT = 16 };
#endif

struct block {
    struct block *next;
    size_t size_bytes, used_bytes;
    _Alignas(16) uint8_t bytes[];
};

struct deferred {
    struct deferred *next;
    void (*release)(void *resource);
    void *resource;
};

struct catcher {
    jmp_buf place;
    // The scope of the attempt, in whose arena a message outlasts the work.
    scope *outer;
    struct fault *fault;
};

_Noreturn static void run_out(scope *s) {
    fail_with(s, (struct fault){EDGEKIT_OUT_OF_MEMORY, "There is not enough memory for this.", 0});
}

// A large allocation gets a block of its own, behind the one that is being filled.
static struct block *new_block(scope *s, size_t needed_bytes) {
    struct arena *arena = s->arena;
    size_t usual = MIN(arena->size_bytes + FIRST_BLOCK_BYTES, (size_t)LARGEST_BLOCK_BYTES);
    bool is_large = needed_bytes > usual / 2;
    size_t size_bytes = is_large ? needed_bytes : usual;
    struct block *block = calloc(1, sizeof *block + size_bytes);
    if (!block) {
        run_out(s);
    }
    struct block **link = is_large && arena->blocks ? &arena->blocks->next : &arena->blocks;
    *block = (struct block){.next = *link, .size_bytes = size_bytes};
    *link = block;
    arena->size_bytes += size_bytes;
    return block;
}

void *allocate(scope *s, size_t count, size_t size_bytes) {
    size_t needed = 0;
    if (__builtin_mul_overflow(count, size_bytes, &needed) || needed > SIZE_MAX / 2) {
        run_out(s);
    }
    needed = (MAX(needed, 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    struct block *block = s->arena->blocks;
    if (!block || needed > block->size_bytes - block->used_bytes) {
        block = new_block(s, needed);
    }
    block->used_bytes += needed;
    return block->bytes + block->used_bytes - needed;
}

static void note_deferred(scope *s, void *wanted) {
    struct deferred *entry = NEW(s, struct deferred);
    *entry = *(struct deferred *)wanted;
    s->arena->deferred = entry;
}

void defer(scope *s, void (*release)(void *resource), void *resource) {
    struct deferred wanted = {s->arena->deferred, release, resource};
    if (attempt_all(s, note_deferred, &wanted).code) {
        release(resource);
        run_out(s);
    }
}

void clear_arena(struct arena *arena) {
    struct arena cleared = *arena; // An arena may lie in its own memory.
    *arena = (struct arena){0};
    for (struct deferred *entry = cleared.deferred; entry; entry = entry->next) {
        entry->release(entry->resource);
    }
    for (struct block *next = NULL; cleared.blocks; cleared.blocks = next) {
        next = cleared.blocks->next;
        free(cleared.blocks);
    }
}

static void clear_inner(void *arena) {
    clear_arena(arena);
}

struct arena *inner_arena(scope *s) {
    struct arena *arena = NEW(s, struct arena);
    defer(s, clear_inner, arena);
    return arena;
}

void fail_with(scope *s, struct fault fault) {
    *s->catcher->fault = fault;
    longjmp(s->catcher->place, 1); // NOLINT(cert-err52-cpp)
}

void fail(scope *s, edgekit_code code, const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    const char *message = format_list(IN_ARENA(s, s->catcher->outer->arena), pattern, values);
    va_end(values);
    fail_with(s, (struct fault){code, message, NULL});
}

// The fault lies outside the frame that calls setjmp, whose own variables a jump may reset.
__attribute__((noinline)) static void
catch_into(struct fault *fault, scope *s, void (*work)(scope *s, void *context), void *context) {
    struct catcher catcher;
    catcher.outer = s;
    catcher.fault = fault;
    if (!setjmp(catcher.place)) { // NOLINT(cert-err52-cpp)
        work(&(scope){s->arena, &catcher, s->questions}, context);
    }
}

struct fault attempt_all(scope *s, void (*work)(scope *s, void *context), void *context) {
    struct fault fault = {0};
    catch_into(&fault, s, work, context);
    return fault;
}

struct fault attempt(scope *s, void (*work)(scope *s, void *context), void *context) {
    struct fault fault = attempt_all(s, work, context);
    if (fault.code && fault.code != EDGEKIT_BAD_ARGUMENT && fault.code != EDGEKIT_CONTEXT_FULL) {
        fail_with(s, fault);
    }
    return fault;
}

void *grown(scope *s, struct arena **arena, void *items, size_t count, size_t *capacity,
            size_t more, size_t item_bytes) {
    if (items && more <= *capacity - MIN(count, *capacity)) {
        return items;
    }
    *arena = *arena ? *arena : s->arena;
    size_t larger = MAX(count + more, 2 * count + 4);
    void *moved = allocate(IN_ARENA(s, *arena), larger, item_bytes);
    copy_bytes(moved, items, items ? count * item_bytes : 0);
    *capacity = larger;
    return moved;
}
