//! The parsers that meet a client's bytes, each with what must hold for any input. The targets in
//! `integration/fuzz` call these, and the tests here keep them working.

#![allow(clippy::unwrap_used, reason = "a panic is the finding")]

use std::sync::{Arc, LazyLock};

use clap::Parser;
use fetchfence_certs::{Authority, Lifetime};
use fetchfence_policy::secrets::{Placeholders, Secret};
use fetchfence_policy::{
    Access, Action, Approval, Document, Effect, Policy, Posture, Rule, Scope, Source, Target,
};
use hickory_resolver::proto::op::Message;
use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};

use crate::audit::{Console, Sharing, Subject};
use crate::entry::{Capture, Client, Entry, socks};
use crate::fence::Fence;
use crate::guard::{Allowance, Secrets};
use crate::inspect::{Caller, websocket};
use crate::options::Options;
use crate::relay::{self, Buffer};
use crate::sources::Places;

const HOST: &str = "api.test";
const SECRET: &str = "Zq7xK2mV9pL4wR8t";

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
static CALLER: LazyLock<Caller> = LazyLock::new(|| {
    let fence = RUNTIME.block_on(async { fence_allowing(Access::Write, HOST) });
    fence.secrets.issued(vec![Secret::new("S", "", SECRET)]);
    Caller { fence, client: Client::new(([127, 0, 0, 1], 1).into(), None), entry: Entry::Capture }
});

/// A proxy with one rule, no secrets and no log. It must be called on a runtime.
pub(crate) fn fence_allowing(access: Access, pattern: &str) -> Arc<Fence> {
    let source = Source::new(Scope::CommandLine, "test");
    let mut flags = Document::new(source.clone());
    flags.rules.push(Rule::parse(Effect::Allow(access), pattern, source).unwrap().into());
    Fence::start(
        Policy::merge(&[flags], Posture::default()),
        Secrets::none(&Places::from_environment()).into(),
        Authority::generate(Lifetime::days(1)).unwrap(),
        &Options::parse_from([""; 0]).proxy,
        ("/dev/null".as_ref(), Sharing::Pinned),
        Vec::new(),
        Console::silent(),
    )
    .unwrap()
}

fn target() -> Target {
    Target::parse(HOST, Some(443)).unwrap()
}

/// Whether it asks for a target. That has one spelling, and a port.
pub fn socks5(bytes: &[u8]) -> bool {
    let asked = RUNTIME.block_on(socks::request(&mut tokio::io::join(bytes, tokio::io::sink())));
    let Ok(Ok(target)) = asked else { return false };
    assert_eq!(Target::parse(&target.to_string(), None), Ok(target));
    true
}

/// Whether it passes as a hello for our host. Where it is cut makes no difference, and no byte is lost.
pub fn client_hello(bytes: &[u8]) -> bool {
    let cleared = CALLER.fence.policy().clear(target(), None).unwrap();
    let passes = |cut: usize| {
        let (mut buffer, mut client) = (Buffer::default(), (&bytes[..cut]).chain(&bytes[cut..]));
        let name = RUNTIME.block_on(async {
            relay::sniff(&mut buffer, &mut client)
                .await
                .ok()
                .filter(|&opening| opening == relay::Opening::Tls)?;
            let (hello, _) = relay::read_hello(&mut buffer, &mut client, &cleared).await.ok()?;
            Some(hello.client_hello().server_name().map(str::to_ascii_lowercase))
        });
        assert!(bytes.starts_with(buffer.bytes()));
        assert!(name.iter().flatten().all(|name| name.trim_end_matches('.') == HOST), "{name:?}");
        name
    };
    let (whole, cut) =
        (passes(0), passes(bytes.last().map_or(0, |&last| usize::from(last) % bytes.len())));
    // Whole, it may be refused for what follows it, which a cut can keep out of sight.
    assert!(whole.is_none() || whole == cut);
    whole.is_some()
}

/// Whether the name server gives an address. It does only for our host, or for localhost.
pub fn dns_query(bytes: &[u8]) -> bool {
    let Some(answer) = Capture::default().answer(&CALLER, bytes) else { return false };
    let Ok(answer) = Message::from_vec(&answer) else { return false };
    for record in &answer.answers {
        let labels: Vec<_> = record.name.iter().map(String::from_utf8_lossy).collect();
        let host = fetchfence_policy::Host::parse(&labels.join(".")).unwrap();
        assert!(host == target().host || host.is_localhost(), "{host}");
    }
    !answer.answers.is_empty()
}

/// Whether all of a client's frames pass. What is sent on is well formed, and has no secret.
pub fn websocket_frames(bytes: &[u8]) -> bool {
    let action = Action::assumed(http::Method::GET, http::uri::PathAndQuery::from_static("/"));
    let cleared = CALLER.fence.policy().clear(target(), Some(&action)).unwrap();
    let Ok(Approval::Granted(approved)) = cleared.approve(&action) else { unreachable!() };
    let screened = CALLER
        .fence
        .secrets
        .guard()
        .screen(&cleared, approved, &action, &Default::default(), &Placeholders::default())
        .unwrap();
    let (exchange, mut sent) = (CALLER.begin(Subject::default()), Vec::new());
    exchange.dismiss();
    let outcome = RUNTIME.block_on(websocket::upward(
        bytes,
        &mut sent,
        &screened,
        Allowance::default(),
        &exchange,
    ));

    // Read here as an origin would, and not by the code under test.
    let (mut rest, mut data) = (&sent[..], Vec::new());
    while let [first, second, after @ ..] = rest {
        assert!(first & 0x70 == 0 && second & 0x80 != 0);
        let (length, after) = match second & 0x7f {
            126 => after.split_at(2),
            127 => after.split_at(8),
            _ => (&[second & 0x7f][..], after),
        };
        let (key, after) = after.split_at(4);
        let (payload, after) =
            after.split_at(length.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)));
        data.extend(
            payload
                .iter()
                .zip(key.iter().cycle())
                .map(|(byte, key)| byte ^ key)
                .filter(|_| first & 8 == 0),
        );
        rest = after;
    }
    assert!(rest.is_empty() && memchr::memmem::find(&data, SECRET.as_bytes()).is_none());
    outcome.is_ok()
}

#[test]
fn each_target_takes_its_seed_and_no_part_of_it() {
    let targets = [
        ("socks5", socks5 as fn(&[u8]) -> bool),
        ("client_hello", client_hello),
        ("dns_query", dns_query),
        ("websocket_frames", websocket_frames),
    ];
    for (name, passes) in targets {
        let seed = &std::fs::read(format!("../integration/fuzz/seeds/{name}/good")).unwrap();
        assert!(passes(seed) && !passes(&seed[..seed.len() - 1]));
    }
    let leak = [&[0x81, 16][..], SECRET.as_bytes()].concat();
    assert!(!websocket_frames(&leak));
}
