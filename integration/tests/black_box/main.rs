//! Tests of the real binary. A leak test asserts on what the origin and the name server received.

#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "these are tests")]

/// Like `need!`, for a test that confines.
macro_rules! need_confinement {
    ($($probe:expr),*) => {
        need!("unshare -Urnmpf --mount-proc true" $(, $probe)*);
    };
}

mod addresses;
mod audit;
mod certificates;
mod claude_code;
mod clients;
mod config;
mod decisions;
mod deploy;
mod doctor;
mod faults;
mod hook;
mod judges;
mod lifecycle;
mod limits;
mod observe;
mod parent;
mod presets;
mod prometheus;
mod protocol;
mod reads;
mod redirects;
mod reload;
mod report;
mod run;
mod secrets;
mod settings;
mod socks;
mod streaming;
mod trust;
mod tunnels;
mod watch;

mod prelude {
    pub(crate) use std::io::{Read, Write};

    pub(crate) use fetchfence_integration::*;
    pub(crate) use serde_json::{Value, json};
}
