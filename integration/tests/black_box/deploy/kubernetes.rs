//! The manifests, before a real API server, and their config, with two replicas.

use std::process::Stdio;

use crate::prelude::*;

/// The Prometheus operator's own definition is not to be had offline. This one checks no fields.
const POD_MONITORS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podmonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: PodMonitor, plural: podmonitors}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
";

/// As docs/kubernetes.md has it.
fn make_authority(world: &World) {
    world.shell(
        "mkdir ca; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 730 -subj /CN=fetchfence \
           -addext keyUsage=critical,keyCertSign -keyout ca/tls.key -out ca/tls.crt",
    ).ok();
}

#[test]
fn a_real_api_server_accepts_the_manifests_under_the_restricted_pod_standard() {
    need!(
        "kube-apiserver --version",
        "etcd --version",
        "kubectl version --client",
        "openssl version",
        "unshare -n true"
    );
    on_loopback_only(|| {
        let world = World::new();
        world.write("project/pod-monitors.yaml", POD_MONITORS);
        world.shell("openssl genrsa -out accounts.key 2048; echo 'made-up,admin,1,system:masters' >tokens").ok();
        let _etcd = world.start("etcd --unsafe-no-fsync");
        let _server = world.start(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
             --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens --service-cluster-ip-range 198.18.0.0/24 \
             --service-account-issuer https://cluster.test --service-account-key-file accounts.key \
             --service-account-signing-key-file accounts.key --disable-admission-plugins ServiceAccount",
        );
        let kubectl = |words: &str| {
            world.shell(&format!("kubectl -s https://127.0.0.1:6443 --insecure-skip-tls-verify --token made-up {words}"))
        };
        let ready = (0..240).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(500));
            kubectl("get --raw /readyz").code == Some(0)
        });
        assert!(ready);
        kubectl("create namespace agents").ok();
        kubectl("label namespace agents pod-security.kubernetes.io/warn=restricted").ok();
        make_authority(&world);
        kubectl("-n agents create secret tls fetchfence-ca --cert ca/tls.crt --key ca/tls.key")
            .ok();
        kubectl("create -f pod-monitors.yaml").ok();
        kubectl("wait --for condition=established -f pod-monitors.yaml").ok();
        let applied = kubectl(&format!("apply --dry-run=server --validate=strict --warnings-as-errors -k {ROOT}/docker/kubernetes")).ok();
        assert_has!(
            applied,
            "deployment.apps/",
            "service/",
            "configmap/fetchfence-policy ",
            "podmonitor.",
            "only-through-fetchfence"
        );
        kubectl(&format!("apply --dry-run=server --validate=strict -f {ROOT}/docker/kubernetes/agent-example.yaml")).ok();
    });
}

#[test]
fn with_two_replicas_and_one_ca_either_can_stop() {
    need!("openssl version", "curl -V");
    let world = World::new();
    make_authority(&world);
    world.shell(&format!("cp {ROOT}/docker/kubernetes/config.toml .")).ok();
    let replica = |state: &str| {
        let mut serve = world.serve_command(&["--config", "config.toml", "--allow", "docs.test"]);
        Proxy::start(&world, serve.env("XDG_STATE_HOME", world.path(state)).stdout(Stdio::null()))
    };
    let fetch = |proxy: &Proxy| {
        world
            .shell(&format!(
                "curl -fsS --cacert ca/tls.crt -x {} {}",
                proxy.address,
                world.origin.url("docs.test", "/")
            ))
            .ok()
    };
    let (one, two) = (replica("one"), replica("two"));
    assert_eq!([fetch(&one), fetch(&two)], ["hello\n"; 2]);
    one.stop();
    assert_eq!(fetch(&two), "hello\n");
    let one = replica("three");
    two.stop();
    assert_eq!(fetch(&one), "hello\n");
}
