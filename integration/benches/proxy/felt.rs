//! What a user feels: real tools, directly and under `run`, with the origin 20 ms away.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fetchfence_integration::*;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep_until;

use crate::load;

const ONE_WAY: Duration = Duration::from_millis(10);
const PACKAGES: usize = 500;
/// Each is repeated for this long, and three times at least.
const TIME: Duration = Duration::from_secs(30);

pub(crate) fn run() {
    let world = load::world();
    // An address, since a direct client has no name server here; and not 127.0.0.1, which NO_PROXY names.
    let origin = world.origin_at("127.0.0.2:0", &["h2", "http/1.1"]);
    let far = at_a_distance(origin.address);
    world.repository("small");
    world.shell(&format!(
        "git init -q ../source; cd ../source; cp -r {ROOT}/proxy {ROOT}/policy {ROOT}/docs .; head -c 20000000 /dev/urandom >large
        git add .; git commit -qm all; git clone -q --bare . ../site/project; git -C ../site/project repack -qad
        cat /etc/ssl/certs/ca-certificates.crt ../origin-ca.pem >../roots.pem"
    )).ok();
    registry(&world, far);
    println!("| Work | Direct, s | Under `run`, s | Ratio |\n|---|--:|--:|--:|");
    for (name, probe, script) in [
        ("`git clone`, 20 MB", "git --version", format!("git clone -q https://{far}/git/project")),
        (
            "`npm install`, 500 packages",
            "npm --version",
            format!(
                "cp ../package.json .; npm install --silent --no-audit --no-update-notifier --cache cache --registry https://{far}/files/npm/; test -d node_modules/p499"
            ),
        ),
        (
            "200 calls of `curl`",
            "curl -V",
            format!("for n in $(seq 200); do curl -fso /dev/null https://{far}/bytes/1024; done"),
        ),
    ] {
        if !works(probe) {
            println!("| {name} | not installed | | |");
            continue;
        }
        let script = format!("cd work; {script}");
        let time = |mut command: std::process::Command| {
            world.shell("rm -rf work; mkdir work").ok();
            // Both trust the system's roots and one more, since reading them is much of a call's time.
            let started = Instant::now();
            Ran::of(
                command.envs(
                    ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "npm_config_cafile"]
                        .map(|name| (name, world.path("roots.pem"))),
                ),
            )
            .ok();
            started.elapsed().as_secs_f64()
        };
        let mut runs = [Vec::new(), Vec::new()];
        let started = Instant::now();
        while runs[0].len() < 3 || started.elapsed() < TIME {
            let mut direct = world.program("sh");
            direct.args(["-ec", &script]);
            runs[0].push(time(direct));
            runs[1].push(time(world.run_command(&["--allow", &far.to_string()], &script)));
        }
        let [direct, fenced] = runs.map(|times| crate::meter::median(times).unwrap());
        println!("| {name} | {direct:.2} | {fenced:.2} | {:.2} |", fenced / direct);
    }
}

fn registry(world: &World, address: SocketAddr) {
    let names: Vec<_> = (0..PACKAGES).map(|number| format!("p{number}")).collect();
    for name in &names {
        let package = json!({"name": name, "version": "1.0.0", "dist": {"tarball": format!("https://{address}/files/npm/{name}/1.tgz")}});
        world.write(&format!("site/npm/{name}/package/package.json"), package.to_string());
        world.write(&format!("site/npm/{name}/package/index.js"), load::noise(20_000));
        world.write(
            &format!("site/npm/{name}/index.html"),
            json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package}})
                .to_string(),
        );
    }
    world
        .shell("cd ../site/npm; for name in *; do tar -C $name -czf $name/1.tgz package; done")
        .ok();
    let dependencies: serde_json::Map<_, _> =
        names.into_iter().map(|name| (name, "1.0.0".into())).collect();
    world.write("project/package.json", json!({"dependencies": dependencies}).to_string());
}

/// A relay that holds every byte back, and a new connection's first for the round trip that TCP would take.
fn at_a_distance(origin: SocketAddr) -> SocketAddr {
    let listener = block_on(TcpListener::bind((origin.ip(), 0))).unwrap();
    let address = listener.local_addr().unwrap();
    RUNTIME.spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect(origin).await.unwrap();
            let [(from_near, to_near), (from_far, to_far)] = [near, far].map(|tcp| {
                tcp.set_nodelay(true).unwrap();
                tcp.into_split()
            });
            tokio::spawn(delay(from_near, to_far, Instant::now() + 2 * ONE_WAY));
            tokio::spawn(delay(from_far, to_near, Instant::now()));
        }
    });
    address
}

async fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, earliest: Instant) {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(64);
    tokio::spawn(async move {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut bytes).await {
            let _ = sender
                .send((Instant::now().max(earliest) + ONE_WAY, bytes[..length].to_vec()))
                .await;
        }
    });
    while let Some((due, bytes)) = receiver.recv().await {
        sleep_until(due.into()).await;
        let _ = to.write_all(&bytes).await;
    }
}
