// x[row] = table[ids[row]] * sqrt(width)

struct Sizes { width: u32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> ids: array<u32>;
@group(0) @binding(2) var<storage, read> table: array<Stored>;
@group(0) @binding(3) var<storage, read_write> x: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.width { return; }
    x[id.y * s.width + id.x] = f32(table[ids[id.y] * s.width + id.x]) * sqrt(f32(s.width));
}
