//! Sets linker options that reduce startup time. A hook runs on every tool call, and the dynamic loader accounts for
//! much of its run time.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = std::env::var("TARGET").unwrap_or_default();
    let is_static = std::env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    if target.ends_with("-linux-gnu") && !is_static {
        // Linking the unwinder statically avoids loading libgcc_s.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
    if target == "x86_64-unknown-linux-gnu"
        && std::env::var("HOST") == Ok(target)
        && detect_glibc_version() >= Some((2, 36))
    {
        // Packing reduces the relocations that the dynamic loader reads from 1 MB to 15 kB.
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn detect_glibc_version() -> Option<(u32, u32)> {
    let output = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let (major, minor) = str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("glibc ")?.split_once('.')?;
    major.parse().ok().zip(minor.parse().ok())
}
