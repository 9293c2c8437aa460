//! `fetchfence run`.

mod doors;
mod localhost;
mod manners;
pub(crate) mod terminal;
pub(crate) mod tools;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// A run whose script has printed its first line. It is killed on drop.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) first_line: String,
    lines: std::io::Lines<BufReader<std::process::ChildStdout>>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut running = Self { child, first_line: String::new(), lines };
        running.first_line = running.line();
        running
    }

    #[track_caller]
    pub(crate) fn line(&mut self) -> String {
        self.lines
            .next()
            .map_or_else(|| panic!("it ended early: {:?}", self.finish()), Result::unwrap)
    }

    /// Lets a `read` in the script return.
    pub(crate) fn proceed(&mut self) {
        std::io::Write::write_all(self.child.stdin.as_mut().unwrap(), b"\n").unwrap();
    }

    pub(crate) fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    /// Closes its input and waits until nothing holds its outputs open.
    pub(crate) fn finish(&mut self) -> fetchfence_integration::Ran {
        drop(self.child.stdin.take());
        let stdout = self.lines.by_ref().map(|line| line.unwrap() + "\n").collect();
        let stderr = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        fetchfence_integration::Ran { code: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
