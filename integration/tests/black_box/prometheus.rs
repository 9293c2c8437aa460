//! The files in `docker/prometheus`, with a real Prometheus.

use std::process::Stdio;

use crate::prelude::*;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docker/prometheus");

#[test]
fn promtool_accepts_the_metrics_the_config_and_the_alerts() {
    need!("promtool --version", "curl --version");
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    proxy.get("docs.test", "/");
    let metrics = proxy.metrics_address.unwrap();
    world
        .shell(&format!(
            "curl -sf http://{metrics}/metrics >metrics; promtool check metrics <metrics"
        ))
        .ok();
    world.shell(&format!("cd {FILES}; promtool check config prometheus.yml && promtool test rules alerts.test.yml")).ok();
}

#[test]
fn a_real_prometheus_agrees_with_the_log_fills_the_dashboard_and_raises_the_alert() {
    need!("prometheus --version", "curl --version");
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    let shipped = |name| std::fs::read_to_string(format!("{FILES}/{name}")).unwrap();
    let config = shipped("prometheus.yml")
        .replace("127.0.0.1:9464", &proxy.metrics_address.unwrap().to_string());
    world.write(
        "prometheus/prometheus.yml",
        config.replace("15s", "250ms\n  evaluation_interval: 250ms"),
    );
    world.write("prometheus/alerts.yml", shipped("alerts.yml"));
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = world.program("prometheus");
    command.current_dir(world.path("prometheus")).stderr(Stdio::null());
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let _prometheus = Started(command.spawn().unwrap());
    let value = |query: &str| {
        let ask = [
            "-sf",
            "--data-urlencode",
            &format!("query={query}"),
            &format!("http://{address}/api/v1/query"),
        ];
        let answer: Value =
            serde_json::from_str(&Ran::of(world.program("curl").args(ask)).stdout).ok()?;
        answer["data"]["result"][0]["value"][1]
            .as_str()?
            .parse::<f64>()
            .ok()
            .filter(|value| value.is_finite())
    };
    eventually("the first scrape", || value("fetchfence_build_info"));

    for (host, path) in [
        ("docs.test", "/"),
        ("docs.test", "/a"),
        ("evil.test", "/"),
        ("docs.test", &format!("/ghp_{}", &digest(b"")[..36])),
    ] {
        proxy.get(host, path);
    }
    world.record(json!({"reason": "secret"}));
    for verdict in ["allow", "block"] {
        let query = format!("sum(fetchfence_requests_total{{verdict='{verdict}'}})");
        let logged = || {
            world
                .records()
                .iter()
                .filter(|record| record["verdict"] == verdict && record["event"] != "open")
                .count()
        };
        eventually(&query, || value(&query).filter(|&count| count == 2.0 && logged() == 2));
    }
    eventually("the alert", || value("ALERTS{alertname='FetchfenceSecretBlocked'}"));
    let dashboard: Value = serde_json::from_str(&shipped("grafana-dashboard.json")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        let query = panel["targets"][0]["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".+")
            .replace("$__rate_interval", "1m");
        eventually(&query, || value(&query));
    }
}
