//! What the comparison leaves out, each at a usual size and at ten times that. The cost of one
//! should not grow.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use fetchfence_integration::*;
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use tokio_tungstenite::tungstenite;

use crate::load::{self, HOST, Path};
use crate::meter::Meter;

/// The proxy's CPU time, and the time that went by.
type Cost = (Duration, Duration);
type Measure = fn(&World, usize) -> Cost;

pub(crate) fn run() {
    println!(
        "| Workload, and its usual size | CPU µs each | At ten times | Elapsed µs each | At ten times |\n|---|--:|--:|--:|--:|"
    );
    let workloads: [(&str, usize, Measure); 14] = [
        ("HTTP/2 requests, a hundredth at once", 2000, |world, count| {
            served(world, "1", |proxy| streams(proxy, count))
        }),
        ("New hosts, with cold DNS and certificates", 1000, |world, count| {
            served(world, "1", |proxy| {
                Path::through(proxy, Way::ConnectHttp1)
                    .first_requests(count, |number| format!("h{number}.test"))
            })
        }),
        ("New connections by CONNECT", 500, |world, count| {
            connections(world, Way::ConnectHttp1, count)
        }),
        ("New connections by SOCKS5", 500, |world, count| connections(world, Way::Socks, count)),
        ("New captured connections, by curl", 100, captured),
        ("WebSocket round trips", 1000, |world, count| {
            served(world, "1", |proxy| messages(proxy, count))
        }),
        ("Round trips on a stream of events", 1000, |world, count| {
            served(world, "1", |proxy| events(proxy, count))
        }),
        ("MiB of source text, uploaded", 16, |world, size| upload(world, "identity", source(size))),
        ("MiB of source text, uploaded in gzip", 16, |world, size| {
            upload(world, "gzip", gzip(&source(size)))
        }),
        ("MiB of base64, uploaded", 16, |world, size| {
            upload(
                world,
                "identity",
                base64::engine::general_purpose::STANDARD
                    .encode(load::noise((3 * size) << 18))
                    .into(),
            )
        }),
        ("MiB downloaded over HTTP/2", 64, |world, size| {
            served(world, "1", |proxy| {
                let connection = &mut Path::through(proxy, Way::ConnectHttp2).connections(1)[0];
                (0..size / 64).for_each(|_| block_on(load::get(connection, load::LARGE)));
            })
        }),
        ("Refusals, each of a new host", 10_000, |world, count| {
            served(world, "1", |proxy| refusals(proxy, count))
        }),
        ("Requests, on one thread", 10_000, |world, count| requests(world, "1", count)),
        ("Requests, on two threads", 10_000, |world, count| requests(world, "2", count)),
    ];
    for (name, usual, measure) in workloads {
        let each = |size: usize| {
            let (cpu, elapsed) = measure(&load::world(), size);
            [cpu, elapsed].map(|time| time.as_secs_f64() * 1e6 / size as f64)
        };
        let (small, large) = (each(usual), each(10 * usual));
        println!(
            "| {name}: {usual} | {:.0} | {:.0} | {:.0} | {:.0} |",
            small[0], large[0], small[1], large[1]
        );
    }
}

fn served(world: &World, threads: &str, work: impl FnOnce(&Proxy)) -> Cost {
    let proxy = world.serve(&["--allow-write", "*.test", "--threads", threads]);
    Meter(proxy.pid().as_raw_pid() as u32).during(|| work(&proxy))
}

fn requests(world: &World, threads: &str, count: usize) -> Cost {
    served(world, threads, |proxy| {
        load::requests(&mut Path::through(proxy, Way::ConnectHttp1).connections(32), count)
    })
}

fn connections(world: &World, way: Way, count: usize) -> Cost {
    served(world, "1", |proxy| Path::through(proxy, way).first_requests(count, |_| HOST.into()))
}

fn streams(proxy: &Proxy, count: usize) {
    let connection = &Path::through(proxy, Way::ConnectHttp2).connections(1)[0];
    load::requests(&mut Vec::from_iter((0..count / 100).map(|_| connection.share())), count);
}

/// The shell is in the measured tree, but the one curl has ended before it is measured.
fn captured(world: &World, count: usize) -> Cost {
    let url = world.origin.url(HOST, &format!("/bytes/1?[1-{count}]"));
    let script = format!(
        "curl -s http://fetchfence.invalid/ca.pem >ca.pem; echo; read go
        env -i curl -fs --http1.1 --cacert ca.pem -H 'Connection: close' '{url}' >/dev/null; echo; read end"
    );
    let mut run = world.run_command(&["--allow", HOST], &script);
    let mut run = Started(
        run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
    );
    let (mut input, mut lines) =
        (run.0.stdin.take().unwrap(), BufReader::new(run.0.stdout.take().unwrap()).lines());
    lines.next();
    let cost = Meter(run.0.id()).during(|| drop((writeln!(input), lines.next())));
    assert_eq!(world.origin.counted(), count);
    drop(input);
    run.0.wait().unwrap();
    cost
}

fn messages(proxy: &Proxy, count: usize) {
    let port = proxy.world.origin.port;
    let (mut socket, _) =
        tungstenite::client(format!("ws://{HOST}:{port}/"), proxy.tunnel(HOST, port)).unwrap();
    for _ in 0..count {
        socket.send(EVENT.into()).unwrap();
        assert_eq!(socket.read().unwrap().into_text().unwrap(), EVENT);
    }
}

const EVENT: &str = "data: {\"type\": \"delta\", \"text\": \"a few words\"}\n\n";

fn events(proxy: &Proxy, count: usize) {
    let connection = &mut Path::through(proxy, Way::ConnectHttp2).connections(1)[0];
    block_on(async {
        let (mut sender, body) = Channel::new(1);
        let mut echoed =
            connection.send(request("POST", "/echo", &[], body.boxed())).await.into_body();
        for _ in 0..count {
            sender.send_data(EVENT.into()).await.unwrap();
            assert_eq!(echoed.frame().await.unwrap().unwrap().into_data().unwrap(), EVENT);
        }
    });
}

fn upload(world: &World, coding: &str, body: Bytes) -> Cost {
    served(world, "1", |proxy| {
        let connection = &mut Path::through(proxy, Way::ConnectHttp1).connections(1)[0];
        block_on(load::post(connection, &[("content-encoding", coding)], &body));
    })
}

fn source(mebibytes: usize) -> Bytes {
    let text = World::new().shell(&format!("cat {ROOT}/proxy/src/*/*.rs")).ok();
    text.bytes().cycle().take(mebibytes << 20).collect()
}

fn gzip(plain: &[u8]) -> Bytes {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap().into()
}

fn refusals(proxy: &Proxy, count: usize) {
    for batch in 0..count / 100 {
        let asked: String = (0..100)
            .map(|number| format!("GET http://h{batch}-{number}.example/ HTTP/1.1\r\n\r\n"))
            .collect();
        assert_eq!(proxy.raw(asked).matches("HTTP/1.1 403").count(), 100);
    }
}
