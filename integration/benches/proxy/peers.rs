//! fetchfence beside squid and Traffic Server, where they are installed. Each has one core and one
//! thread, an allow list and a log. The client and the origin share another core.

use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use fetchfence_integration::*;

use crate::load::{self, HOST, LARGE, Path};
use crate::meter::{Meter, median};

const RUNS: usize = 3;
const IDLE: usize = 2000;
const CERTIFICATE_MAKER: &str = "/usr/lib/squid/security_file_certgen";

struct Peer {
    name: &'static str,
    inspects: bool,
    /// A shell command that succeeds if it is installed.
    probe: String,
    /// Writes its files into the folder, and gives its command.
    set_up: fn(&World, &str, u16, bool) -> String,
}

struct Workload {
    name: &'static str,
    inspected: bool,
    /// On a peer that has just started, after this long.
    measure: fn(&Path, Meter, Duration) -> f64,
}

const WORKLOADS: [Workload; 10] = [
    Workload { name: "Inspected request, µs", inspected: true, measure: per_request },
    Workload { name: "Inspected new connection, µs", inspected: true, measure: per_connection },
    Workload { name: "Inspected download, s/GiB", inspected: true, measure: download },
    Workload { name: "Inspected upload, s/GiB", inspected: true, measure: upload },
    Workload { name: "Idle inspected connection, KiB", inspected: true, measure: idle },
    Workload {
        name: "Start to first inspected response, ms",
        inspected: true,
        measure: |_, _, start| start.as_secs_f64() * 1e3,
    },
    Workload {
        name: "Plain HTTP request, µs",
        inspected: false,
        measure: |path, meter, start| {
            per_request(&Path { way: Way::Absolute, ..path.clone() }, meter, start)
        },
    },
    Workload { name: "Tunnelled request, µs", inspected: false, measure: per_request },
    Workload { name: "Tunnelled download, s/GiB", inspected: false, measure: download },
    Workload { name: "Idle tunnel, KiB", inspected: false, measure: idle },
];

pub(crate) fn run() {
    let world = load::world();
    Meter::ours().pin(&[1]);
    world.shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 90 -subj /CN=benchmark \
           -addext keyUsage=keyCertSign -keyout ../ca.key -out ../ca.crt; chmod 644 ../ca.key",
    ).ok();
    // OpenSSL would choose a dearer key exchange than rustls does.
    world.write("openssl.cnf", "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\nGroups = X25519:P-256\n");
    world.write("hosts", format!("127.0.0.1 {HOST}\n"));
    let peers = [
        Peer { name: "fetchfence", inspects: true, probe: "true".into(), set_up: fetchfence },
        Peer {
            name: "squid",
            inspects: works(&format!("test -x {CERTIFICATE_MAKER}")),
            probe: "squid -v".into(),
            set_up: squid,
        },
        Peer {
            name: "Traffic Server",
            inspects: false,
            probe: "command -v traffic_server".into(),
            set_up: traffic_server,
        },
    ];
    let (peers, absent): (Vec<_>, Vec<_>) = peers.iter().partition(|peer| works(&peer.probe));
    absent.iter().for_each(|peer| println!("{} is not installed.", peer.name));
    println!(
        "| Workload | {} | Best peer over ours |",
        Vec::from_iter(peers.iter().map(|peer| peer.name)).join(" | ")
    );
    println!("|---|{}--:|", "--:|".repeat(peers.len()));
    for workload in &WORKLOADS {
        // In turns, so that a slow minute of the machine's falls on all alike.
        let round = || {
            Vec::from_iter(peers.iter().map(|peer| {
                (peer.inspects || !workload.inspected).then(|| measure(&world, peer, workload))
            }))
        };
        let rounds: Vec<_> = (0..RUNS).map(|_| round()).collect();
        let figure = |at: usize| median(rounds.iter().filter_map(|round| round[at]));
        let figures: Vec<_> = (0..peers.len()).map(figure).collect();
        let ratio = figures[1..]
            .iter()
            .flatten()
            .copied()
            .reduce(f64::min)
            .zip(figures[0])
            .map(|(best, ours)| best / ours);
        let cells = figures
            .iter()
            .chain([&ratio])
            .map(|figure| figure.map_or(String::new(), |figure| format!("{figure:.2}")));
        println!("| {} | {} |", workload.name, Vec::from_iter(cells).join(" | "));
    }
    Meter::ours().pin(&[0, 1]);
}

fn measure(world: &World, peer: &Peer, workload: &Workload) -> f64 {
    let (port, folder) = (free_port(), world.text_path("peer"));
    world.shell("rm -rf ../peer; mkdir ../peer").ok();
    let command = (peer.set_up)(world, &folder, port, workload.inspected);
    world.shell("chmod -R a+rwX ../peer").ok();
    // Only the CA that this mode must show, so that a peer in the wrong mode fails.
    let roots = world.read(if workload.inspected { "ca.crt" } else { "origin-ca.pem" });
    // The one key exchange that all the peers have.
    let kx_groups = vec![rustls::crypto::aws_lc_rs::kx_group::X25519];
    let tls = trusting(
        &roots,
        "http/1.1",
        rustls::crypto::CryptoProvider { kx_groups, ..(*provider()).clone() }.into(),
    );
    let path = Path {
        proxy: SocketAddr::from(([127, 0, 0, 1], port)),
        tls,
        way: Way::ConnectHttp1,
        port: world.origin.port,
    };
    let mut program = world.program("taskset");
    program
        .args(["-c", "0"])
        .args(command.split_whitespace())
        .env("OPENSSL_CONF", world.path("openssl.cnf"));

    let started = Instant::now();
    let server = Started(program.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    while TcpStream::connect(path.proxy).is_err() {
        assert!(started.elapsed() < PATIENCE, "{} did not start", peer.name);
        std::thread::sleep(Duration::from_micros(200));
    }
    path.connections(1);
    let (start, meter) = (started.elapsed(), Meter(server.0.id()));
    meter.processes().into_iter().for_each(|process| Meter(process).pin(&[0]));
    let refused = block_on(Connection::open(
        path.proxy,
        path.tls.clone(),
        Way::Absolute,
        "evil.test",
        path.port,
    ));
    assert!(refused.unwrap().get("/").status >= 400, "{} refuses nothing", peer.name);
    (workload.measure)(&path, meter, start)
}

fn per_request(path: &Path, meter: Meter, _: Duration) -> f64 {
    let mut connections = path.connections(32);
    meter.during(|| load::requests(&mut connections, 20_000)).0.as_secs_f64() * 1e6 / 20_000.0
}

fn per_connection(path: &Path, meter: Meter, _: Duration) -> f64 {
    path.connections(32);
    meter.during(|| path.first_requests(500, |_| HOST.into())).0.as_secs_f64() * 1e6 / 500.0
}

fn download(path: &Path, meter: Meter, _: Duration) -> f64 {
    let connection = &mut path.connections(1)[0];
    meter.during(|| (0..8).for_each(|_| block_on(load::get(connection, LARGE)))).0.as_secs_f64()
        * 2.0
}

fn upload(path: &Path, meter: Meter, _: Duration) -> f64 {
    let (connection, body) = (&mut path.connections(1)[0], load::noise(LARGE));
    meter
        .during(|| (0..8).for_each(|_| block_on(load::post(connection, &[], &body))))
        .0
        .as_secs_f64()
        * 2.0
}

fn idle(path: &Path, meter: Meter, _: Duration) -> f64 {
    let before = meter.memory("VmRSS");
    let _held = path.connections(IDLE);
    meter.memory("VmRSS").saturating_sub(before) as f64 / IDLE as f64
}

fn fetchfence(world: &World, folder: &str, port: u16, inspects: bool) -> String {
    let rule = if inspects { "--allow-write" } else { "--tunnel" };
    format!(
        "{} serve --managed-dir ../managed --listen 127.0.0.1:{port} --metrics off --threads 1 --log {folder}/log \
         --ca-cert ../ca.crt --ca-key ../ca.key {rule} {HOST} {}",
        binary().display(),
        world.wiring().join(" ")
    )
}

fn squid(world: &World, folder: &str, port: u16, inspects: bool) -> String {
    let (root, maker) =
        (world.text_path(""), format!("{CERTIFICATE_MAKER} -s {folder}/certificates -M 4MB"));
    let listening = match inspects {
        false => format!("http_port 127.0.0.1:{port}"),
        true => {
            world.shell(&format!("{maker} -c")).ok();
            format!(
                "http_port 127.0.0.1:{port} ssl-bump tls-cert={root}/ca.crt tls-key={root}/ca.key
                sslcrtd_program {maker}
                sslcrtd_children 1 startup=1
                tls_outgoing_options cafile={root}/origin-ca.pem default-ca=off
                client_request_buffer_max_size 128 MB
                acl hello at_step SslBump1
                ssl_bump peek hello
                ssl_bump bump all"
            )
        }
    };
    world.write(
        "peer/squid.conf",
        format!(
            "{listening}
        acl ours dstdomain -n {HOST}
        http_access allow ours
        http_access deny all
        hosts_file {root}/hosts
        dns_nameservers 127.0.0.1
        access_log stdio:{folder}/log buffer-size=64KB
        cache_log {folder}/messages
        cache deny all
        read_ahead_gap 64 KB
        max_filedescriptors 8192
        pid_filename none
        pinger_enable off
        visible_hostname benchmark
        "
        ),
    );
    format!("squid -N -f {folder}/squid.conf")
}

fn traffic_server(world: &World, folder: &str, port: u16, _: bool) -> String {
    let own = ["sysconfdir", "datadir", "localstatedir", "runtimedir", "logdir", "cachedir"]
        .map(|key| format!("{key}: {folder}\n"));
    let system = "prefix: /usr\nexec_prefix: /usr\nbindir: bin\nsbindir: sbin\nincludedir: include\nlibdir: lib/trafficserver\nlibexecdir: lib/trafficserver/modules\n";
    let origin = world.origin.port;
    let records = [
        "admin.user_id STRING #-1".into(),
        format!("http.server_ports STRING {port}:ip-in=127.0.0.1"),
        format!("http.connect_ports STRING {origin}"),
        format!("dns.nameservers STRING {}", world.dns.address),
        "dns.resolv_conf STRING NULL".into(),
        "hostdb.ttl_mode INT 1".into(),
        "exec_thread.autoconfig INT 0".into(),
        "exec_thread.limit INT 1".into(),
        "accept_threads INT 0".into(),
        "http.cache.http INT 0".into(),
        "reverse_proxy.enabled INT 0".into(),
        "url_remap.remap_required INT 1".into(),
        "net.connections_throttle INT 8192".into(),
        "log.max_space_mb_headroom INT 1".into(),
        "crash_log_helper STRING NULL".into(),
    ];
    for (name, text) in [
        ("runroot.yaml", own.concat() + system),
        ("records.config", records.map(|record: String| format!("CONFIG proxy.config.{record}\n")).concat()),
        ("remap.config", ["http", "https"].map(|scheme| format!("map {scheme}://{HOST}:{origin}/ http://{HOST}:{origin}/\n")).concat()),
        ("ip_allow.yaml", "ip_allow: [{apply: in, ip_addrs: 127.0.0.1, action: allow, methods: ALL}]".into()),
        ("logging.yaml", "logging: {formats: [{name: f, format: '%<cqtq> %<chi> %<cqhm> %<cquc> %<pssc>'}], logs: [{filename: log, format: f}]}".into()),
        ("storage.config", String::new()),
        ("plugin.config", String::new()),
        ("ssl_multicert.config", String::new()),
    ] {
        world.write(&format!("peer/{name}"), text);
    }
    format!("traffic_server --run-root={folder}/runroot.yaml")
}
