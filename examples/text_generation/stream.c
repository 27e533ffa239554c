/* Continues a text with the library that `build.py --library` wrote. It takes and prints the numbers of tokens.

   cc stream.c -I. -L. -lgenerator -Wl,-rpath,'$ORIGIN' && ./a.out 504 3575 282 4649 314 */
#include <stdio.h>
#include <stdlib.h>

#include "libgenerator.h"

enum { MOST_TOKENS = 32, TOP_K = 40 };

static ts_value *call(generator_model *model, const char *method, const ts_value *arguments, int count) {
    ts_value *result;
    if (generator_call(model, method, arguments, count, &result) != TS_OK) {
        fprintf(stderr, "%s\n", generator_last_error());
        exit(1);
    }
    return result;
}

int main(int argc, char **argv) {
    generator_model *model;
    if (generator_create(&model) != TS_OK) {
        fprintf(stderr, "%s\n", generator_last_error());
        return 1;
    }
    int64_t length = argc - 1, prompt[argc];
    for (int i = 0; i < length; i++) prompt[i] = atoll(argv[i + 1]);
    ts_value given = ts_tensor(TS_INT64, 1, &length, prompt);
    generator_release(call(model, "read", &given, 1));

    ts_value options[] = {ts_int(1), ts_float(0.0), ts_int(TOP_K)};
    for (int made = 0, is_over = 0; made < MOST_TOKENS && !is_over; made++) {
        ts_value *tokens = call(model, "forward", options, 3);
        is_over = tokens->length == 0;
        if (!is_over) printf("%lld ", (long long)tokens->items[0].integer);
        fflush(stdout);
        generator_release(tokens);
    }
    printf("\n");
    generator_destroy(model);
    return 0;
}
