// The arrays that one case allows.
#include "kinds.h"

static node_list nodes_of_item(scope *s, const node_list *nodes, size_t position) {
    node_list all = {0};
    for (size_t n = 0; n < nodes->count; n++) {
        const struct node *own = inner_node(nodes->items[n], PREFIX_ITEMS, position);
        add_node(s, &all, own ? own : inner_node(nodes->items[n], ITEMS, 0));
    }
    return all;
}

// An item that may be left out takes all later ones with it.
static void join_optional(scope *s, struct grammar *grammar, member_list *items) {
    for (; items->count > 1 && !items->items[items->count - 2].is_required; items->count--) {
        struct member_rule *item = &items->items[items->count - 2];
        const char *rest = grammar_rule(s, grammar, item[1].later);
        item->first = format(s, "%s %s?", item->first, rest);
        item->later = format(s, "%s %s?", item->later, rest);
    }
}

const char *arrays_of(scope *s, struct values *values, const node_list *nodes) {
    struct counts counts = counts_of(s, nodes, "Items");
    int64_t placed = 0;
    for (size_t n = 0; n < nodes->count; n++) {
        placed = MAX(placed, (int64_t)inner_nodes(nodes->items[n], PREFIX_ITEMS).count);
    }
    spend(s, values, placed * nodes->count, nodes);
    member_list items = {0};
    for (int64_t at = 0; at <= placed && at != counts.most; at++) {
        node_list inner = nodes_of_item(s, nodes, at);
        const char *item = value_rule(s, values, &inner);
        if (!*item) {
            counts.most = at;
            break;
        }
        const char *later = notation_separated(s, &values->notation, item);
        PUSH(s, &items, (struct member_rule){item, later, at < counts.least});
    }
    if (is_impossible(counts)) {
        return "";
    }
    if ((int64_t)items.count > placed) {
        items.items[placed] =
            repeated_member(s, items.items[placed], MAX(counts.least - placed, 0),
                            counts.most == NO_MOST ? NO_MOST : counts.most - placed);
    }
    join_optional(s, values->grammar, &items);
    return notation_bracketed(s, &values->notation, "[]",
                              members_in_order(s, values->grammar, &items));
}
