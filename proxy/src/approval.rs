//! Asking a person. While `watch` is attached, what only an `ask` rule or the want of a rule refuses
//! waits for an answer. With no answer it stays refused.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fetchfence_policy::{Cleared, Grant, Host, Policy, Reason, Refusal};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::audit::{Exchange, Subject, shown};
use crate::fence::Fence;
use crate::inspect::Caller;
use crate::{limits, lock};

#[derive(Default)]
pub(crate) struct Approvals {
    /// Until a `watch` has attached there is nothing here, and requests need not look.
    used: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    watchers: usize,
    for_this_run: Vec<Grant>,
    /// Granted once to a redirect, for the request that will follow it.
    tickets: Vec<(Grant, IpAddr, Instant)>,
    /// Those that have become rules, and end when those do.
    saved: Vec<Grant>,
    /// Not asked about again while this `watch` is attached, since clients retry.
    declined: Vec<Grant>,
    /// Hosts that a person has let in. An upload to one is asked about, where a rule's would not be.
    introduced: HashSet<Host>,
    waiting: Vec<Waiting>,
    asked: u64,
}

struct Waiting {
    question: Question,
    grant: Grant,
    deadline: Instant,
    answer: oneshot::Sender<Choice>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Question {
    pub(crate) id: u64,
    pub(crate) attempt: String,
    pub(crate) why: String,
    /// What a yes allows.
    pub(crate) grant: String,
    pub(crate) can_be_saved: bool,
    pub(crate) seconds_left: u64,
    /// The requests that wait behind it.
    pub(crate) others: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Choice {
    Once,
    ThisRun,
    Always,
    No,
}

/// A `watch` that is attached, for as long as this lives.
pub(crate) struct Attached<'a>(&'a Approvals);

impl Approvals {
    pub(crate) fn is_used(&self) -> bool {
        self.used.load(Relaxed)
    }

    pub(crate) fn attach(&self) -> Attached<'_> {
        self.used.store(true, Relaxed);
        lock(&self.state).watchers += 1;
        Attached(self)
    }

    pub(crate) fn unsaved(&self, mut grants: Vec<Grant>) -> Vec<Grant> {
        grants.retain(|grant| !lock(&self.state).saved.contains(grant));
        grants
    }

    /// Refuses all that waits.
    pub(crate) fn dismiss(&self) {
        lock(&self.state).waiting.clear();
    }
}

impl Attached<'_> {
    /// The one that has waited longest.
    pub(crate) fn question(&self) -> Option<Question> {
        let mut state = lock(&self.0.state);
        state.waiting.retain(|waiting| !waiting.answer.is_closed());
        let (first, others) = state.waiting.split_first()?;
        let seconds_left = first.deadline.duration_since(Instant::now()).as_secs();
        Some(Question { seconds_left, others: others.len(), ..first.question.clone() })
    }

    /// Returns the grant if it is to be saved. `Once` is for that request alone; any other answer is
    /// for all that wait for the same.
    pub(crate) fn answer(&self, id: u64, choice: Choice) -> Option<Grant> {
        let mut state = lock(&self.0.state);
        let grant = state.waiting.iter().find(|waiting| waiting.question.id == id)?.grant.clone();
        state.saved.retain(|saved| *saved != grant);
        match choice {
            Choice::Once => {}
            Choice::ThisRun | Choice::Always => state.for_this_run.push(grant.clone()),
            Choice::No => state.declined.push(grant.clone()),
        }
        let answered = |waiting: &mut Waiting| {
            waiting.question.id == id || choice != Choice::Once && waiting.grant == grant
        };
        for waiting in state.waiting.extract_if(.., answered) {
            let _ = waiting.answer.send(choice);
        }
        (choice == Choice::Always && grant.waives().is_none()).then_some(grant)
    }

    pub(crate) fn saved(&self, grant: Grant) {
        let mut state = lock(&self.0.state);
        state.for_this_run.retain(|other| *other != grant);
        state.saved.push(grant);
    }
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.watchers -= 1;
        if state.watchers == 0 {
            state.waiting.clear();
            state.declined.clear();
        }
    }
}

impl Fence {
    /// Whether a person has lifted, or may yet lift, this refusal. It decides nothing: the
    /// connection is judged when it comes.
    pub(crate) fn may_be_granted(&self, subject: &Subject, refusal: &Refusal) -> bool {
        let Some(grant) = self.offer(&self.policy(), subject, refusal) else { return false };
        let state = lock(&self.approvals.state);
        let mut granted =
            state.for_this_run.iter().chain(state.tickets.iter().map(|(grant, ..)| grant));
        state.would_ask(&grant)
            || subject
                .target
                .as_ref()
                .is_some_and(|target| granted.any(|grant| grant.is_for(&target.host)))
    }

    fn offer(&self, policy: &Arc<Policy>, subject: &Subject, refusal: &Refusal) -> Option<Grant> {
        let target = subject.target.as_ref().filter(|_| self.approvals.is_used())?;
        let name = target.host.text();
        // A rule that spells a name out exempts it from the search for secrets.
        let unfit = self.secrets.guard().scrub(&name) != name
            || subject.is_expected(refusal, &policy.posture().expected)
            || refusal.reason == Reason::ReadOnly
                && !lock(&self.approvals.state).introduced.contains(&target.host);
        policy.offer(target, subject.action.as_ref(), refusal).filter(|_| !unfit)
    }
}

impl Caller {
    /// Judges a refused exchange again with what a person has granted, and asks if one is there.
    /// `inherited` are the grants of the connection that it came by.
    pub(crate) async fn appeal(
        &self,
        exchange: &Exchange,
        inherited: &[Grant],
        refusal: Refusal,
    ) -> Result<Cleared, Refusal> {
        if !self.fence.approvals.is_used() {
            return Err(refusal);
        }
        exchange.appeals(&refusal);
        let take_ticket = |grant: &Grant| {
            lock(&self.fence.approvals.state).take_ticket(grant, self.client.machine())
        };
        self.reconsider(exchange.subject(), inherited, refusal, take_ticket).await
    }

    /// The same for a redirect. A yes for once is kept for the request that will follow it.
    pub(crate) async fn appeal_redirect(
        &self,
        subject: &Subject,
        inherited: &[Grant],
        refusal: Refusal,
    ) -> Result<Cleared, Refusal> {
        let cleared = self.reconsider(subject, inherited, refusal, |_| false).await?;
        let mut state = lock(&self.fence.approvals.state);
        for grant in cleared.grants() {
            if !inherited.contains(grant) && !state.for_this_run.contains(grant) {
                state.tickets.push((grant.clone(), self.client.machine(), Instant::now()));
            }
        }
        Ok(cleared)
    }

    async fn reconsider(
        &self,
        subject: &Subject,
        inherited: &[Grant],
        refusal: Refusal,
        take_ticket: impl Fn(&Grant) -> bool,
    ) -> Result<Cleared, Refusal> {
        let (fence, state) = (&self.fence, &self.fence.approvals.state);
        let Some(target) = subject.target.as_ref().filter(|_| fence.approvals.is_used()) else {
            return Err(refusal);
        };
        let mut grants = inherited.to_vec();
        loop {
            let policy = fence.policy();
            let all = [&grants[..], &lock(state).for_this_run].concat();
            let refusal = match policy.judge(target, subject.action.as_ref(), &all) {
                Ok(cleared) => return Ok(cleared),
                Err(refusal) => refusal,
            };
            let Some(grant) =
                fence.offer(&policy, subject, &refusal).filter(|grant| !all.contains(grant))
            else {
                return Err(refusal);
            };
            if !take_ticket(&grant) {
                self.ask(subject, &grant, refusal).await?;
            }
            lock(state).introduced.insert(target.host.clone());
            grants.push(grant);
        }
    }

    async fn ask(&self, subject: &Subject, grant: &Grant, refusal: Refusal) -> Result<(), Refusal> {
        let (guard, (answer, answered)) = (self.fence.secrets.guard(), oneshot::channel());
        let deadline = Instant::now() + limits::tuned().approval;
        let by = self.client.command().map(|command| format!(" by {}", shown(&guard, command)));
        let why = match grant.waives() {
            Some(rule) => format!("{rule} asks"),
            None => refusal.detail.clone(),
        };
        let unanswered =
            |outcome| Refusal { detail: format!("{why}, and {outcome}"), ..refusal.clone() };
        const DECLINED: &str = "the user said no";
        {
            let mut state = lock(&self.fence.approvals.state);
            if state.declined.contains(grant) {
                return Err(unanswered(DECLINED));
            } else if !state.would_ask(grant) {
                return Err(refusal);
            }
            state.asked += 1;
            let question = Question {
                id: state.asked,
                attempt: subject.describe(&guard) + &by.unwrap_or_default(),
                why: shown(&guard, &why).to_string(),
                grant: format!(
                    "{} access to {}",
                    grant.access().as_str(),
                    shown(&guard, &grant.rule().text)
                ),
                can_be_saved: grant.waives().is_none(),
                seconds_left: 0,
                others: 0,
            };
            state.waiting.push(Waiting { question, grant: grant.clone(), deadline, answer });
        }
        match timeout_at(deadline, answered).await {
            Ok(Ok(Choice::No)) => Err(unanswered(DECLINED)),
            Ok(Ok(_)) => Ok(()),
            Ok(Err(_)) | Err(_) => Err(unanswered("the user did not answer")),
        }
    }
}

impl State {
    fn would_ask(&self, grant: &Grant) -> bool {
        self.watchers > 0
            && self.waiting.len() < limits::QUESTIONS
            && !self.declined.contains(grant)
    }

    fn take_ticket(&mut self, wanted: &Grant, client: IpAddr) -> bool {
        self.tickets.retain(|(.., given)| given.elapsed() < limits::REDIRECT_LIFE);
        let position =
            self.tickets.iter().position(|(grant, holder, _)| grant == wanted && *holder == client);
        position.map(|at| self.tickets.remove(at)).is_some()
    }
}
