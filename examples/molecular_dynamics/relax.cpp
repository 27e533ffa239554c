// Lets four atoms slide down the potential that potential.py writes, into a tetrahedron. CMakeLists.txt builds this.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "libpotential.h"

int main() try {
    constexpr int64_t atoms = 4;
    constexpr int steps = 400;
    constexpr double rate = 0.01;
    std::vector<double> positions = {0, 0, 0, 1.2, 0, 0, 0.3, 1.1, 0, 0.4, 0.2, 0.9};
    std::vector<int64_t> pairs = {0, 1, 0, 2, 0, 3, 1, 2, 1, 3, 2, 3};

    ts::potential_handle potential;
    for (int step = 0; step <= steps; step++) {
        ts::result result = potential(ts::tensor<double>(positions.data(), {atoms, 3}),
                                      ts::tensor<int64_t>(pairs.data(), {atoms * (atoms - 1) / 2, 2}));
        ts::tensor<double> energy(result->items[0]), forces(result->items[1]);
        if (step % (steps / 4) == 0) std::printf("%3d %.9f\n", step, energy[0]);
        std::transform(positions.begin(), positions.end(), forces.begin(), positions.begin(),
                       [=](double position, double force) { return position + rate * force; });
    }
} catch (const ts::error &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.code;
}
