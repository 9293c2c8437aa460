//! The command's listening ports, and their publication on the host's loopback.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Context;

use crate::confine::Publish;
use crate::confine::link::{Order, Watched};
use crate::entry;
use crate::fence::Fence;
use crate::limits;

pub(super) struct Ports {
    link: Arc<Watched>,
    fence: Arc<Fence>,
    auto: bool,
    published: BTreeSet<u16>,
    unpublished: Vec<u16>,
}

impl Ports {
    pub(super) fn open(
        publish: &[Publish],
        link: Arc<Watched>,
        fence: Arc<Fence>,
    ) -> anyhow::Result<Self> {
        let auto = publish.contains(&Publish::Auto);
        let mut ports =
            Self { link, fence, auto, published: BTreeSet::new(), unpublished: Vec::new() };
        for wanted in publish {
            if let Publish::Port(port) = wanted {
                ports.publish(*port)?;
            }
        }
        Ok(ports)
    }

    pub(super) fn listening(&mut self, port: u16, command: &str) {
        if self.auto && self.published.len() < limits::PUBLISHED_PORTS {
            if let Err(error) = self.publish(port) {
                self.fence.audit.console.say_once(format!("{error:#}"));
            }
        } else if !self.published.contains(&port) {
            // Once, for a person who may be waiting on a browser. Test servers would say it all day.
            if self.unpublished.is_empty() && std::io::stderr().is_terminal() {
                let line = format!(
                    "{command} listens on port {port}, out of the host's reach. For a browser, add --publish {port} or --publish auto"
                );
                self.fence.audit.console.say_once(line);
            }
            self.unpublished.push(port);
        }
    }

    pub(super) fn unpublished(self) -> Vec<u16> {
        self.unpublished
    }

    fn publish(&mut self, port: u16) -> anyhow::Result<()> {
        if !self.published.insert(port) {
            return Ok(());
        }
        let v4 = entry::bind((Ipv4Addr::LOCALHOST, port).into())
            .with_context(|| format!("cannot publish port {port}"))?;
        // IPv6 may be off.
        for listener in [v4].into_iter().chain(entry::bind((Ipv6Addr::LOCALHOST, port).into())) {
            let link = self.link.clone();
            tokio::spawn(async move {
                while link
                    .send(&Order::Join(port), &[entry::accept(&listener).await.0.as_fd()])
                    .is_ok()
                {}
            });
        }
        Ok(())
    }
}
