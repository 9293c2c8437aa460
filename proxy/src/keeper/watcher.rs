//! Follows the sources while a proxy runs. It polls, because editors replace files, and mounted
//! folders may send no events.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::anyhow;

use super::desk::{Desk, Order};
use super::{Held, Keeper, Loaded};
use crate::audit::Reload;
use crate::fence::Fence;
use crate::limits;
use crate::sources::{Slot, Stamp};

pub(crate) struct Watcher {
    desk: Desk,
    thread: JoinHandle<Keeper>,
}

impl Watcher {
    pub(crate) fn start(
        mut keeper: Keeper,
        fence: Arc<Fence>,
        mut held: Vec<Held>,
    ) -> std::io::Result<Self> {
        let (desk, orders) = Desk::new();
        desk.show(&held);
        let shown = desk.clone();
        fence.audit.metrics.held_changes.set(held.len() as i64);
        let watch = move || {
            let (mut applied, mut errors) = (keeper.stamps_applied(), Vec::new());
            let mut tried = Instant::now();
            loop {
                let done = match orders.recv_timeout(limits::POLL) {
                    Ok(Order::Do(errand, reply)) => Some((keeper.run_errand(errand, &held), reply)),
                    Err(mpsc::RecvTimeoutError::Timeout) => None,
                    Ok(Order::Stop) | Err(_) => break,
                };
                fence.close_revoked();
                keeper.guard_state(&fence);
                let mut stamps = keeper.stamps();
                // A file that could not be read may be whole, as when descriptors had run out.
                let retries = !errors.is_empty() && tried.elapsed() > limits::RELOAD_RETRY;
                if stamps == applied && done.is_none() && !retries {
                    continue;
                }
                // A file caught half written would narrow, and then its rest would be held.
                for _ in 0..3 {
                    thread::sleep(limits::SETTLE);
                    if std::mem::replace(&mut stamps, keeper.stamps()) == stamps {
                        break;
                    }
                }
                let outcome = keeper.reload();
                tried = Instant::now();
                applied = if outcome.is_ok() { keeper.stamps_applied() } else { stamps };
                apply(&fence, outcome, &mut held, &mut errors);
                shown.show(&held);
                keeper.acknowledge();
                done.into_iter().for_each(|(outcome, reply)| drop(reply.send(outcome)));
            }
            keeper.guard_state(&fence);
            keeper
        };
        Ok(Self { desk, thread: thread::Builder::new().name("keeper".into()).spawn(watch)? })
    }

    pub(crate) fn desk(&self) -> Desk {
        self.desk.clone()
    }

    /// Ends the keeping, and returns what is held.
    pub(crate) fn finish(self) -> anyhow::Result<Vec<Held>> {
        self.desk.close();
        self.thread.join().map_err(|_| anyhow!("the policy's watcher failed"))?.end()
    }
}

/// `held` and `errors` are what has been reported already.
fn apply(
    fence: &Fence,
    outcome: anyhow::Result<Loaded>,
    held: &mut Vec<Held>,
    errors: &mut Vec<String>,
) {
    let (mut now_broken, mut reload) = (Vec::new(), None);
    match outcome {
        Ok(loaded) => {
            now_broken.extend(loaded.broken.iter().map(ToString::to_string));
            fence.secrets.search_for(&loaded);
            reload = fence.apply(loaded.policy).then_some(Reload::Applied);
            fence.audit.metrics.held_changes.set(loaded.held.len() as i64);
            let reported = held.len().min(limits::PRINTED_LINES);
            for new in loaded
                .held
                .iter()
                .take(limits::PRINTED_LINES)
                .filter(|new| !held[..reported].contains(new))
            {
                fence.audit.policy_event(Reload::Held, format!("held: {new}"));
                reload = Some(Reload::Held);
            }
            *held = loaded.held;
        }
        Err(error) => now_broken.push(format!("{error:#}")),
    }
    for error in now_broken.iter().filter(|error| !errors.contains(error)) {
        fence
            .audit
            .policy_event(Reload::Failed, format!("the last good version stays in force: {error}"));
        reload = Some(Reload::Failed);
    }
    *errors = now_broken;
    reload.into_iter().for_each(|reload| fence.audit.metrics.count_reload(reload));
}

impl Keeper {
    fn stamps(&self) -> Vec<Stamp> {
        self.watched().map(|slot| slot.stamp(&self.places)).chain([self.stamp_ledger()]).collect()
    }

    /// As the files were just before they were read.
    fn stamps_applied(&self) -> Vec<Stamp> {
        self.watched()
            .map(|slot| self.snapshots[slot].stamp.clone())
            .chain([self.ledger_stamp.clone()])
            .collect()
    }

    fn watched(&self) -> impl Iterator<Item = &Slot> {
        self.snapshots.iter().filter(|(_, snapshot)| !snapshot.stream).map(|(slot, _)| slot)
    }

    fn guard_state(&self, fence: &Fence) {
        let confined = matches!(self.running, Some((super::Role::Run, _)));
        if let Some(Err(displaced)) =
            self.state.as_ref().filter(|_| confined).map(crate::state::State::put_back)
        {
            fence.audit.policy_event(Reload::Failed, displaced);
        }
    }
}
