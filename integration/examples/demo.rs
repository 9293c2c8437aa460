//! Real curl through the real proxy, against a mock origin on loopback. It needs no internet and
//! reads none of your settings.

use fetchfence_integration::World;
use serde_json::json;

fn main() {
    let world = World::new();
    world.settings(json!({"permissions": {"allow": ["WebFetch(domain:docs.test)"]}}));
    world.write("project/notes.txt", "not for upload\n");
    println!("$ cat ~/.claude/settings.json\n{}\n", world.read("home/.claude/settings.json"));
    let proxy = world.serve(&[]);
    println!("$ fetchfence serve &\n{}\n$ eval \"$(fetchfence env)\"", proxy.stderr());

    let url = |host, path: &str| world.origin.url(host, path);
    let elsewhere = format!("/redirect?to={}", url("evil.test", "/collect"));
    for (title, command) in [
        ("Reading an allowed host", format!("curl -sS {}", url("docs.test", "/guide"))),
        ("A host that no rule names", format!("curl -sS {}", url("evil.test", "/"))),
        ("A redirect to that host", format!("curl -sSL '{}'", url("docs.test", &elsewhere))),
        (
            "An upload to the allowed host",
            format!("curl -sS -d @notes.txt {}", url("docs.test", "/upload")),
        ),
    ] {
        let ran = proxy.shell(&command);
        print!("\n# {title}\n$ {command}\n{}{}", ran.stdout, ran.stderr);
    }
    proxy.stop();

    println!("\n# What the origin received");
    for seen in world.origin.seen() {
        println!("{} {}{}", seen.method, seen.host, seen.target);
    }
    let mut names = world.dns.asked();
    names.dedup();
    println!("\n# What DNS was asked\n{}\n\n# The audit log, in short", names.join("\n"));
    for record in world.records().iter().filter(|record| record["verdict"].is_string()) {
        let field = |name: &str| record[name].as_str().unwrap_or_default();
        println!(
            "{:5} {:11} {} {}{}",
            field("verdict"),
            field("reason"),
            field("method"),
            field("host"),
            field("path")
        );
    }
}
