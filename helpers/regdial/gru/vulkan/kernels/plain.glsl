// The product in fp32, for any device. A thread keeps ROWS x PARTS sums, so each number that it loads is used many
// times. All threads of a workgroup need the same rows of a: SHARED of them load one row each, and pass it round.

#extension GL_KHR_shader_subgroup_shuffle : require
#include "factors.glsl"

layout(local_size_x = 64) in;
layout(constant_id = 1) const uint ROWS = 1;
layout(constant_id = 2) const uint SHARED = 1;
// Where four numbers lie side by side and aligned, they are one load: along a's depth, and b's depth or columns.
layout(constant_id = 3) const bool A_DEPTH_FOURS = false;
layout(constant_id = 4) const bool B_DEPTH_FOURS = false;
layout(constant_id = 5) const bool B_COLUMN_FOURS = false;
layout(binding = 0) readonly buffer AFours { vec4 a_fours[]; };
layout(binding = 1) readonly buffer FullFours { vec4 full_fours[]; };
layout(binding = 1) readonly buffer HalfFours { uvec2 half_fours[]; };

vec4 four_stored(uint at) {
    if (!HALF) return full_fours[at / 4];
    uvec2 pairs = half_fours[at / 4];
    return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
}

// A row of a, at four depths.
vec4 left_four(uint row, uvec4 k) {
    uvec4 at = a_start + row * a_row + k * a_depth;
    return A_DEPTH_FOURS ? a_fours[at.x / 4] : vec4(a[at.x], a[at.y], a[at.z], a[at.w]);
}

// A unit's columns of b, at four depths: [depth][part].
mat4 right_block(uint unit, uvec4 k) {
    mat4 block = mat4(0);
    if (B_COLUMN_FOURS) {
        [[unroll]] for (uint d = 0; d < 4; d++) block[d] = four_stored(k[d] * b_depth + 4 * unit);
        return block;
    }
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        uvec4 at = min(column_of(unit, part), columns - 1) * b_column + k * b_depth;
        block[part] = B_DEPTH_FOURS ? four_stored(at.x) : vec4(stored(at.x), stored(at.y), stored(at.z), stored(at.w));
    }
    return transpose(block);
}

void main() {
    uint unit = gl_GlobalInvocationID.x, first = ROWS * gl_WorkGroupID.y;
    vec4 sums[ROWS];
    [[unroll]] for (uint i = 0; i < ROWS; i++) sums[i] = vec4(0);

    // Past an edge the last row, column or depth is read again. Those sums are dropped, and those depths count as 0.
    for (uint deep = 0; deep < depth; deep += 4) {
        uvec4 wanted = deep + uvec4(0, 1, 2, 3), k = min(wanted, depth - 1);
        mat4 right = right_block(min(unit, units - 1), k);
        [[unroll]] for (uint i = 0; i < ROWS; i += SHARED) {
            vec4 own = left_four(min(first + i + gl_SubgroupInvocationID % SHARED, rows - 1), k);
            if (!A_DEPTH_FOURS) own *= vec4(equal(wanted, k));
            [[unroll]] for (uint j = 0; j < SHARED; j++) {
                vec4 left = SHARED > 1 ? subgroupShuffle(own, j) : own;
                [[unroll]] for (uint d = 0; d < 4; d++) sums[i + j] += left[d] * right[d];
            }
        }
    }

    if (unit >= units) return;
    // The sums move up a row at a time. An index that varies would push them out of registers, and unrolling `finish`
    // takes a software driver seconds to compile.
    for (uint row = first; row < min(first + ROWS, rows); row++) {
        finish(row, unit, sums[0]);
        [[unroll]] for (uint i = 1; i < ROWS; i++) sums[i - 1] = sums[i];
    }
}
