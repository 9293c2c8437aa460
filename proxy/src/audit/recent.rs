//! The latest refusals, and the tool calls that an agent's hook has announced. A call is a client's
//! claim: it labels records, and has no part in any verdict.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use quick_cache::sync::Cache;

use super::Row;
use crate::{limits, lock};

#[derive(Default)]
pub(crate) struct Recent {
    /// With how many there have been in all.
    refusals: Mutex<(VecDeque<Refused>, u64)>,
    calls: OnceLock<Calls>,
}

struct Refused {
    number: u64,
    client: IpAddr,
    row: Row,
}

struct Calls {
    latest: Cache<IpAddr, (Arc<Label>, Instant)>,
    /// How many refusals there had been when each began.
    begun: Cache<(IpAddr, String), u64>,
}

#[derive(Clone, Default)]
pub(crate) struct Label {
    pub(crate) session: Option<String>,
    pub(crate) tool_call: Option<String>,
}

impl Recent {
    pub(super) fn refused(&self, client: IpAddr, row: Row) {
        let (refusals, count) = &mut *lock(&self.refusals);
        if refusals.len() == limits::RECENT_REFUSALS {
            refusals.pop_front();
        }
        *count += 1;
        refusals.push_back(Refused { number: *count, client, row });
    }

    /// Those of one client or of all, the newest last.
    pub(crate) fn refusals(&self, client: Option<IpAddr>) -> Vec<Row> {
        self.refusals_after(0, client)
    }

    /// The client's requests get this label until the call ends, or a later one begins.
    pub(crate) fn begin_call(&self, client: IpAddr, label: Label) {
        let calls = self.calls.get_or_init(|| Calls {
            latest: Cache::new(limits::TOOL_CALLS),
            begun: Cache::new(limits::TOOL_CALLS),
        });
        let call = label.tool_call.clone().unwrap_or_default();
        calls.begun.insert((client, call), lock(&self.refusals).1);
        calls.latest.insert(client, (label.into(), Instant::now()));
    }

    /// The client's refusals since the call began.
    pub(crate) fn end_call(&self, client: IpAddr, label: Label) -> Vec<Row> {
        let Some(calls) = self.calls.get() else { return Vec::new() };
        if calls.latest.get(&client).is_some_and(|(open, _)| open.tool_call == label.tool_call) {
            let between = Label { session: label.session, tool_call: None };
            calls.latest.insert(client, (between.into(), Instant::now()));
        }
        let begun = calls.begun.remove(&(client, label.tool_call.unwrap_or_default()));
        begun.map(|(_, before)| self.refusals_after(before, Some(client))).unwrap_or_default()
    }

    pub(super) fn label(&self, client: IpAddr) -> Option<Arc<Label>> {
        let (label, since) = self.calls.get()?.latest.get(&client)?;
        (since.elapsed() < limits::LABEL_LIFE).then_some(label)
    }

    fn refusals_after(&self, number: u64, client: Option<IpAddr>) -> Vec<Row> {
        let wanted = |refused: &&Refused| {
            refused.number > number && client.is_none_or(|client| client == refused.client)
        };
        lock(&self.refusals).0.iter().filter(wanted).map(|refused| refused.row.clone()).collect()
    }
}
