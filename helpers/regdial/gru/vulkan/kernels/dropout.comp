#version 450
// y (+)= x * mask / (1 - rate). The mask is a hash of the window's seed, the site and the place, so nothing is stored:
// the backward pass is this same kernel, on the gradient, with the same site.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint width, site; bool add; float rate; };
layout(binding = 0) readonly buffer Seed { uint seed; };
layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) buffer Y { float y[]; };

uint hash(uint value) {  // the PCG permutation
    uint state = value * 747796405u + 2891336453u;
    uint word = ((state >> ((state >> 28) + 4)) ^ state) * 277803737u;
    return (word >> 22) ^ word;
}

void main() {
    if (gl_GlobalInvocationID.x >= width) return;
    uint at = gl_GlobalInvocationID.y * width + gl_GlobalInvocationID.x;
    bool kept = float(hash(hash(at) + hash(hash(seed) + site)) >> 8) >= rate * 16777216.0;
    y[at] = (kept ? x[at] / (1 - rate) : 0) + (add ? y[at] : 0);
}
