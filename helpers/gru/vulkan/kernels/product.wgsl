// c (+)= a b, for any strides, so that one kernel also does both transposed products of the backward pass.
// A workgroup owns 32 x 64 outputs and each of its threads 8 x 8 of them. Both inputs pass through workgroup memory,
// 16 deep at a time. `Stored` is f32 or f16; sums are always f32.

struct Sizes {
    rows: u32, columns: u32, depth: u32, add: u32,
    a_start: u32, a_row: u32, a_depth: u32,
    b_depth: u32, b_column: u32,
}
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<Stored>;
@group(0) @binding(3) var<storage, read_write> c: array<f32>;

var<workgroup> a_tile: array<vec4f, 16 * 8>;   // depth x 32 rows
var<workgroup> b_tile: array<vec4f, 16 * 16>;  // depth x 64 columns

// Past the last row or column these repeat it, which is harmless as those outputs are not stored.
fn four_of_a(row: u32, k: u32) -> vec4f {
    let at = s.a_start + min(row + vec4u(0, 1, 2, 3), vec4u(s.rows - 1)) * s.a_row + min(k, s.depth - 1) * s.a_depth;
    return select(vec4f(0), vec4f(a[at.x], a[at.y], a[at.z], a[at.w]), k < s.depth);
}

fn four_of_b(column: u32, k: u32) -> vec4f {
    let at = min(column + vec4u(0, 1, 2, 3), vec4u(s.columns - 1)) * s.b_column + min(k, s.depth - 1) * s.b_depth;
    return vec4f(f32(b[at.x]), f32(b[at.y]), f32(b[at.z]), f32(b[at.w]));
}

fn outer(x: vec4f, y: vec4f) -> mat4x4f {
    return mat4x4f(x.x * y, x.y * y, x.z * y, x.w * y);
}

fn store(row: u32, column: u32, sums: mat4x4f) {
    for (var i = 0u; i < 4 && row + i < s.rows; i++) {
        for (var j = 0u; j < 4 && column + j < s.columns; j++) {
            let at = (row + i) * s.columns + column + j;
            c[at] = sums[i][j] + select(0.0, c[at], s.add == 1);
        }
    }
}

@compute @workgroup_size(8, 4)
fn main(@builtin(workgroup_id) tile: vec3u, @builtin(local_invocation_id) me: vec3u) {
    var top_left = mat4x4f();
    var top_right = mat4x4f();
    var bottom_left = mat4x4f();
    var bottom_right = mat4x4f();
    for (var first = 0u; first < s.depth; first += 16) {
        for (var k = me.y; k < 16; k += 4) {
            a_tile[8 * k + me.x] = four_of_a(32 * tile.y + 4 * me.x, first + k);
            b_tile[16 * k + me.x] = four_of_b(64 * tile.x + 4 * me.x, first + k);
            b_tile[16 * k + me.x + 8] = four_of_b(64 * tile.x + 4 * me.x + 32, first + k);
        }
        workgroupBarrier();
        for (var k = 0u; k < 16; k++) {
            let top = a_tile[8 * k + 2 * me.y];
            let bottom = a_tile[8 * k + 2 * me.y + 1];
            let left = b_tile[16 * k + me.x];
            let right = b_tile[16 * k + me.x + 8];
            top_left += outer(top, left);
            top_right += outer(top, right);
            bottom_left += outer(bottom, left);
            bottom_right += outer(bottom, right);
        }
        workgroupBarrier();
    }
    let row = 32 * tile.y + 8 * me.y;
    let column = 64 * tile.x + 4 * me.x;
    store(row, column, top_left);
    store(row, column + 32, top_right);
    store(row + 4, column, bottom_left);
    store(row + 4, column + 32, bottom_right);
}
