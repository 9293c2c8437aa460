//! The benchmarks of the real binary, on loopback. docs/performance.md has the method.
//!
//! `cargo bench -p fetchfence-integration [-- peers wide commands felt soak]`

#![allow(
    clippy::unwrap_used,
    clippy::disallowed_methods,
    reason = "a fault should stop the benchmark"
)]

mod commands;
mod felt;
mod load;
mod meter;
mod peers;
mod soak;
mod wide;

fn main() {
    let parts: [(&str, fn()); 5] = [
        ("peers", peers::run),
        ("wide", wide::run),
        ("commands", commands::run),
        ("felt", felt::run),
        ("soak", soak::run),
    ];
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    assert!(
        named.iter().all(|word| parts.iter().any(|(name, _)| name == word)),
        "the parts are {:?}",
        parts.map(|(name, _)| name)
    );
    fetchfence_integration::binary();
    meter::raise_descriptor_limit();
    for (name, part) in parts {
        // The soak takes ten minutes, so it runs only when named.
        if named.iter().any(|word| word == name) || named.is_empty() && name != "soak" {
            println!("\n## {name}\n");
            part();
        }
    }
}
