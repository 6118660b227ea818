// One time step backwards. `by_state` comes in as the gradient from the next step, and leaves as the part of the last
// step's that passes through z; the product that follows adds the rest.

struct Sizes { width: u32, lanes: u32, time: u32, limit: f32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> by_output: array<f32>;
@group(0) @binding(2) var<storage, read> states: array<f32>;
@group(0) @binding(3) var<storage, read> gates: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> by_state: array<f32>;  // (lanes, width)
@group(0) @binding(5) var<storage, read_write> by_from_input: array<f32>;  // both (times, lanes, 3 width)
@group(0) @binding(6) var<storage, read_write> by_from_state: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.width { return; }
    let row = s.time * s.lanes + id.y;
    let at = row * s.width + id.x;
    let kept = gates[at];
    let r = kept.x;
    let z = kept.y;
    let n = kept.z;
    let by_h = clamp(by_output[at], -s.limit, s.limit) + by_state[id.y * s.width + id.x];
    let by_n = by_h * (1 - z) * (1 - n * n);
    let by_z = by_h * (states[at] - n) * z * (1 - z);
    let by_r = by_n * kept.w * r * (1 - r);
    let i = 3 * s.width * row + id.x + vec3u(0, 1, 2) * s.width;
    by_from_input[i.x] = by_r;
    by_from_input[i.y] = by_z;
    by_from_input[i.z] = by_n;
    by_from_state[i.x] = by_r;
    by_from_state[i.y] = by_z;
    by_from_state[i.z] = by_n * r;
    by_state[id.y * s.width + id.x] = by_h * z;
}
