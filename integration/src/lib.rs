//! A small world for fetchfence to run in: a scratch home, and mock origins and DNS on loopback
//! that record what reaches them.

#![allow(clippy::unwrap_used, reason = "a fault in the rig should stop the test")]
#![allow(clippy::disallowed_methods, reason = "clients of the proxy connect as they like")]

mod client;
mod dns;
mod model;
mod network;
mod origin;
mod pages;
mod proxy;
mod world;

use std::io::Write;
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use client::{Body, Connection, Reply, Way, full, provider, request, socks_request, trusting};
pub use dns::Dns;
pub use network::{in_network_of, on_loopback_only};
pub use origin::{Origin, Seen, Tcp};
pub use pages::{PATTERN, digest, pattern};
pub use proxy::Proxy;
pub use world::{World, binary};

/// The repository's root.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// A loopback port that was free a moment ago, for a server that cannot take port 0.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The longest that anything in a test is waited for.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await.expect("timed out") })
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE / 3, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Reports that a test cannot run here. Under `CI=true` that is a failure.
#[track_caller]
pub fn skip(lack: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs {lack}");
    // Past the test runner's capture, so that it shows although the test passes.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {lack}");
}

/// Ends the test, through [`skip`], unless each shell command succeeds.
#[macro_export]
macro_rules! need {
    ($($probe:expr),+) => {
        $(if !$crate::works($probe) {
            return $crate::skip(&format!("`{}` to work", $probe));
        })+
    };
}

pub fn works(probe: &str) -> bool {
    Command::new("sh").args(["-c", probe]).output().is_ok_and(|output| output.status.success())
}

/// What a finished program left.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// Standard output, after a check that the program succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Both outputs, after a check that the program failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert_ne!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout + &self.stderr
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+) => {{
        let text = &$text;
        $(assert!(text.contains(&$part[..]), "no {:?} in:\n{}", $part, text);)+
    }};
}

/// A server that a test started, killed when this is dropped.
pub struct Started(pub std::process::Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
