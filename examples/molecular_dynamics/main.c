/* Moves a cluster of atoms of unit mass under the potential that potential.py writes, by velocity Verlet. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libpotential.h"

enum { SIDE = 3, ATOMS = SIDE * SIDE * SIDE, STEPS = 2000, REPORT_EVERY = 200 };
static const double CUTOFF = 2.0, SPACING = 1.1, TIME_STEP = 0.002;

static double positions[ATOMS][3], velocities[ATOMS][3], forces[ATOMS][3];
static int64_t pairs[ATOMS * (ATOMS - 1) / 2][2], pair_count;

static void fail(void) {
    fprintf(stderr, "%s\n", potential_last_error());
    exit(1);
}

/* A cubic lattice at rest, a little out of order so that it rearranges. */
static void place_atoms(void) {
    for (int atom = 0; atom < ATOMS; atom++) {
        int cell[] = {atom % SIDE, atom / SIDE % SIDE, atom / (SIDE * SIDE)};
        for (int axis = 0; axis < 3; axis++) {
            positions[atom][axis] = SPACING * cell[axis] + 0.05 * sin(7.0 * atom * (axis + 1));
        }
    }
}

static void find_pairs(void) {
    pair_count = 0;
    for (int first = 0; first < ATOMS; first++) {
        for (int second = first + 1; second < ATOMS; second++) {
            double square = 0;
            for (int axis = 0; axis < 3; axis++) square += pow(positions[first][axis] - positions[second][axis], 2);
            if (square < CUTOFF * CUTOFF) {
                pairs[pair_count][0] = first;
                pairs[pair_count++][1] = second;
            }
        }
    }
}

/* Sets the forces, and gives the potential energy. */
static double evaluate(potential_model *model) {
    find_pairs();
    int64_t position_sizes[] = {ATOMS, 3}, pair_sizes[] = {pair_count, 2};
    ts_value arguments[] = {
        ts_tensor(TS_FLOAT64, 2, position_sizes, positions),
        ts_tensor(TS_INT64, 2, pair_sizes, pairs),
    };
    ts_value *result;
    if (potential_call(model, "forward", arguments, 2, &result) != TS_OK) fail();
    double energy = *(const double *)result->items[0].data;
    memcpy(forces, result->items[1].data, sizeof forces);
    potential_release(result);
    return energy;
}

static void advance(double values[][3], double rates[][3], double time) {
    for (int atom = 0; atom < ATOMS; atom++) {
        for (int axis = 0; axis < 3; axis++) values[atom][axis] += time * rates[atom][axis];
    }
}

static void report(int step, double potential) {
    double kinetic = 0;
    for (int atom = 0; atom < ATOMS; atom++) {
        for (int axis = 0; axis < 3; axis++) kinetic += pow(velocities[atom][axis], 2) / 2;
    }
    printf("%5d %6d %12.6f %12.6f %12.6f\n", step, (int)pair_count, potential, kinetic, potential + kinetic);
}

int main(void) {
    potential_model *model;
    if (potential_create(&model) != TS_OK) fail();
    place_atoms();
    printf("%5s %6s %12s %12s %12s\n", "step", "pairs", "potential", "kinetic", "total");
    report(0, evaluate(model));
    for (int step = 1; step <= STEPS; step++) {
        advance(velocities, forces, TIME_STEP / 2);
        advance(positions, velocities, TIME_STEP);
        double potential = evaluate(model);
        advance(velocities, forces, TIME_STEP / 2);
        if (step % REPORT_EVERY == 0) report(step, potential);
    }
    potential_destroy(model);
    return 0;
}
