#version 450
// `gradient` comes in as that of the norm's result and leaves as that of its sum. `by_gain` gets each row's share of
// the gain's gradient, for column_sums.comp to add up.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint width, lanes, rows; float epsilon; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer States { float states[]; };
layout(binding = 2) readonly buffer Gain { float gain[]; };
layout(binding = 3) buffer Gradient { float gradient[]; };
layout(binding = 4) writeonly buffer ByGain { float by_gain[]; };

float sum_at(uint at) { return x[at] + states[at + lanes * width]; }

void main() {
    if (gl_GlobalInvocationID.x >= rows) return;
    uint first = gl_GlobalInvocationID.x * width;
    vec2 means = vec2(0);  // of the sum's square, and of the sum times its gradient
    for (uint i = 0; i < width; i++) {
        float sum = sum_at(first + i);
        means += sum * vec2(sum, gradient[first + i] * gain[i]);
    }
    means /= width;
    float scale = inversesqrt(means.x + epsilon);
    for (uint i = 0; i < width; i++) {
        float unit = sum_at(first + i) * scale, by_y = gradient[first + i];
        by_gain[first + i] = by_y * unit;
        gradient[first + i] = (by_y * gain[i] - unit * means.y * scale) * scale;
    }
}
