/* Streams three chunks through the model that export.py writes, and then makes a call that the model refuses. */
#include <math.h>
#include <stdio.h>

#include "libdetector.h"

enum { FEATURES = 8, LONGEST = 7 };

static int score(detector_model *model, int64_t frames, double gain) {
    float chunk[LONGEST * FEATURES];
    for (int i = 0; i < frames * FEATURES; i++) chunk[i] = sinf((float)(i + frames));

    int64_t sizes[] = {frames, FEATURES};
    ts_value arguments[] = {ts_tensor(TS_FLOAT32, 2, sizes, chunk), ts_float(gain)};
    ts_value *result;
    int code = detector_call(model, "forward", arguments, 2, &result);
    if (code != TS_OK) {
        printf("error %d: %s\n", code, detector_last_error());
        return code;
    }

    const ts_value *scores = &result->items[0];
    printf("after %d frames:", (int)result->items[1].integer);
    for (int64_t i = 0; i < scores->sizes[0]; i++) printf(" %.6f", ((const float *)scores->data)[i]);
    printf("\n");
    detector_release(result);
    return TS_OK;
}

int main(void) {
    detector_model *model;
    if (detector_create(&model) != TS_OK) {
        fprintf(stderr, "%s\n", detector_last_error());
        return 1;
    }
    int failed = score(model, 3, 1.0) || score(model, LONGEST, 0.5) || score(model, 1, 2.0);
    failed = failed || score(model, 2, -1.0) != TS_RAISED;
    detector_destroy(model);
    return failed;
}
