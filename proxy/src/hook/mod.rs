//! Claude Code's hook. It explains and labels, and grants nothing, so the fence holds without it.
//!
//! [`event`] runs in the hook's own process, and [`answer`] in the proxy that it asks.

mod answer;
mod event;

pub(crate) use self::answer::answer;
pub(crate) use self::event::respond;

/// How every answer starts, so that another proxy's page is never taken for one.
const NAME: &str = "fetchfence";
