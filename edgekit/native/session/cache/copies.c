#include "copies.h"

bool can_be_copied(const struct decoder *decoder) {
    return !decoder->evicts && shows_entries(decoder->part);
}

void check_can_be_copied(scope *s, const struct decoder *decoder) {
    if (decoder->evicts) {
        fail(s, EDGEKIT_BAD_STATE,
             "A state cannot be saved or loaded with `kv_budget=`, which evicts.");
    }
    if (!can_be_copied(decoder)) {
        fail(s, EDGEKIT_BAD_STATE,
             "This bundle's runtime hides its KV cache, so its state cannot be saved or loaded. "
             "That of cpu, onnx, npu and qnn can.");
    }
}

struct copy copy_of(scope *s, struct decoder *decoder) {
    settle_decoder(decoder);
    const struct part *part = decoder->part;
    struct copy copy = {
        .tokens = new_tokens(s, decoder->held),
        .size_bytes = entry_bytes(part, (uint32_t)decoder->held),
        .snapshots = decoder->snapshots,
        .is_recurrent = decoder->is_recurrent,
        .earliest_slot = earliest_slot_of(part),
    };
    copy_tokens(&copy.tokens, &decoder->tokens, 0, decoder->held);
    uint8_t *entries = NEW_ARRAY(s, uint8_t, copy.size_bytes);
    copy_entries_out(s, part, (uint32_t)decoder->held, entries);
    copy.entries = entries;
    for (size_t n = 0; n < copy.snapshots.count; n++) {
        copy.snapshots.items[n].bytes = NEW_ARRAY(s, uint8_t, state_bytes_of(part));
        memcpy(copy.snapshots.items[n].bytes, decoder->snapshots.items[n].bytes,
               state_bytes_of(part));
        copy.size_bytes += state_bytes_of(part);
    }
    return copy;
}

void restore_copy(scope *s, struct decoder *decoder, const struct copy *copy) {
    uint64_t state_bytes = state_bytes_of(decoder->part);
    copy_entries_in(s, decoder->part, (uint32_t)copy->tokens.count, copy->entries);
    truncate_decoder(decoder, 0);
    copy_tokens(&decoder->tokens, &copy->tokens, 0, copy->tokens.count);
    decoder->seen = decoder->held = copy->tokens.count;
    decoder->version++;
    for (size_t n = 0; n < copy->snapshots.count; n++) {
        struct snapshot each = copy->snapshots.items[n];
        memcpy(add_snapshot(s, &decoder->snapshots, each.seen, state_bytes), each.bytes,
               state_bytes);
    }
    take_snapshot(s, decoder);
}

size_t copy_resumes_at(const struct copy *copy, size_t length) {
    if (copy->is_recurrent && length < copy->tokens.count) {
        length = latest_snapshot(&copy->snapshots, length).seen;
    }
    return length >= copy->earliest_slot ? length : 0;
}
