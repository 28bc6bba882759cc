// The instructions that change which tokens a step has.
#include "engine/step.h"

// A program that gathers has one member at a time.
void gather_tokens(struct step *step) {
    const struct instruction *i = step->instruction;
    const struct header *header = &step->weights->header;
    const edgekit_call *call = step->members->call;
    uint64_t width = i->GATHER.source_width;
    const float *source = width ? place_of(step, i->a, 0) : call->floats;
    uint64_t room = width ? width * header->chunk : call->float_count;
    if ((uint64_t)call->first_slot + i->GATHER.tokens > step->members->sequence->capacity) {
        step->fault = "the tokens do not fit in the context";
        return;
    }
    step->members->end = i->GATHER.tokens;
    number_rows(step);
    const uint32_t *of_token = constant_at(step, i->b);
    const uint32_t *of_column = constant_at(step, i->c);
    for (size_t row = 0; row < step->row_count; row++) {
        float *out = place_of(step, i->out, row);
        for (size_t column = 0; column < i->GATHER.width; column++) {
            uint64_t offset = (uint64_t)of_token[row] + of_column[column];
            if (offset >= room) {
                step->fault = "the input does not have the size that the program reads";
                return;
            }
            out[column] =
                source[width ? offset / width * header->row_floats + offset % width : offset];
        }
    }
}

// The rows that go on move to the front, and a member with none leaves the step.
void select_tokens(struct step *step) {
    size_t row_floats = step->weights->header.row_floats;
    uint32_t members = 0;
    uint32_t rows = 0;
    for (size_t n = 0; n < step->member_count; n++) {
        struct member member = step->members[n];
        uint32_t wanted = member.call->rows;
        uint32_t from = member.end - wanted;
        if (from != rows) {
            memmove(step->rows + rows * row_floats, step->rows + from * row_floats,
                    wanted * row_floats * sizeof(float));
        }
        member.skipped = from - member.first;
        member.first = rows;
        member.end = rows += wanted;
        if (wanted) {
            step->members[members++] = member;
        }
    }
    step->member_count = members;
    number_rows(step);
}
