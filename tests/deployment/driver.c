/* Calls a model on floats from stdin, whose sizes are the arguments. Its list of float tensors goes to stdout. */
#include <stdio.h>
#include <stdlib.h>

#include "libnet.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

int main(int argc, char **argv) {
#ifdef _WIN32
    for (int stream = 0; stream < 2; stream++) _setmode(stream, _O_BINARY);
#endif
    fprintf(stderr, "code for %s\n", net_cpu());
    int64_t sizes[8];
    size_t count = 1;
    for (int i = 1; i < argc; i++) count *= (size_t)(sizes[i - 1] = atoi(argv[i]));
    float *data = malloc(count * sizeof *data);
    if (fread(data, sizeof *data, count, stdin) != count) return 100;

    net_model *model;
    ts_value argument = ts_tensor(TS_FLOAT32, argc - 1, sizes, data), *result = NULL;
    int code = net_create(&model);
    if (code == TS_OK) code = net_call(model, "forward", &argument, 1, &result);
    if (code != TS_OK) fprintf(stderr, "%s\n", net_last_error());
    for (int64_t i = 0; result && i < result->length; i++) {
        count = 1;
        for (int64_t d = 0; d < result->items[i].length; d++) count *= (size_t)result->items[i].sizes[d];
        fwrite(result->items[i].data, sizeof *data, count, stdout);
    }
    net_release(result);
    net_destroy(model);
    free(data);
    return code;
}
