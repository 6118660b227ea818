#version 450
// The second half of clipping: report[3] becomes the factor for every gradient, or 0 if their norm is not finite.

layout(local_size_x = 1) in;
layout(push_constant) uniform Sizes { uint count; float most; };
layout(binding = 0) readonly buffer Partial { vec4 partial[]; };
layout(binding = 1) buffer Report { float report[]; };

void main() {
    vec4 sums = vec4(0);
    for (uint at = 0; at < count / 4; at++) sums += partial[at];
    float sum = dot(sums, vec4(1));
    bool finite = (floatBitsToUint(sum) & 0x7f800000) != 0x7f800000;  // a comparison with NaN may be optimised away
    report[3] = finite ? min(1, most / (sqrt(sum) + 1e-6)) : 0;
}
