// The first half of clipping: each thread adds the squares of its share of a gradient to a partial sum of its own.

struct Sizes { count: u32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> gradient: array<f32>;
@group(0) @binding(2) var<storage, read_write> partial: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var sum = 0.0;
    for (var at = id.x; at < s.count; at += arrayLength(&partial)) {
        sum += gradient[at] * gradient[at];
    }
    partial[id.x] += sum;
}
