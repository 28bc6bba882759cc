#include "shape.h"

#include "keys.h"
#include "text/grammars/lark.h"
#include "text/grammars/lark_limits.h"

static bool names_a_tool(const struct request *request) {
    return !IS_AMONG(request->tool_choice, "auto", "none", "required");
}

static tool_list allowed_tools(scope *s, const struct request *request) {
    if (!names_a_tool(request)) {
        return equal(request->tool_choice, "none") ? (tool_list){0} : request->tools;
    }
    const struct tool *named = tool_named(&request->tools, request->tool_choice);
    if (!named) {
        string_list names = {0};
        for (size_t n = 0; n < request->tools.count; n++) {
            PUSH(s, &names, request->tools.items[n].name);
        }
        refuse(s, "`tool_choice=` is auto, none, required or a tool's name: %s.",
               joined(s, &names, ", "));
    }
    tool_list one = {0};
    PUSH(s, &one, *named);
    return one;
}

static struct toolbox toolbox_of(scope *s, const struct language *language,
                                 const struct request *request) {
    struct toolbox toolbox = {tool_format_of(s, language), .tools = allowed_tools(s, request)};
    for (size_t n = 0; n < toolbox.tools.count; n++) {
        const struct tool *tool = &toolbox.tools.items[n];
        PUSH(s, &toolbox.checkers, new_checker(s, tool->parameters, name_of_schema(s, tool->name)));
    }
    return toolbox;
}

// Lets the reply be calls. `answer` is an expression, or NULL for any text that calls nothing.
static const char *with_calls(scope *s, struct shape *shape, struct grammar *grammar,
                              const struct request *request, const char *answer) {
    const struct toolbox *toolbox = &shape->toolbox;
    answer = answer ? answer : rule_of_plain_text(s, grammar, toolbox->syntax, &request->tools);
    if (!toolbox->tools.count) {
        return answer;
    }
    shape->needs_call = !equal(request->tool_choice, "auto");
    shape->parts.call_tag = shape->answer ? NULL : opening_tag_of(s, toolbox->syntax);
    shape->parts.call_heads = heads_of_calls(s, toolbox->syntax, &toolbox->tools);
    bool after_text = !shape->needs_call && !shape->answer;
    bool only_one = names_a_tool(request) || !request->parallel_tool_calls;
    const char *calls = rule_of_calls(s, grammar, toolbox, after_text, only_one);
    return EITHER(s, calls, shape->needs_call ? NULL : answer);
}

static bool answer_may_begin(scope *s, const struct shape *shape, const char *text) {
    return shape->answer && may_begin(s, shape->vocabulary, shape->answer->lark, text);
}

// Lets the reply reason first, if its prompt and its tokens allow that.
static const char *with_reasoning(scope *s, struct shape *shape, struct grammar *grammar,
                                  const char *start, bool has_reasoned) {
    struct reply_parts *parts = &shape->parts;
    bool is_open = parts->stage == IN_REASONING;
    int32_t token = opening_token(shape->vocabulary, parts->tags->open);
    // A tag that is only text cannot be told from an answer that begins with it.
    if (!is_open &&
        (has_reasoned || (token < 0 && answer_may_begin(s, shape, parts->tags->open)))) {
        parts->tags = shape->answer ? NULL : parts->tags;
        return start;
    }
    parts->has_gap = !answer_may_begin(s, shape, "\n");
    shape->reasoning_token = shape->answer && !is_open ? token : -1;
    return grammar_after_reasoning(s, grammar, start, parts->tags, is_open, parts->has_gap);
}

static struct constraint *constraint_for(scope *s, const struct shape *shape,
                                         const struct request *request, const char *definition) {
    bool in_answer = request->json_schema;
    bool in_calls = shape->toolbox.tools.count && !shape->toolbox.syntax->pairs;
    struct token_guard keys =
        guard_of_keys(s, shape->vocabulary, shape->parts, in_answer, in_calls);
    return new_constraint(s, shape->vocabulary, definition, in_answer || in_calls ? &keys : NULL);
}

const struct shape *shape_of(scope *s, struct language *language, const struct request *request,
                             struct reply_parts parts, bool has_reasoned) {
    struct shape *shape = NEW(s, struct shape);
    *shape = (struct shape){vocabulary_of(s, language), .reasoning_token = -1, .parts = parts};
    shape->answer = answer_of(s, shape->vocabulary, request);
    struct grammar *grammar = new_grammar(s, shape->vocabulary);
    const char *start = shape->answer ? grammar_nested(s, grammar, shape->answer->lark) : NULL;
    if (request->tools.count) {
        shape->toolbox = toolbox_of(s, language, request);
        start = with_calls(s, shape, grammar, request, start);
    }
    if (parts.tags) {
        start = with_reasoning(s, shape, grammar, start, has_reasoned);
    }
    if (shape->toolbox.tools.count) {
        check_limits(s, grammar_lark(s, grammar, start), "A tool's schema", false);
    }
    shape->constraint = constraint_for(s, shape, request, grammar_definition(s, grammar, start));
    return shape;
}
