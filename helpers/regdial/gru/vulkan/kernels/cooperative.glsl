// The product on cooperative matrices: fp16 factors and fp32 sums, in the M x N x K tiles that the device offers.
// Both factors pass through workgroup memory, where they are rounded and padded with zeros to whole tiles.
// A workgroup owns ROWS rows of N units. Its subgroups share out the depth, and their sums are added at the end.

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#include "factors.glsl"

layout(local_size_x_id = 1) in;  // SUBGROUPS times the device's subgroup size
layout(constant_id = 2) const uint SUBGROUPS = 4;
layout(constant_id = 3) const uint ROWS = 16;
layout(constant_id = 4) const uint M = 16;
layout(constant_id = 5) const uint N = 16;
layout(constant_id = 6) const uint K = 16;
const uint DEEP = SUBGROUPS * K, COLUMNS = PARTS * N;
const uint STRIDE = DEEP + 8;  // so that rows start in different memory banks

#define Left coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

shared float16_t a_block[ROWS * STRIDE], b_block[COLUMNS * STRIDE];
shared float shares[SUBGROUPS * M * COLUMNS];

// The line and depth of a block's i-th number, in the order in which neighbouring threads read neighbouring memory.
uvec2 place(uint i, uint lines, bool depth_first) {
    return depth_first ? uvec2(i / DEEP, i % DEEP) : uvec2(i % lines, i / lines);
}

void load_blocks(uint first_row, uint first_unit, uint deep) {
    // Every load is made, from a place that exists, so that no branch keeps one waiting for another.
    [[unroll]] for (uint i = 0; i < ROWS * DEEP; i += gl_WorkGroupSize.x) {
        uvec2 at = place(i + gl_LocalInvocationID.x, ROWS, a_depth == 1);
        uint row = min(first_row + at.x, rows - 1), k = deep + at.y;
        float value = scale * a[a_start + row * a_row + min(k, depth - 1) * a_depth];
        a_block[at.x * STRIDE + at.y] = float16_t(k < depth ? value : 0);
    }
    [[unroll]] for (uint i = 0; i < COLUMNS * DEEP; i += gl_WorkGroupSize.x) {
        uvec2 at = place(i + gl_LocalInvocationID.x, COLUMNS, b_depth == 1);
        uint column = min(column_of(first_unit + at.x / PARTS, at.x % PARTS), columns - 1), k = deep + at.y;
        float value = stored(column * b_column + min(k, depth - 1) * b_depth);
        b_block[at.x * STRIDE + at.y] = float16_t(k < depth ? value : 0);
    }
}

void main() {
    uint first_row = ROWS * gl_WorkGroupID.y, first_unit = N * gl_WorkGroupID.x, own = K * gl_SubgroupID;
    Sums sums[ROWS / M * PARTS];
    [[unroll]] for (uint i = 0; i < ROWS / M * PARTS; i++) sums[i] = Sums(0);

    for (uint deep = 0; deep < depth; deep += DEEP) {
        load_blocks(first_row, first_unit, deep);
        barrier();
        [[unroll]] for (uint i = 0; i < ROWS / M; i++) {
            Left left;
            coopMatLoad(left, a_block, i * M * STRIDE + own, STRIDE, gl_CooperativeMatrixLayoutRowMajor);
            [[unroll]] for (uint part = 0; part < PARTS; part++) {
                Right right;
                coopMatLoad(right, b_block, part * N * STRIDE + own, STRIDE, gl_CooperativeMatrixLayoutColumnMajor);
                sums[i * PARTS + part] = coopMatMulAdd(left, right, sums[i * PARTS + part]);
            }
        }
        barrier();
    }

    [[unroll]] for (uint i = 0; i < ROWS / M; i++) {
        [[unroll]] for (uint part = 0; part < PARTS; part++) {
            uint start = gl_SubgroupID * M * COLUMNS + part * N;
            coopMatStore(sums[i * PARTS + part], shares, start, COLUMNS, gl_CooperativeMatrixLayoutRowMajor);
        }
        barrier();
        for (uint at = gl_LocalInvocationID.x; at < M * N; at += gl_WorkGroupSize.x) {
            vec4 total = vec4(0);
            [[unroll]] for (uint j = 0; j < SUBGROUPS * PARTS; j++) {
                total[j % PARTS] += shares[(j / PARTS * M + at / N) * COLUMNS + at % N * PARTS + j % PARTS];
            }
            uint row = first_row + i * M + at / N, unit = first_unit + at % N;
            if (row < rows && unit < units) finish(row, unit, total / scale);
        }
        barrier();
    }
}
