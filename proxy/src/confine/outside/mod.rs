//! The proxy's side of the confinement. Listeners are bound inside and served from here, so a
//! connection crosses no relay.

mod files;
mod gate;
mod obstacle;
mod ports;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tokio::net::{TcpListener, UdpSocket};

use self::gate::Gate;
use self::ports::Ports;
use super::inside::{self, Luggage};
use super::link::{Link, Order, Report, Watched};
use super::{Outcome, Plan, Publish, users};
use crate::fence::Fence;
use crate::terminal::{self, Relay};
use crate::{entry, limits, sys};

const LOST: &str = "the confinement ended unexpectedly";

/// Namespaces that wait for their plan.
pub(crate) struct Confinement {
    init: Init,
    link: Link,
    questions: Link,
}

/// Process 1. Dropping it ends everything inside, and waits until that is so.
struct Init(Pid);

impl Confinement {
    /// Must be called before any thread starts, and before any key or secret is in memory.
    pub(crate) fn make(command: &[OsString]) -> anyhow::Result<Self> {
        let ((link, their_link), (questions, their_questions)) = (Link::pair()?, Link::pair()?);
        let luggage = Luggage {
            link: their_link,
            questions: their_questions,
            host_sockets: File::open("/proc/net/unix").context("cannot read /proc/net/unix")?,
            host_network: sys::network_of(UnixDatagram::unbound()?)
                .context("confinement needs Linux 5.15 or later")?,
        };
        let mut ours = Some((link, questions));
        let namespaces =
            libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWNET | libc::CLONE_NEWPID;
        let child = || {
            // Or it would never see our ends close.
            drop(ours.take());
            inside::main(command, luggage)
        };
        let init = sys::fork_into(namespaces, child).map(Init);
        let init =
            init.map_err(|error| obstacle::explain(&format!("cannot make namespaces: {error}")))?;
        users::map_ids(init.0)
            .map_err(|error| obstacle::explain(&format!("cannot map the user: {error}")))?;
        let (link, questions) = ours.context("the links are gone")?;
        Ok(Self { init, link, questions })
    }

    /// Sets everything up, and starts nothing.
    pub(crate) fn rehearse(self, plan: Plan) -> anyhow::Result<()> {
        self.link.send(&Order::Prepare(plan), &[])?;
        match self.link.receive().context(LOST)?.0 {
            Report::Failed(error) => Err(obstacle::explain(&error)),
            _ => Ok(()),
        }
    }

    /// Runs the command to its end. `ready` is called once nothing more can keep it from starting.
    pub(crate) async fn run(
        self,
        fence: Arc<Fence>,
        mut plan: Plan,
        scratch: &Path,
        publish: &[Publish],
        ready: impl FnOnce(),
    ) -> anyhow::Result<Outcome> {
        let Self { init, link, questions } = self;
        let (link, questions) = (Arc::new(Watched::new(link)?), Watched::new(questions)?);
        plan.stand_ins.extend(
            files::stand_ins(scratch, &fence.policy())
                .context("cannot write the command's files")?,
        );
        link.send(&Order::Prepare(plan), &[])?;
        let (listener, name_server) = match link.receive().await.context(LOST)? {
            (Report::Prepared, sockets) => adopt(sockets)?,
            (Report::Failed(error), _) => return Err(obstacle::explain(&error)),
            _ => bail!("the confinement spoke out of turn"),
        };
        let mut ports = Ports::open(publish, link.clone(), fence.clone())?;
        let (mut gate, mut signals) = (Gate::new(fence.clone()), Relay::install(&super::RELAYED)?);
        ready();
        link.send(&Order::Start, &[])?;

        let mut packet = [0; 1500];
        let status = loop {
            tokio::select! {
                // Reports first: they say who is behind the connections and queries that follow.
                biased;
                signal = signals.next() => drop(link.send(&Order::Signal(signal), &[])),
                report = link.receive() => match report.context(LOST)?.0 {
                    Report::Connected { from, to, command } => gate.announced(from, to, command),
                    Report::Resolving { port, command } => gate.resolving(port, command),
                    Report::SocketRefused { path, command } => gate.socket_refused(path, command),
                    Report::Listening { port, command } => ports.listening(port, &command),
                    Report::Stopped(signal) => terminal::stop_with_command(signal),
                    Report::Ended(status) => break ExitStatus::from_raw(status),
                    Report::Failed(error) => bail!(error),
                    Report::Prepared => {}
                },
                (tcp, from) = entry::accept(&listener) => gate.accepted(tcp, from),
                Ok((question, _)) = questions.receive() => drop(questions.send(&gate.admits(question), &[])),
                Ok((length, from)) = name_server.recv_from(&mut packet) => {
                    if let Some(answer) = gate.look_up(&packet[..length], from) {
                        let _ = name_server.send_to(&answer, from).await;
                    }
                }
                () = gate.overdue() => {}
            }
        };
        // A program may write and exit at once, trusting the network to deliver.
        drop(init);
        while gate.expects_connections() {
            let Ok((tcp, from)) =
                tokio::time::timeout(limits::ACCEPT_PAUSE, entry::accept(&listener)).await
            else {
                break;
            };
            gate.accepted(tcp, from);
        }
        fence.deliver().await;
        Ok(Outcome { status, unpublished: ports.unpublished() })
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(self.0), WaitOptions::empty()));
    }
}

fn adopt(sockets: Vec<OwnedFd>) -> anyhow::Result<(TcpListener, UdpSocket)> {
    sockets.iter().try_for_each(|socket| rustix::io::ioctl_fionbio(socket, true))?;
    let [listener, name_server] =
        sockets.try_into().map_err(|_| anyhow!("the listeners did not arrive"))?;
    Ok((TcpListener::from_std(listener.into())?, UdpSocket::from_std(name_server.into())?))
}
