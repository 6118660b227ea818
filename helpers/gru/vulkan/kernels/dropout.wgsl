// y (+)= x * mask / (1 - rate). The mask is a hash of the window's seed, the site and the place, so nothing is stored:
// the backward pass is this same kernel, on the gradient, with the same site.

struct Sizes { width: u32, site: u32, add: u32, rate: f32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> seed: u32;
@group(0) @binding(2) var<storage, read> x: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;

fn hash(value: u32) -> u32 {  // the PCG permutation
    let state = value * 747796405u + 2891336453u;
    let word = ((state >> ((state >> 28) + 4)) ^ state) * 277803737u;
    return (word >> 22) ^ word;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.width { return; }
    let at = id.y * s.width + id.x;
    let kept = f32(hash(hash(at) + hash(hash(seed) + s.site)) >> 8) >= s.rate * 16777216.0;
    y[at] = select(0.0, x[at] / (1 - s.rate), kept) + select(0.0, y[at], s.add == 1);
}
