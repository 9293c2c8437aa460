//! The commands that end by themselves, each at a usual size and at ten times that.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fetchfence_integration::*;
use serde_json::json;

use crate::load::{self, HOST};
use crate::meter::{Meter, median};

pub(crate) fn run() {
    let [usual, large] = [1, 10].map(figures);
    println!("| Command, and its usual size | | At ten times |\n|---|--:|--:|");
    usual
        .iter()
        .zip(large)
        .for_each(|((name, usual), (_, large))| println!("| {name} | {usual:.1} | {large:.1} |"));
}

fn figures(scale: usize) -> Vec<(&'static str, f64)> {
    let world = load::world();
    let rules: Vec<_> =
        (0..100 * scale).map(|number| format!("WebFetch(domain:h{number}.test)")).collect();
    world.settings(json!({"permissions": {"allow": rules}}));
    let time = |runs: usize, command: &dyn Fn() -> Command| {
        median((0..runs).map(|_| {
            let (mut command, started) = (command(), Instant::now());
            assert!(
                command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(),
                "{command:?}"
            );
            started.elapsed().as_secs_f64() * 1e3
        }))
        .unwrap()
    };
    let bare = |words: &[&str]| {
        let mut command = world.program(binary());
        command.args(words);
        command
    };
    let mut figures = vec![
        ("`run -- true`, 100 rules, ms", time(31, &|| world.fetchfence("run", &["--", "true"]))),
        ("`check`, 100 rules, ms", time(31, &|| world.fetchfence("check", &["h1.test"]))),
        ("`rules`, 100 rules, ms", time(31, &|| world.fetchfence("rules", &[]))),
    ];

    let proxy = world.serve(&["--allow", HOST]);
    for (name, event, tool, response) in [
        ("`hook` before a WebFetch, 100 rules, ms", "PreToolUse", "WebFetch", 0),
        ("`hook` after a command with 30 KB of output, ms", "PostToolUse", "Bash", 30_000 * scale),
    ] {
        let event = json!({"hook_event_name": event, "tool_name": tool, "tool_input": {"url": "https://evil.test/"}, "tool_response": "x".repeat(response)});
        world.write("event.json", event.to_string());
        figures.push((
            name,
            time(31, &|| {
                let mut hook = bare(&["hook"]);
                hook.stdin(File::open(world.path("event.json")).unwrap());
                hook
            }),
        ));
    }

    // Real records, each for a host of its own, which is the worst case.
    proxy.get(HOST, "/some/path/of/the/usual/length.tgz");
    proxy.get("evil.test", "/");
    let samples = [HOST, "evil.test"]
        .map(|host| (host, world.record(json!({"host": host, "entry": "connect"})).to_string()));
    let mut log = BufWriter::new(File::create(world.path("project/log")).unwrap());
    for number in 0..100_000 * scale {
        let (host, record) = &samples[usize::from(number % 10 == 0)];
        writeln!(log, "{}", record.replace(host, &format!("h{number}.test"))).unwrap();
    }
    drop(log);
    let report = || bare(&["report", "--format", "html", "log"]);
    figures.push(("`report`, 100,000 records, ms", time(3, &report)));
    let (mut running, mut peak) = (report().stdout(Stdio::null()).spawn().unwrap(), 0);
    while running.try_wait().unwrap().is_none() {
        peak = peak.max(Meter(running.id()).memory("VmHWM"));
        std::thread::sleep(Duration::from_millis(1));
    }
    figures.push(("`report`, 100,000 records, MiB", peak as f64 / 1024.0));
    figures
}
