//! A running `fetchfence serve`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};

use crate::{PATIENCE, Ran, World, eventually};

pub struct Proxy<'a> {
    pub world: &'a World,
    pub address: SocketAddr,
    pub metrics_address: Option<SocketAddr>,
    child: Child,
    stderr: Arc<Mutex<String>>,
}

impl<'a> Proxy<'a> {
    pub fn start(world: &'a World, serve: &mut Command) -> Self {
        let mut child = serve.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut said = String::new();
        while !said.contains("listening on ") {
            said +=
                &(lines.next().unwrap_or_else(|| panic!("serve did not start:\n{said}")) + "\n");
        }
        let address_after = |mark| said.split_once(mark)?.1.split([';', '/']).next()?.parse().ok();
        let (address, metrics_address) =
            (address_after("listening on ").unwrap(), address_after("metrics on http://"));
        let stderr = Arc::new(Mutex::new(said));
        let shared = stderr.clone();
        std::thread::spawn(move || {
            lines.for_each(|line| *shared.lock().unwrap() += &(line + "\n"))
        });
        Self { world, address, metrics_address, child, stderr }
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    /// Waits for a line on standard error that holds `part`.
    #[track_caller]
    pub fn says(&self, part: &str) -> String {
        eventually(part, || self.stderr().lines().find(|line| line.contains(part)).map(Into::into))
    }

    /// Runs a script as a user would, after `eval "$(fetchfence env)"`.
    pub fn shell(&self, script: &str) -> Ran {
        self.world.shell(&format!("eval \"$(fetchfence env)\"\n{script}"))
    }

    pub fn socket(&self) -> TcpStream {
        connect(self.address)
    }

    /// Sends bytes, shuts the writing side, and returns all that comes back.
    pub fn raw(&self, bytes: impl AsRef<[u8]>) -> String {
        exchange(self.address, bytes.as_ref())
    }

    /// A connection on which CONNECT has succeeded.
    #[track_caller]
    pub fn tunnel(&self, host: &str, port: u16) -> TcpStream {
        let (mut socket, mut head) = (self.socket(), Vec::new());
        socket.write_all(format!("CONNECT {host}:{port} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            socket.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        assert!(head.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&head));
        socket
    }

    pub fn admin(&self, path: &str) -> String {
        exchange(self.metrics_address.unwrap(), format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
    }

    /// The sum of the samples whose line starts with `fetchfence_NAME` and holds every label.
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.admin("/metrics");
        let wanted = |line: &&str| {
            line.starts_with(&format!("fetchfence_{name}"))
                && labels.iter().all(|label| line.contains(label))
        };
        text.lines()
            .filter(wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub fn peak_memory_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            / 1024
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the proxy to exit", || self.child.try_wait().unwrap())
    }

    /// Stops the proxy in good order, so that its log is complete.
    pub fn stop(mut self) {
        self.signal(Signal::INT);
        assert!(self.wait().success(), "{}", self.stderr());
    }
}

impl Drop for Proxy<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.stderr());
        }
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

fn exchange(address: SocketAddr, bytes: &[u8]) -> String {
    let (mut socket, mut reply) = (connect(address), Vec::new());
    // The proxy may answer and close before it has read everything.
    let _ = socket.write_all(bytes).and_then(|()| socket.shutdown(std::net::Shutdown::Write));
    let _ = socket.read_to_end(&mut reply);
    String::from_utf8_lossy(&reply).into()
}
