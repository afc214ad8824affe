//! Links the loader as a static program with no libc, at the address that `edge::layout` expects.

fn main() {
    let arguments = [
        "-nostartfiles",
        "-nostdlib",
        "-static",
        "-no-pie",
        "-Wl,-z,norelro",
        "-Wl,--icf=all",
        "-Wl,--image-base=0x600000000000",
        concat!("-T", env!("CARGO_MANIFEST_DIR"), "/link.ld"),
    ];
    for argument in arguments {
        println!("cargo:rustc-link-arg-bins={argument}");
    }
}
