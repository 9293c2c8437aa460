//! `--max-upload`: how much may be sent to each host while the proxy runs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fetchfence_policy::{Host, Reason, Refusal};

use crate::{limits, lock};

pub(crate) struct Budget {
    each: Option<u64>,
    accounts: Mutex<HashMap<Host, Arc<Account>>>,
}

struct Account {
    size: u64,
    left: AtomicU64,
}

/// One host's part of the budget. Without a budget it never runs out.
#[derive(Clone, Default)]
pub(crate) struct Allowance(Option<Arc<Account>>);

impl Budget {
    pub(crate) fn new(each: Option<u64>) -> Self {
        Self { each, accounts: Mutex::default() }
    }

    pub(crate) fn for_host(&self, host: &Host) -> Allowance {
        Allowance(self.each.map(|size| {
            let account = |left| Arc::new(Account { size, left: AtomicU64::new(left) });
            let mut accounts = lock(&self.accounts);
            // Forgetting a host would renew its budget, so one too many gets none.
            match accounts.len() < limits::BUDGET_HOSTS || accounts.contains_key(host) {
                true => accounts.entry(host.clone()).or_insert_with(|| account(size)).clone(),
                false => account(0),
            }
        }))
    }
}

impl Allowance {
    pub(crate) fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    /// Takes `bytes`, unless they and `to_come` do not fit. What is refused costs nothing.
    pub(crate) fn spend(&self, bytes: usize, to_come: u64) -> Result<(), Refusal> {
        let Some(account) = &self.0 else { return Ok(()) };
        let after = |left: u64| left.checked_sub(bytes as u64).filter(|&left| left >= to_come);
        account.left.fetch_update(Relaxed, Relaxed, after).map(drop).map_err(|left| {
            let detail = format!("it does not fit in the {left} bytes that are left of this host's upload budget of {}", account.size);
            Refusal::advising(Reason::Budget, detail, "restart fetchfence, with a larger --max-upload if need be")
        })
    }
}
