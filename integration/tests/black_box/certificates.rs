//! The CA that clients are given, and the verification of origins.

use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;

const MAKE: &str = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256";

#[test]
fn leaves_pass_strict_verification() {
    need!("openssl version");
    let world = World::new();
    let proxy = world.serve(&["--allow", "*"]);
    let long = format!("{}.{}.test", "a".repeat(60), "b".repeat(30));
    for (host, check) in [
        ("docs.test", "-verify_hostname"),
        (&long, "-verify_hostname"),
        ("127.0.0.1", "-verify_ip"),
    ] {
        let text = world.shell(&format!(
            "openssl s_client -proxy {} -connect {host}:443 2>/dev/null | openssl x509 > leaf.pem
             ca=$HOME/.local/state/fetchfence/ca.pem
             openssl verify -x509_strict -purpose sslserver {check} {host} -CAfile $ca leaf.pem
             openssl x509 -noout -text -in leaf.pem; openssl x509 -noout -text -in $ca",
            proxy.address
        ));
        assert_has!(
            text.ok(),
            "leaf.pem: OK",
            "Authority Key Identifier",
            "TLS Web Server Authentication",
            "P-256",
            "Basic Constraints: critical",
            "Certificate Sign"
        );
    }
}

#[test]
fn the_ca_is_kept_privately_across_starts_and_its_key_is_never_served() {
    let world = World::new();
    let served = || world.serve(&[]).raw("GET http://fetchfence.invalid/ca.pem HTTP/1.0\r\n\r\n");
    let first = served();
    assert!(first.contains("BEGIN CERTIFICATE") && !first.contains("KEY"));
    assert_eq!(served(), first);
    let key = "home/.local/state/fetchfence/ca-key.pem";
    assert_eq!(world.path(key).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    world.write(key, "damaged");
    assert_has!(Ran::of(&mut world.serve_command(&[])).failed(), "ca-key.pem", "damaged");
    assert_eq!(world.read(key), "damaged");
}

#[test]
fn a_ca_near_its_end_is_renewed_and_clients_that_hold_the_old_certificate_keep_working() {
    need!("curl -V");
    use fetchfence_certs::{Authority, Lifetime};
    let world = World::new();
    let old = Authority::generate(Lifetime::days(3)).unwrap();
    world.write(
        "home/.local/state/fetchfence/ca-key.pem",
        format!("fetchfence-ca 1\n{}", old.secret_pem()),
    );
    world.write("project/old.pem", old.certificate_pem());
    let proxy = world.serve(&["--allow", "docs.test"]);
    assert_ne!(world.read("home/.local/state/fetchfence/ca.pem"), old.certificate_pem());
    let url = world.origin.url("docs.test", "/");
    assert_eq!(
        world.shell(&format!("curl -sSf -x {} --cacert old.pem {url}", proxy.address)).ok(),
        "hello\n"
    );
}

#[test]
fn a_given_ca_signs_and_a_wrong_key_is_named() {
    need!("curl -V", "openssl version");
    let world = World::new();
    world.shell(&format!("{MAKE} -subj /CN=a -keyout a.key -out a.crt; openssl req -x509 -nodes -newkey rsa:2048 -subj /O=Company/CN=b -keyout b.key -out b.crt")).ok();
    for name in ["a", "b"] {
        let proxy = world.serve(&[
            "--allow",
            "docs.test",
            "--ca-cert",
            &format!("{name}.crt"),
            "--ca-key",
            &format!("{name}.key"),
        ]);
        let url = world.origin.url("docs.test", "/");
        assert_eq!(
            world.shell(&format!("curl -sSf -x {} --cacert {name}.crt {url}", proxy.address)).ok(),
            "hello\n"
        );
    }
    let wrong = Ran::of(&mut world.serve_command(&["--ca-cert", "a.crt", "--ca-key", "b.key"]));
    assert_has!(wrong.failed(), "a.crt", "the key does not belong");
}

#[test]
fn an_origin_under_an_unknown_ca_gets_no_request() {
    let (world, stranger) = (World::new(), World::new());
    let proxy = world.serve(&["--allow", "docs.test"]);
    let reply = proxy.fetch(
        Way::ConnectHttp1,
        "docs.test",
        stranger.origin.port,
        request("GET", "/", &[], full("")),
    );
    assert_eq!(reply.status, 502);
    assert_has!(reply.text(), "--upstream-ca");
    assert!(stranger.origin.seen().is_empty());
}

#[test]
fn a_self_signed_origin_is_trusted_only_if_named_and_may_close_without_notice() {
    need!("openssl version");
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
    let world = World::new();
    world
        .shell(&format!(
            "{MAKE} -subj /CN=lab -addext subjectAltName=DNS:lab.test -keyout k -out c"
        ))
        .ok();
    let (chain, key) = (
        CertificateDer::from_pem_file(world.path("project/c")),
        PrivateKeyDer::from_pem_file(world.path("project/k")),
    );
    let config = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions();
    let config =
        config.unwrap().with_no_client_auth().with_single_cert(vec![chain.unwrap()], key.unwrap());
    let config = std::sync::Arc::new(config.unwrap());
    let server = Tcp::start(move |tcp| {
        let mut tls =
            rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), tcp);
        let _ =
            tls.read(&mut [0; 4096]).and_then(|_| tls.write_all(b"HTTP/1.0 200 OK\r\n\r\nwhole"));
    });
    let get = |flags: &[&str], host| {
        let proxy = world.serve(&[flags, &["--allow", "*.test"]].concat());
        proxy.fetch(Way::ConnectHttp1, host, server.port, request("GET", "/", &[], full("")))
    };
    assert_eq!(get(&[], "lab.test").status, 502);
    assert_eq!(get(&["--upstream-ca", "c"], "other.test").status, 502);
    assert_eq!(get(&["--upstream-ca", "c"], "lab.test").body, "whole");
}

#[test]
fn a_client_that_rejects_our_certificate_is_logged_as_that_with_the_fix() {
    need!("curl -V", "python3 -V");
    let world = World::new();
    let proxy = world.serve(&["--allow", "*.test"]);
    let python = "python3 -c 'import sys, urllib.request; urllib.request.urlopen(sys.argv[1])'";
    for (host, client) in [("curl.test", "curl -sS"), ("python.test", python)] {
        world
            .shell(&format!(
                "https_proxy=http://{} {client} {}",
                proxy.address,
                world.origin.url(host, "/")
            ))
            .failed();
        let record = world.record(
            json!({"host": host, "verdict": "allow", "error": "client-rejected-certificate"}),
        );
        assert_has!(record["fix"].to_string(), "fetchfence env");
    }
    proxy.says("rejected our certificate");
}
