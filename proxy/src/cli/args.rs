//! The commands and their flags, with the help that they print.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use fetchfence_policy::Permit;
use fetchfence_policy::config::range;
use ipnet::IpNet;

use crate::options::{ProxyFlags, RunFlags, ServeFlags, SourceFlags, name_server};
use crate::presets;
use crate::report::Format;
use crate::sources::Places;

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
  fetchfence allow docs.test            from another terminal: let it read one more host
  fetchfence report                     see what the last run did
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
  fetchfence run --fail-on-block --preset npm --tunnel localhost:5432 -- npm test
  fetchfence run --observe -- make && fetchfence suggest")]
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
    /// List the merged policy: each rule with its access, file and line, what is held or ignored, and the secrets that are guarded
    Rules(RulesArgs),
    /// Save a rule in your config, and apply it to running proxies at once
    ///
    /// Run it in another terminal: it does not work from inside `fetchfence run`.
    #[command(after_help = "\
Examples:
  fetchfence allow docs.test
  fetchfence allow --write 'git.test/our-org/**'
  fetchfence allow --tunnel localhost:5432")]
    Allow(AllowArgs),
    /// Show what is waiting, and accept it
    ///
    /// Two things wait: the allows of a project that you have not trusted, and any change that
    /// widened the policy while a proxy ran. Exits 1 if something is left waiting.
    Trust(TrustArgs),
    /// Print the narrowest TOML that would have allowed an --observe run
    #[command(after_help = "Read it, then keep it:  fetchfence suggest > fetchfence.toml")]
    Suggest {
        /// Audit logs, read whole [default: the latest --observe run in the default log]
        #[arg(value_name = "LOG")]
        logs: Vec<PathBuf>,
    },
    /// Say what happened: hosts, blocks with their fixes, redirects, secrets, and rules never used
    #[command(after_help = "\
Examples:
  fetchfence report
  fetchfence report --format html > report.html
  fetchfence report --format markdown ci.jsonl >> \"$GITHUB_STEP_SUMMARY\"")]
    Report {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
        /// Audit logs, read whole [default: the latest run in the default log]
        #[arg(value_name = "LOG")]
        logs: Vec<PathBuf>,
    },
    /// Work on the audit log
    #[command(subcommand)]
    Log(LogCommand),
    /// Show a running proxy live, and decide on ask and unlisted hosts as they come
    ///
    /// While it is attached, such a request waits for your answer. Run it in another terminal: it
    /// does not work from inside `fetchfence run`.
    Watch {
        /// The proxy's process id [default: the last to have started]
        pid: Option<u32>,
    },
    /// Claude Code's hook: tells the model what was blocked and why, and labels the log
    ///
    /// Claude Code calls it with an event on standard input. It never grants anything.
    #[command(args_conflicts_with_subcommands = true)]
    Hook {
        #[command(subcommand)]
        change: Option<HookCommand>,
        /// The running proxy [default: the one in HTTPS_PROXY, or that `serve` last started here]
        #[arg(long, value_name = "URL")]
        proxy: Option<String>,
    },
    /// Ask a running `serve` whether it is well. Exits 0 if so, and 1 if not
    Health {
        /// The running proxy [default: the one that `serve` last started here]
        #[arg(long, value_name = "URL")]
        proxy: Option<String>,
    },
    /// Find what would break or weaken the fence here, each with its fix
    ///
    /// Exits 0 if it finds no problem, 1 if it does, 2 on an error. Notes do not count.
    Doctor(DoctorArgs),
    /// Print a completion script for a shell
    #[command(after_help = "Use it as:  source <(fetchfence completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub(super) enum LogCommand {
    /// Find a record that was edited, removed or moved, in a log and its rotated files
    ///
    /// Exits 0 if the log is whole, 1 if it is not, 2 on an error.
    Verify {
        /// [default: the default log]
        log: Option<PathBuf>,
        /// A log head that a proxy printed as it ended. Without one, a cut end does not show
        #[arg(long, value_name = "HASH", value_parser = head)]
        head: Option<Box<[u8]>>,
    },
}

#[derive(Subcommand)]
pub(super) enum HookCommand {
    /// Add the hook to a settings file, leaving the rest of it as it is
    Install(HookPlace),
    /// Take it out again
    Uninstall(HookPlace),
}

#[derive(Args)]
pub(super) struct HookPlace {
    #[arg(long, value_enum, default_value = "user")]
    pub(super) scope: HookScope,
    /// The folder of managed-settings.json
    #[arg(long, value_name = "DIR", default_value = Places::MANAGED)]
    pub(super) managed_dir: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum HookScope {
    /// ~/.claude/settings.json
    User,
    /// .claude/settings.json here, for everyone who works on the project
    Project,
    /// managed-settings.json, which a project cannot turn off
    Managed,
}

fn head(text: &str) -> Result<Box<[u8]>, &'static str> {
    let bytes = hex::decode(text).ok().filter(|bytes| (8..=32).contains(&bytes.len()));
    bytes.map(Into::into).ok_or("expected the hex digits after `log head`")
}

// The flags of `crate::options` are listed here to be parsed and to show in the help. Their
// values are read after they have been laid over the TOML files.

#[derive(Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    _run: RunFlags,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD", value_hint = ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
    #[command(flatten)]
    _proxy: ProxyFlags,
}

#[derive(Args)]
pub(super) struct ServeArgs {
    #[command(flatten)]
    _serve: ServeFlags,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
    #[command(flatten)]
    _proxy: ProxyFlags,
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
    #[arg(id = "dns", long = "dns", value_name = "ADDR", value_parser = name_server)]
    _dns: Vec<SocketAddr>,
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
pub(super) struct AllowArgs {
    /// Allow any method, WebSocket and gRPC, and not only reading
    #[arg(long, group = "kind")]
    pub(super) write: bool,
    /// Allow opaque bytes: ssh, databases, pinned or mutual TLS
    #[arg(long, group = "kind")]
    pub(super) tunnel: bool,
    /// Take PATTERN as a private range that allowed names may resolve into
    #[arg(long, group = "kind")]
    pub(super) net: bool,
    /// Take PATTERN as NAME=host: let that secret go to that host. It allows no host by itself
    #[arg(long, group = "kind")]
    pub(super) secret: bool,
    /// [METHOD,… ]host[:port][/path-glob]
    pub(super) pattern: String,
    /// The folder of managed-settings.json [default: /etc/claude-code]
    #[arg(id = "managed_dir", long = "managed-dir", value_name = "DIR")]
    _managed_dir: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct TrustArgs {
    /// Accept without asking
    #[arg(long, short)]
    pub(super) yes: bool,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
}

#[derive(Args)]
pub(super) struct DoctorArgs {
    /// Print one JSON object
    #[arg(long)]
    pub(super) json: bool,
    /// The proxy to check [default: the one in HTTPS_PROXY, if any]
    #[arg(long, value_name = "URL")]
    pub(super) proxy: Option<String>,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
}

#[derive(Args)]
#[command(
    next_help_heading = "Policy (a PATTERN is [METHOD,… ]host[:port][/path-glob]; flags may repeat)"
)]
pub(super) struct PolicyArgs {
    #[command(flatten)]
    pub(super) rules: RuleFlags,
    #[command(flatten)]
    _sources: SourceFlags,
}

#[derive(Args, Default)]
pub(super) struct RuleFlags {
    /// Allow reading: GET, HEAD, OPTIONS, git fetch, Git LFS download and npm audit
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
    /// Let this secret go anywhere in the requests that a pattern covers. The name * turns the scan off there
    #[arg(long, value_name = "NAME=PATTERN")]
    pub(super) allow_secret: Vec<Permit>,
    /// Add a named set of rules. Those for package managers learn their hosts from your own
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = PossibleValuesParser::new(presets::names()))]
    pub(super) preset: Vec<String>,
    /// Also read this fetchfence TOML file
    #[arg(long, value_name = "FILE")]
    pub(super) config: Vec<PathBuf>,
}
