// Round a trained matrix to the type that the products read it in.

struct Sizes { width: u32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> weight: array<f32>;
@group(0) @binding(2) var<storage, read_write> stored: array<Stored>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.width { return; }
    stored[id.y * s.width + id.x] = Stored(weight[id.y * s.width + id.x]);
}
