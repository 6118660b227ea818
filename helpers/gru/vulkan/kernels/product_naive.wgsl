// c (+)= a b with a thread for each output: the definition of product.wgsl, and quicker than it for a few rows.

struct Sizes {
    rows: u32, columns: u32, depth: u32, add: u32,
    a_start: u32, a_row: u32, a_depth: u32,
    b_depth: u32, b_column: u32,
}
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<Stored>;
@group(0) @binding(3) var<storage, read_write> c: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.columns || id.y >= s.rows { return; }
    var sum = 0.0;
    for (var k = 0u; k < s.depth; k++) {
        sum += a[s.a_start + id.y * s.a_row + k * s.a_depth] * f32(b[k * s.b_depth + id.x * s.b_column]);
    }
    let at = id.y * s.columns + id.x;
    c[at] = sum + select(0.0, c[at], s.add == 1);
}
