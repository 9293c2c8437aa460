//! What another process costs, from `/proc`, and which core it runs on.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

/// A process, with its threads and descendants.
#[derive(Clone, Copy)]
pub(crate) struct Meter(pub(crate) u32);

impl Meter {
    pub(crate) fn ours() -> Self {
        Self(std::process::id())
    }

    /// The CPU time that it spent while `work` ran, and the time that went by.
    pub(crate) fn during(self, work: impl FnOnce()) -> (Duration, Duration) {
        let (before, started) = (self.cpu(), Instant::now());
        work();
        let elapsed = started.elapsed();
        // The log's last batch is part of the cost.
        std::thread::sleep(Duration::from_millis(30));
        (self.cpu().saturating_sub(before), elapsed)
    }

    /// A field of `status`, such as `VmRSS`, in KiB.
    pub(crate) fn memory(self, field: &str) -> u64 {
        let of = |process: u32| {
            let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
            status.split_once(field)?.1.split_whitespace().nth(1)?.parse::<u64>().ok()
        };
        self.processes().into_iter().filter_map(of).sum()
    }

    pub(crate) fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0)).unwrap().count()
    }

    /// Not its descendants, so that the benchmark can pin itself alone.
    pub(crate) fn pin(self, cores: &[usize]) {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        for thread in threads(self.0) {
            let _ = sched_setaffinity(Pid::from_raw(thread as i32), &set);
        }
    }

    pub(crate) fn processes(self) -> Vec<u32> {
        let children = threads(self.0).filter_map(|thread| {
            fs::read_to_string(format!("/proc/{}/task/{thread}/children", self.0)).ok()
        });
        let children = children.collect::<String>();
        let below =
            children.split_whitespace().flat_map(|child| Self(child.parse().unwrap()).processes());
        [self.0].into_iter().chain(below).collect()
    }

    fn cpu(self) -> Duration {
        let of = |thread: u32| {
            fs::read_to_string(format!("/proc/{thread}/schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        };
        Duration::from_nanos(self.processes().into_iter().flat_map(threads).filter_map(of).sum())
    }
}

pub(crate) fn median(figures: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied()
}

pub(crate) fn raise_descriptor_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
}

fn threads(process: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
