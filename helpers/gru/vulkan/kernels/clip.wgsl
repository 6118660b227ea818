// The second half of clipping: report[3] becomes the factor for every gradient, or 0 if their norm is not finite.

struct Sizes { most: f32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> partial: array<f32>;
@group(0) @binding(2) var<storage, read_write> report: vec4f;

@compute @workgroup_size(1)
fn main() {
    var sum = 0.0;
    for (var at = 0u; at < arrayLength(&partial); at++) {
        sum += partial[at];
    }
    let finite = (bitcast<u32>(sum) & 0x7f800000u) != 0x7f800000u;  // a comparison with NaN may be optimised away
    report[3] = select(0.0, min(1.0, s.most / (sqrt(sum) + 1e-6)), finite);
}
