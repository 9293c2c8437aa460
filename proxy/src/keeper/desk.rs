//! How `watch` has a running proxy's keeper do what `allow` and `trust` do.

use std::sync::{Arc, Mutex, mpsc};

use anyhow::anyhow;
use fetchfence_policy::{Fact, Rule};
use tokio::sync::oneshot;

use super::{Held, Keeper};
use crate::{limits, lock};

#[derive(Clone)]
pub(crate) struct Desk {
    orders: mpsc::Sender<Order>,
    held: Arc<Mutex<Vec<String>>>,
}

pub(super) enum Order {
    /// The reply comes once the outcome is in force.
    Do(Errand, oneshot::Sender<anyhow::Result<String>>),
    Stop,
}

pub(crate) enum Errand {
    /// The held changes that the person was shown, and no others.
    Accept(Vec<String>),
    Save(Arc<Rule>),
}

impl Desk {
    pub(super) fn new() -> (Self, mpsc::Receiver<Order>) {
        let (orders, inbox) = mpsc::channel();
        (Self { orders, held: Arc::default() }, inbox)
    }

    pub(crate) fn held(&self) -> Vec<String> {
        lock(&self.held).clone()
    }

    /// What came of it, in words.
    pub(crate) async fn ask(&self, errand: Errand) -> anyhow::Result<String> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.orders.send(Order::Do(errand, reply));
        outcome.await.map_err(|_| anyhow!("the proxy is stopping"))?
    }

    pub(super) fn show(&self, held: &[Held]) {
        *lock(&self.held) = held.iter().take(limits::PRINTED_LINES).map(Held::to_string).collect();
    }

    pub(super) fn close(&self) {
        let _ = self.orders.send(Order::Stop);
    }
}

impl Keeper {
    pub(super) fn run_errand(&mut self, errand: Errand, held: &[Held]) -> anyhow::Result<String> {
        match errand {
            Errand::Accept(shown) => {
                let meant: Vec<_> =
                    held.iter().filter(|held| shown.contains(&held.to_string())).cloned().collect();
                self.accept(&meant, None)
                    .map(|_| format!("Accepted {}.", crate::cli::counted(meant.len(), "change")))
            }
            Errand::Save(rule) => {
                let fact = Fact::of_rule(&rule);
                let (file, _) =
                    self.add_to_config(rule.effect.key(), &rule.pattern.to_string(), fact.clone())?;
                Ok(format!("Saved `{fact}` in {file}."))
            }
        }
    }
}
