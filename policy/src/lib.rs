//! Every decision that fetchfence makes, as pure functions: no sockets, files or clocks.
//!
//! A request passes through values that only this crate can make:
//! [`Target`] → [`Cleared`] → [`Route`] and [`Approved`].

#![forbid(unsafe_code)]

mod action;
mod address;
mod approve;
mod clear;
pub mod config;
mod document;
mod grant;
mod hold;
mod host;
mod host_pattern;
mod index;
mod merge;
mod path;
mod pattern;
mod reads;
mod redirect;
mod refusal;
mod rule;
mod scan;
mod screen;
pub mod secrets;
pub mod settings;
mod text;
mod wildcard;

pub use action::{Action, BodySize};
pub use address::AddressClass;
pub use approve::{Approval, Approved, Provisional, Warrant};
pub use clear::{Cleared, Passage};
pub use document::{Document, Item, Lock, Permit, Setting, SyntaxError, Warning};
pub use grant::Grant;
pub use hold::{Account, Change, Fact};
pub use host::{BadHost, Host, Name, Target};
pub use host_pattern::HostPattern;
pub use merge::{Listed, McpServer, Mode, Network, Policy, Posture, Standing, managed_lock};
pub use pattern::{BadPattern, Pattern};
pub use redirect::Hop;
pub use refusal::{Fix, Reason, Refusal};
pub use rule::{Access, Effect, Rule, Scope, Source};
pub use screen::{Machine, Resolved, Route};
pub use text::{Inert, ShellWord};
