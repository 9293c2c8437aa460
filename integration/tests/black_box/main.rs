//! Tests of the real binary. A leak test asserts on what the origin and the name server received.

#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "these are tests")]

mod addresses;
mod audit;
mod certificates;
mod clients;
mod decisions;
mod lifecycle;
mod protocol;
mod redirects;
mod run;
mod settings;
mod streaming;
mod tunnels;

mod prelude {
    pub(crate) use std::io::{Read, Write};

    pub(crate) use fetchfence_integration::*;
    pub(crate) use serde_json::{Value, json};
}
