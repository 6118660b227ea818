#version 450
// One time step of torch's GRU cell. The product is h = the last state times weight_hh transposed; x is the input's.
//   r = sigmoid(x_r + h_r)   z = sigmoid(x_z + h_z)   n = tanh(x_n + r h_n)   state' = n + z (state - n)
// A lane whose id is PAD keeps its state. With `keep`, r, z, n and h_n are stored for the backward pass.

#define PARTS 3
#define OWN_SIZES uint time; bool keep;
#include "plain.glsl"

layout(binding = 2) readonly buffer Ids { uint ids[]; };
layout(binding = 3) readonly buffer FromInput { float from_input[]; };  // (times, lanes, 3 width)
layout(binding = 4) readonly buffer InputBias { float input_bias[]; };
layout(binding = 5) readonly buffer StateBias { float state_bias[]; };
layout(binding = 6) buffer States { float states[]; };  // (times + 1, lanes, width)
layout(binding = 7) writeonly buffer Gates { vec4 gates[]; };  // (times, lanes, width)

float sigmoid(float x) { return 1 / (1 + exp(min(-x, 80))); }

void finish(uint lane, uint unit, vec4 h) {
    uint row = time * rows + lane, at = row * units + unit;
    vec3 x;
    [[unroll]] for (uint gate = 0; gate < 3; gate++) {
        uint column = column_of(unit, gate);
        x[gate] = from_input[row * columns + column] + input_bias[column];
        h[gate] += state_bias[column];
    }
    float r = sigmoid(x[0] + h[0]), z = sigmoid(x[1] + h[1]);
    float n = 2 * sigmoid(2 * (x[2] + r * h[2])) - 1;  // some drivers' own tanh overflows
    float state = states[at];
    states[at + rows * units] = ids[row] == 0 ? state : n + z * (state - n);
    if (keep) gates[at] = vec4(r, z, n, h[2]);
}
