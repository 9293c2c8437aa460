//! The commands and flags, with the help that they print.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use ipnet::IpNet;

use crate::confine::Publish;

/// Enforces your Claude Code WebFetch(domain:…) rules on the network, for every process that an
/// agent starts.
#[derive(Parser)]
#[command(
    name = "fetchfence",
    version,
    max_term_width = 100,
    after_help = "\
Start here:
  fetchfence rules                      see what your settings allow
  fetchfence run -- claude              run a command whose only way out is the proxy
  fetchfence check https://docs.test/   ask why a URL passes or not"
)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run a command so that its only way out is the proxy
    ///
    /// It needs no root and no set-up in the command: programs that ignore HTTPS_PROXY are captured,
    /// and all trust a CA that lasts for this run. The command's localhost is its own.
    ///
    /// Exits with the command's code; with 3 under --fail-on-block; with 125 if fetchfence itself fails.
    #[command(after_help = "\
Examples:
  fetchfence run -- claude -p 'fix the failing test'
  fetchfence run --fail-on-block --tunnel localhost:5432 -- make test
  fetchfence run --publish 3000 -- npm run dev")]
    Run(Box<RunArgs>),
    /// Run the proxy until it is stopped
    ///
    /// Clients reach it through HTTPS_PROXY, which `fetchfence env` sets. That is only a request:
    /// a process can ignore it unless a sandbox or an internal network leaves it no other way out.
    /// SIGTERM lets open requests finish first.
    Serve(Box<ServeArgs>),
    /// Print shell exports that point common clients at a running `serve` and its CA
    #[command(after_help = "Use it as:  eval \"$(fetchfence env)\"")]
    Env(EnvArgs),
    /// Give the verdict on a URL, and the rule behind it
    ///
    /// Uses no network unless --resolve is given. Exits 0 if allowed, 1 if refused, 2 on an error.
    #[command(after_help = "\
Examples:
  fetchfence check https://docs.test/guide
  fetchfence check -X POST https://docs.test/upload
  fetchfence check ssh://git.test")]
    Check(CheckArgs),
    /// List the merged policy: each rule with its access, file and line, and what is ignored
    Rules(RulesArgs),
    /// Print a completion script for a shell
    #[command(after_help = "Use it as:  source <(fetchfence completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(super) struct RunArgs {
    /// Exit with 3 if the command succeeded but something was blocked
    #[arg(long)]
    pub(super) fail_on_block: bool,
    /// Expose a port of the command's on the host's loopback; auto exposes each that it listens on
    #[arg(long, value_name = "PORT|auto", value_parser = publish)]
    pub(super) publish: Vec<Publish>,
    /// Let the command reach this Unix socket of the host's. It can then do what that server can
    #[arg(long, value_name = "PATH")]
    pub(super) allow_socket: Vec<PathBuf>,
    /// Only set the proxy variables, where namespaces are forbidden. A program can ignore them
    #[arg(long)]
    pub(super) unconfined: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
    #[command(flatten)]
    pub(super) proxy: ProxyArgs,
}

#[derive(Args)]
pub(super) struct ServeArgs {
    /// The proxy's address. Port 0 takes a free one [default: 127.0.0.1:3128]
    #[arg(long, value_name = "ADDR")]
    pub(super) listen: Option<SocketAddr>,
    /// The address for /metrics and /healthz [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDR|off", value_parser = metrics_address)]
    pub(super) metrics: Option<MetricsAddress>,
    /// Admit clients from this range. Without it, only loopback clients get in
    #[arg(long, value_name = "CIDR", value_parser = range)]
    pub(super) allow_client: Vec<IpNet>,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
    #[command(flatten)]
    pub(super) proxy: ProxyArgs,
}

#[derive(Args)]
pub(super) struct EnvArgs {
    /// The running proxy [default: the one that `serve` last started here]
    #[arg(long, value_name = "URL")]
    pub(super) proxy: Option<String>,
    /// Also add the CA to the system's store. Meant for containers; needs root
    #[arg(long)]
    pub(super) install_ca: bool,
}

#[derive(Args)]
pub(super) struct CheckArgs {
    /// The request's method
    #[arg(short = 'X', long, default_value = "GET")]
    pub(super) method: String,
    /// Look an allowed name up, and screen its addresses
    #[arg(long)]
    pub(super) resolve: bool,
    /// The name server for --resolve, in place of the system's
    #[arg(long, value_name = "ADDR", value_parser = name_server)]
    pub(super) dns: Vec<SocketAddr>,
    /// Print one JSON object
    #[arg(long)]
    pub(super) json: bool,
    /// Without a scheme, https is meant. A scheme other than HTTP's asks about a tunnel
    pub(super) url: String,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
}

#[derive(Args)]
pub(super) struct RulesArgs {
    /// Print one JSON object
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
}

#[derive(Args)]
#[command(
    next_help_heading = "Policy (a PATTERN is [METHOD,… ]host[:port][/path-glob]; flags may repeat)"
)]
pub(super) struct PolicyArgs {
    /// Also read this Claude Code settings file
    #[arg(long, value_name = "FILE")]
    pub(super) settings: Vec<PathBuf>,
    /// The folder of managed-settings.json [default: /etc/claude-code]
    #[arg(long, value_name = "DIR")]
    pub(super) managed_dir: Option<PathBuf>,
    /// Allow reading: GET, HEAD, OPTIONS and git fetch
    #[arg(long, value_name = "PATTERN")]
    pub(super) allow: Vec<String>,
    /// Allow any method, WebSocket and gRPC
    #[arg(long, value_name = "PATTERN")]
    pub(super) allow_write: Vec<String>,
    /// Allow opaque bytes: ssh, databases, pinned or mutual TLS
    #[arg(long, value_name = "HOST[:PORT]")]
    pub(super) tunnel: Vec<String>,
    /// Refuse, whatever else allows it
    #[arg(long, value_name = "PATTERN")]
    pub(super) deny: Vec<String>,
    /// Let allowed names resolve into this private range. It allows no name by itself
    #[arg(long, value_name = "CIDR", value_parser = range)]
    pub(super) allow_net: Vec<IpNet>,
    /// Apply the allows in this project's own files
    #[arg(long)]
    pub(super) trust_project: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Proxy")]
pub(super) struct ProxyArgs {
    /// The audit log, or - for standard output [default: audit.jsonl in the state folder]
    #[arg(long, value_name = "FILE|-")]
    pub(super) log: Option<PathBuf>,
    /// Tunnel TLS unread, for clients that cannot be given a CA. Uploads then pass as well
    #[arg(long)]
    pub(super) no_inspect: bool,
    /// Also trust this CA for origins' certificates
    #[arg(long, value_name = "FILE")]
    pub(super) upstream_ca: Vec<PathBuf>,
    /// A name server, in place of the system's
    #[arg(long, value_name = "ADDR", value_parser = name_server)]
    pub(super) dns: Vec<SocketAddr>,
    /// Sign with this CA certificate, in place of our own
    #[arg(long, value_name = "FILE", requires = "ca_key")]
    pub(super) ca_cert: Option<PathBuf>,
    /// The key of --ca-cert
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    pub(super) ca_key: Option<PathBuf>,
    /// Threads that carry traffic [default: 2]
    #[arg(long, value_name = "N")]
    pub(super) threads: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct MetricsAddress(pub(super) Option<SocketAddr>);

fn metrics_address(text: &str) -> Result<MetricsAddress, &'static str> {
    let address = (text != "off").then(|| text.parse()).transpose();
    address.map(MetricsAddress).map_err(|_| "expected off, or an address such as 127.0.0.1:9464")
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range
        .map(|range| range.trunc())
        .map_err(|_| "expected an address, or a range such as 10.1.0.0/16")
}

fn name_server(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53)));
    address.map_err(|_| "expected an IP address, with or without a port")
}

fn publish(text: &str) -> Result<Publish, &'static str> {
    match text.parse() {
        Ok(port @ 1..) => Ok(Publish::Port(port)),
        _ if text == "auto" => Ok(Publish::Auto),
        _ => Err("expected auto, or a port from 1 to 65535"),
    }
}
