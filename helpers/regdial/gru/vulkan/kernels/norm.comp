#version 450
// y = RMSNorm(x + the layer's output) * gain, a thread for each row. The output is `states` from its second time on.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint width, lanes, rows; float epsilon; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer States { float states[]; };
layout(binding = 2) readonly buffer Gain { float gain[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };

float sum_at(uint at) { return x[at] + states[at + lanes * width]; }

void main() {
    if (gl_GlobalInvocationID.x >= rows) return;
    uint first = gl_GlobalInvocationID.x * width;
    float squares = 0;
    for (uint i = 0; i < width; i++) {
        float sum = sum_at(first + i);
        squares += sum * sum;
    }
    float scale = inversesqrt(squares / width + epsilon);
    for (uint i = 0; i < width; i++) y[first + i] = sum_at(first + i) * scale * gain[i];
}
