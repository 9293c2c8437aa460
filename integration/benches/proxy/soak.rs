//! Ten minutes of mixed traffic on 5,000 open connections. It fails on a wrong response, on growing
//! memory or descriptors, and if the log, the metrics and the origin disagree.

use std::time::{Duration, Instant};

use fetchfence_integration::*;
use futures_util::future::join_all;
use serde_json::Value;

use crate::load::{self, HOST, Path};
use crate::meter::Meter;

const CONNECTIONS: usize = 5000;
const MINUTES: u32 = 10;
/// Each connection is used once in this time, which is under every idle limit.
const ROUND: Duration = Duration::from_secs(10);
const BATCH: usize = 50;
const TUNNELLED: &str = "tunnel.test";

pub(crate) fn run() {
    let world = load::world();
    let proxy = world.serve(&["--allow-write", HOST, "--tunnel", TUNNELLED]);
    let meter = Meter(proxy.pid().as_raw_pid() as u32);
    let inspected = Way::ALL.into_iter().chain([Way::Socks]).map(|way| (way, HOST));
    let kinds: Vec<_> = inspected
        .chain([(Way::ConnectHttp1, TUNNELLED)])
        .map(|(way, host)| (Path::through(&proxy, way), host))
        .collect();
    let kind = |number: usize| &kinds[number % kinds.len()];
    let mut connections: Vec<_> = (0..CONNECTIONS).map(|_| None).collect();
    let (started, mut samples) = (Instant::now(), Vec::new());
    let (mut passed, mut in_tunnels, mut tunnels, mut refused) = (0, 0, 0, 0);

    println!("| Minute | Open connections | Descriptors | MiB |\n|--:|--:|--:|--:|");
    for round in 0..6 * MINUTES as usize {
        for (batch, some) in connections.chunks_mut(BATCH).enumerate() {
            let due = ROUND * round as u32 + ROUND * batch as u32 / (CONNECTIONS / BATCH) as u32;
            std::thread::sleep(due.saturating_sub(started.elapsed()));
            let outcomes = block_on(join_all(some.iter_mut().zip(batch * BATCH..).map(
                async |(connection, number)| {
                    let ((path, host), turn) = (kind(number), (number / kinds.len() + round) % 20);
                    let is_new = connection.is_none() || turn == 0;
                    if is_new {
                        *connection = Some(path.open(host).await);
                    }
                    let is_tunnel = *host == TUNNELLED;
                    (
                        is_tunnel,
                        is_new,
                        exchange(connection.as_mut().unwrap(), number, turn, is_tunnel).await,
                    )
                },
            )));
            for (is_tunnel, is_new, did_pass) in outcomes {
                tunnels += usize::from(is_tunnel && is_new);
                *match (is_tunnel, did_pass) {
                    (true, _) => &mut in_tunnels,
                    (false, true) => &mut passed,
                    (false, false) => &mut refused,
                } += 1;
            }
        }
        if round % 6 == 5 {
            samples.push((meter.descriptors(), meter.memory("VmRSS") / 1024));
            let (open, (descriptors, memory)) =
                (proxy.metric("open_connections", &[]), samples[round / 6]);
            println!("| {} | {open} | {descriptors} | {memory} |", samples.len());
        }
    }
    // By the fourth minute every connection has had its largest bodies.
    let (settled, last) = (samples[3], samples[samples.len() - 1]);
    assert!(last.0 < settled.0 + settled.0 / 20 && last.1 < settled.1 + settled.1 / 10, "it grows");

    drop(connections);
    let counted =
        |verdict| proxy.metric("requests_total", &[&format!("verdict=\"{verdict}\"")]) as usize;
    eventually("every tunnel to close", || (counted("allow") >= passed + tunnels).then_some(()));
    let metrics = [counted("allow"), counted("block")];
    proxy.stop();
    let report: Value = serde_json::from_str(
        &world.shell("fetchfence log verify >&2; fetchfence report --format json").ok(),
    )
    .unwrap();
    assert_eq!(metrics, [passed + tunnels, refused]);
    assert_eq!([&report["allowed"], &report["blocked"]], [passed + tunnels, refused]);
    assert_eq!(world.origin.counted(), passed + in_tunnels);
    println!(
        "\n{passed} inspected requests, {in_tunnels} in {tunnels} tunnels and {refused} refusals; the log, the metrics and the origin agree."
    );
}

/// Whether it was meant to pass. Each length is that connection's own, so that crossed responses show.
async fn exchange(
    connection: &mut Connection,
    number: usize,
    turn: usize,
    is_tunnel: bool,
) -> bool {
    let (length, body) = match turn {
        1 => (200_000 + number, ""),
        2 => (number + 1, "an upload"),
        3 if !is_tunnel => (1, &digest(&[7])[..36]),
        _ => (number + 1, ""),
    };
    let (method, leaks) = (if body.is_empty() { "GET" } else { "POST" }, body.len() == 36);
    let reply = Reply::of(
        connection
            .send(request(method, &format!("/bytes/{length}"), &[], full(body.to_owned())))
            .await,
    )
    .await;
    assert!(
        if leaks { reply.outcome() == "secret" } else { reply.body == PATTERN[..length] },
        "{:?}",
        reply.outcome()
    );
    !leaks
}
