//! What `watch` knows, and what a key does. A key decides only what is on the screen.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::{Frame, Order};
use crate::approval::Choice;
use crate::audit::{Row, Verdict};
use crate::limits;

/// More than a screen can show.
const KEPT: usize = 200;
/// A key this soon after a question appeared was meant for the one before.
const READING_TIME: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(super) struct Board {
    /// The last one, without its ended rows.
    pub(super) now: Frame,
    pub(super) is_attached: bool,
    /// The newest first.
    pub(super) requests: VecDeque<Row>,
    /// The newest first, each with how many like it there were.
    pub(super) blocks: VecDeque<(Row, u64)>,
    hosts: HashMap<String, Traffic>,
    asked: Option<Instant>,
    /// The held changes that wait for a yes. Drawing cuts it to those that fit.
    pub(super) reviewing: Option<Vec<String>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub(super) requests: u64,
    pub(super) up: u64,
    pub(super) down: u64,
}

impl Board {
    pub(super) fn take(&mut self, mut frame: Frame) {
        for row in std::mem::take(&mut frame.ended) {
            if row.verdict != Verdict::Allow && !row.expected {
                let alike = self
                    .blocks
                    .iter()
                    .position(|(other, _)| (&other.detail, &other.fix) == (&row.detail, &row.fix));
                let before =
                    alike.and_then(|at| self.blocks.remove(at)).map_or(0, |(_, count)| count);
                self.blocks.push_front((row.clone(), before + 1));
                self.blocks.truncate(KEPT);
            }
            add(&mut self.hosts, &row);
            self.requests.push_front(row);
            self.requests.truncate(KEPT);
        }
        let id = |frame: &Frame| frame.question.as_ref().map(|question| question.id);
        if id(&frame) != id(&self.now) {
            self.asked = Some(Instant::now());
        }
        frame.notice = frame.notice.or(self.now.notice.take());
        (self.now, self.is_attached) = (frame, true);
    }

    /// The proxy has ended. What it did stays on the screen.
    pub(super) fn detach(&mut self) {
        (self.is_attached, self.now.question, self.reviewing) = (false, None, None);
        self.now.open.clear();
        self.now.held.clear();
    }

    /// With what is still open, the most bytes first.
    pub(super) fn hosts(&self) -> Vec<(String, Traffic)> {
        let mut hosts = self.hosts.clone();
        self.now.open.iter().for_each(|row| add(&mut hosts, row));
        let mut hosts: Vec<_> = hosts.into_iter().collect();
        hosts.sort_by(|(one, ours), (other, theirs)| {
            (theirs.up + theirs.down, one).cmp(&(ours.up + ours.down, other))
        });
        hosts
    }

    /// Whether the question has been up long enough to be answered.
    pub(super) fn takes_answers(&self) -> bool {
        self.asked.is_some_and(|asked| asked.elapsed() >= READING_TIME)
    }

    pub(super) fn press(&mut self, key: Option<char>) -> Option<Order> {
        self.now.notice = None;
        if let Some(shown) = self.reviewing.take() {
            self.asked = Some(Instant::now());
            return (key == Some('y')).then_some(Order::Accept(shown));
        }
        let choice = match key? {
            't' if !self.now.held.is_empty() => {
                self.reviewing = Some(self.now.held.clone());
                return None;
            }
            'o' => Choice::Once,
            'r' => Choice::ThisRun,
            'a' => Choice::Always,
            'n' => Choice::No,
            _ => return None,
        };
        let question = self.now.question.as_ref().filter(|_| self.takes_answers())?;
        (choice != Choice::Always || question.can_be_saved)
            .then_some(Order::Answer(question.id, choice))
    }
}

fn add(hosts: &mut HashMap<String, Traffic>, row: &Row) {
    if row.verdict == Verdict::Block && row.bytes_up == 0 {
        return;
    }
    let has_room = hosts.len() < limits::REPORTED_KINDS || hosts.contains_key(&row.host);
    let traffic =
        hosts.entry(if has_room { row.host.clone() } else { "(others)".into() }).or_default();
    traffic.requests += 1;
    traffic.up += row.bytes_up;
    traffic.down += row.bytes_down;
}
