#version 450
// One time step backwards. The next step's gradient reaches this one's state by two ways: through its gates, which is
// the product, and through its z, which it left in `by_state`. The last step has no next one, and so a depth of 0.

#define PARTS 4
#define OWN_SIZES uint time; float limit;
#include "plain.glsl"

layout(binding = 2) readonly buffer ByOutput { float by_output[]; };
layout(binding = 3) readonly buffer States { float states[]; };
layout(binding = 4) readonly buffer Gates { vec4 gates[]; };
layout(binding = 5) buffer ByState { float by_state[]; };  // (lanes, width)
layout(binding = 6) writeonly buffer ByFromInput { float by_from_input[]; };  // both (times, lanes, 3 width)
layout(binding = 7) writeonly buffer ByFromState { float by_from_state[]; };

void finish(uint lane, uint four, vec4 sums) {
    for (uint unit = 4 * four; unit < min(4 * four + 4, columns); unit++, sums = sums.yzwx) {
        uint row = time * rows + lane, at = row * columns + unit, own = lane * columns + unit;
        vec4 kept = gates[at];
        float r = kept[0], z = kept[1], n = kept[2];
        float by_h = clamp(by_output[at], -limit, limit) + (depth > 0 ? sums.x + by_state[own] : 0);
        float by_n = by_h * (1 - z) * (1 - n * n);
        vec3 by_gates = vec3(by_n * kept[3] * r * (1 - r), by_h * (states[at] - n) * z * (1 - z), by_n);
        [[unroll]] for (uint gate = 0; gate < 3; gate++) {
            by_from_input[(3 * row + gate) * columns + unit] = by_gates[gate];
            by_from_state[(3 * row + gate) * columns + unit] = by_gates[gate] * (gate == 2 ? r : 1);
        }
        by_state[own] = by_h * z;
    }
}
