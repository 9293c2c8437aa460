//! fetchfence, an egress proxy that enforces Claude Code's `WebFetch(domain:…)` rules.
//!
//! A connection comes in through `entry`, is read by `inspect` or passed on by `relay`, leaves
//! through `egress`, and is recorded by `audit`. The command line is the supported interface.

mod approval;
mod audit;
pub mod cli;
mod clients;
mod confine;
mod doctor;
mod egress;
mod entry;
mod fence;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod guard;
mod hook;
mod inspect;
mod keeper;
mod limits;
mod options;
mod presets;
mod relay;
mod report;
mod sources;
mod state;
mod stop;
mod sys;
mod terminal;
mod verdict;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks without passing on a panic, so that a fault in one connection ends only that one. No
/// holder leaves its data half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
