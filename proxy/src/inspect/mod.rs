//! HTTP that we read. Every request is judged by itself, whatever came before it on its connection.

mod body;
mod connection;
mod gather;
mod headers;
mod redirect;
mod reply;
mod request;
mod screen;
mod server;
mod sieve;
mod site;
pub(crate) mod websocket;

use std::sync::Arc;

pub(crate) use self::body::{Reply, Upload};
pub(crate) use self::connection::connection;
pub(crate) use self::redirect::Redirects;
pub(crate) use self::reply::{stopped, text};
pub(crate) use self::request::absolute;
pub(crate) use self::server::{Answer, Served, Via, serve_http1, unreadable};
pub(crate) use self::site::Site;
pub(crate) use self::websocket::Handover;
use crate::audit::{Exchange, Subject};
use crate::entry::{Client, Entry};
use crate::fence::Fence;

/// Who is asking, of which proxy, and by which way in.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) fence: Arc<Fence>,
    pub(crate) client: Arc<Client>,
    pub(crate) entry: Entry,
}

impl Caller {
    pub(crate) fn begin(&self, subject: Subject) -> Arc<Exchange> {
        self.fence.audit.begin(&self.client, self.entry, subject)
    }
}
