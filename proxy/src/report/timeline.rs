//! Requests over time. The span is not known ahead, so the slots widen until all of it fits.

use std::collections::BTreeMap;

use crate::audit::{Time, Verdict};

const SLOTS: i64 = 96;

#[derive(Default)]
pub(super) struct Timeline {
    /// A slot lasts two to the power of this, in milliseconds.
    scale: u32,
    /// The allowed and the others, by slot.
    slots: BTreeMap<i64, [u64; 2]>,
}

impl Timeline {
    pub(super) fn count(&mut self, time: Time, verdict: Verdict) {
        self.slots.entry(self.slot(time)).or_default()[usize::from(verdict != Verdict::Allow)] += 1;
        while self.span().is_some_and(|(first, last)| last - first >= SLOTS) {
            self.scale += 1;
            for (slot, counts) in std::mem::take(&mut self.slots) {
                let wider = self.slots.entry(slot >> 1).or_default();
                *wider = [wider[0] + counts[0], wider[1] + counts[1]];
            }
        }
    }

    pub(super) fn slot(&self, time: Time) -> i64 {
        time.0.as_millisecond() >> self.scale
    }

    /// Each slot from the first to the last, with its start and counts.
    pub(super) fn slots(&self) -> Vec<(i64, Time, [u64; 2])> {
        let start = |slot: i64| {
            Time(jiff::Timestamp::from_millisecond(slot << self.scale).unwrap_or_default())
        };
        let slots = self.span().into_iter().flat_map(|(first, last)| first..=last);
        slots
            .map(|slot| (slot, start(slot), self.slots.get(&slot).copied().unwrap_or_default()))
            .collect()
    }

    fn span(&self) -> Option<(i64, i64)> {
        Some((*self.slots.first_key_value()?.0, *self.slots.last_key_value()?.0))
    }
}
