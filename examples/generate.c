// Continues a prompt with edgekit's C API, and prints the reply's token ids.
//
//   generate BUNDLE MAX_TOKENS ID...
#include <edgekit.h>

#include <stdio.h>
#include <stdlib.h>

static int is_stop(const edgekit_info *info, int32_t token) {
    for (uint32_t n = 0; n < info->stop_id_count; n++) {
        if (info->stop_ids[n] == token) {
            return 1;
        }
    }
    return 0;
}

static edgekit_code generate(edgekit_model *model, const int32_t *prompt, uint32_t prompt_tokens,
                             long max_tokens, edgekit_error *error) {
    const edgekit_info *info = edgekit_describe(model);
    edgekit_sampling sampling = {0}; // Greedy. For variety, set its temperature and random_state.
    edgekit_code code = edgekit_extend(model, prompt, prompt_tokens, error);
    for (long made = 0; !code && made < max_tokens && edgekit_length(model) < info->context;
         made++) {
        int32_t token = 0;
        code = edgekit_sample(model, &sampling, &token, error);
        if (code || is_stop(info, token)) {
            break;
        }
        printf("%d\n", token);
        code = edgekit_extend(model, &token, 1, error);
    }
    return code;
}

int main(int count, char **words) {
    if (count < 4) {
        fprintf(stderr, "Usage: generate BUNDLE MAX_TOKENS ID...\n");
        return 2;
    }
    int32_t *prompt = calloc((size_t)count, sizeof *prompt);
    for (int n = 3; prompt && n < count; n++) {
        prompt[n - 3] = atoi(words[n]);
    }
    edgekit_model *model = NULL;
    edgekit_error error;
    edgekit_code code = edgekit_open(words[1], NULL, &model, &error);
    if (!code && edgekit_describe(model)->warning) {
        fprintf(stderr, "%s\n", edgekit_describe(model)->warning);
    }
    code = code ? code : generate(model, prompt, (uint32_t)count - 3, atol(words[2]), &error);
    if (code) {
        fprintf(stderr, "%s\n", error.message);
    }
    edgekit_close(model);
    free(prompt);
    return code ? 1 : 0;
}
