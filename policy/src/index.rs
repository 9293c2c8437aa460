//! Finds the rules that match a host with one look-up for each of its labels, however many plain
//! or `*.` rules there are.

use std::collections::HashMap;

use crate::host_pattern::HostPattern;

/// Positions in a list of patterns, by the text that a matching host must be or end in.
#[derive(Debug, Default)]
pub(crate) struct Index {
    exact: HashMap<Box<str>, Vec<usize>>,
    by_tail: HashMap<Box<str>, Vec<usize>>,
}

impl Index {
    pub(crate) fn new<'a>(patterns: impl Iterator<Item = &'a HostPattern>) -> Self {
        let mut index = Self::default();
        for (position, pattern) in patterns.enumerate() {
            let bucket = match pattern {
                HostPattern::Exact(host) => index.exact.entry(host.text().into()),
                wild => index.by_tail.entry(wild.fixed_tail().into()),
            };
            bucket.or_default().push(position);
        }
        index
    }

    /// A superset of the positions whose pattern matches `host`, the most specific first.
    pub(crate) fn candidates<'a>(&'a self, host: &'a str) -> impl Iterator<Item = usize> + 'a {
        let tails = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]).chain([""]);
        let wild = tails.filter_map(|tail| self.by_tail.get(tail));
        self.exact.get(host).into_iter().chain(wild).flatten().copied()
    }
}
