fn main() {
    let script = concat!("-T", env!("CARGO_MANIFEST_DIR"), "/link.ld");
    let bare = ["-nostartfiles", "-nostdlib", "-static", "-no-pie", "-Wl,-z,norelro"];
    for argument in bare.into_iter().chain(["-Wl,--build-id=none", "-Wl,--icf=all", script]) {
        println!("cargo:rustc-link-arg-bins={argument}");
    }
    println!("cargo:rerun-if-changed=link.ld");
}
