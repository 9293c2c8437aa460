//! Every flag that is not a rule. Each is also a key of our TOML, and both are checked and typed
//! by the one definition here.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, CommandFactory, Parser};
use fetchfence_policy::config::{Shape, range};
use fetchfence_policy::{Document, Item, Scope, Warning};
use ipnet::IpNet;

use crate::confine::Publish;
use crate::guard::Credential;
use crate::sources::Places;

#[derive(Clone, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) sources: SourceFlags,
    #[command(flatten)]
    pub(crate) proxy: ProxyFlags,
    #[command(flatten)]
    pub(crate) run: RunFlags,
    #[command(flatten)]
    pub(crate) serve: ServeFlags,
    #[command(flatten)]
    pub(crate) limits: LimitKeys,
}

#[derive(Clone, Args)]
pub(crate) struct SourceFlags {
    /// Also read this Claude Code settings file
    #[arg(long, value_name = "FILE")]
    pub(crate) settings: Vec<PathBuf>,
    /// The folder of managed-settings.json [default: /etc/claude-code]
    #[arg(long, value_name = "DIR")]
    pub(crate) managed_dir: Option<PathBuf>,
    /// Apply the allows in this project's own files
    #[arg(long)]
    pub(crate) trust_project: bool,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "Proxy")]
pub(crate) struct ProxyFlags {
    /// The audit log, or - for standard output [default: audit.jsonl in the state folder]
    #[arg(long, value_name = "FILE|-")]
    pub(crate) log: Option<PathBuf>,
    /// Let unlisted hosts and uploads through, and log them as would-block. Denies, the address screen and the secret scan still hold
    #[arg(long)]
    pub(crate) observe: bool,
    /// Tunnel TLS unread, for clients that cannot be given a CA. Uploads then pass as well
    #[arg(long)]
    pub(crate) no_inspect: bool,
    /// Also trust this CA for origins' certificates
    #[arg(long, value_name = "FILE")]
    pub(crate) upstream_ca: Vec<PathBuf>,
    /// Go out through this proxy, apart from NO_PROXY's hosts [default: our own HTTPS_PROXY]
    #[arg(long, value_name = "URL|off")]
    pub(crate) upstream_proxy: Option<String>,
    /// A name server, in place of the system's
    #[arg(long, value_name = "ADDR", value_parser = name_server)]
    pub(crate) dns: Vec<SocketAddr>,
    /// Sign with this CA certificate, in place of our own
    #[arg(long, value_name = "FILE")]
    pub(crate) ca_cert: Option<PathBuf>,
    /// The key of --ca-cert
    #[arg(long, value_name = "FILE")]
    pub(crate) ca_key: Option<PathBuf>,
    /// Hold this variable's value here, and attach it only on TLS to this host. Clients get a placeholder
    #[arg(long, value_name = "NAME=HOST")]
    pub(crate) credential: Vec<Credential>,
    /// The most that may be sent to each host, such as 10M: URLs, headers, bodies and tunnels together
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(crate) max_upload: Option<u64>,
    /// Threads that carry traffic [default: 2]
    #[arg(long, value_name = "N", value_parser = threads)]
    pub(crate) threads: Option<NonZeroUsize>,
}

#[derive(Clone, Args)]
pub(crate) struct RunFlags {
    /// Exit with 3 if the command succeeded but something was blocked
    #[arg(long)]
    pub(crate) fail_on_block: bool,
    /// Expose a port of the command's on the host's loopback; auto exposes each that it listens on
    #[arg(long, value_name = "PORT|auto", value_parser = publish)]
    pub(crate) publish: Vec<Publish>,
    /// Let the command reach this Unix socket of the host's. It can then do what that server can
    #[arg(long, value_name = "PATH")]
    pub(crate) allow_socket: Vec<PathBuf>,
    /// Only set the proxy variables, where namespaces are forbidden. A program can ignore them
    #[arg(long)]
    pub(crate) unconfined: bool,
}

#[derive(Clone, Args)]
pub(crate) struct ServeFlags {
    /// The proxy's address. Port 0 takes a free one [default: 127.0.0.1:3128]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<SocketAddr>,
    /// The address for /metrics and /healthz [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDR|off", value_parser = metrics_address)]
    pub(crate) metrics: Option<MetricsAddress>,
    /// Admit clients from this range. Without it, only loopback clients get in
    #[arg(long, value_name = "CIDR", value_parser = range)]
    pub(crate) allow_client: Vec<IpNet>,
}

/// The `[limits]` table. These have no flags.
#[derive(Clone, Default, Args)]
pub(crate) struct LimitKeys {
    #[arg(long = "limits.connect-seconds")]
    pub(crate) connect_seconds: Option<NonZeroU32>,
    #[arg(long = "limits.first-byte-seconds")]
    pub(crate) first_byte_seconds: Option<NonZeroU32>,
    #[arg(long = "limits.idle-seconds")]
    pub(crate) idle_seconds: Option<NonZeroU32>,
    #[arg(long = "limits.drain-seconds")]
    pub(crate) drain_seconds: Option<NonZeroU32>,
    #[arg(long = "limits.approval-seconds")]
    pub(crate) approval_seconds: Option<NonZeroU32>,
    #[arg(long = "limits.connections")]
    pub(crate) connections: Option<NonZeroU32>,
    #[arg(long = "limits.client-connections")]
    pub(crate) client_connections: Option<NonZeroU32>,
    #[arg(long = "limits.log-mib")]
    pub(crate) log_mib: Option<NonZeroU32>,
    #[arg(long = "limits.log-files")]
    pub(crate) log_files: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct MetricsAddress(pub(crate) Option<SocketAddr>);

/// Options by name, as text. A switch is `true` or `false`.
#[derive(Clone, Default)]
pub(crate) struct Given(BTreeMap<String, Vec<OsString>>);

static DEFINITION: LazyLock<clap::Command> = LazyLock::new(Options::command);

impl Given {
    pub(crate) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Those that stand on a command line.
    pub(crate) fn on(matches: &ArgMatches) -> Self {
        let given = |arg: &Arg| {
            let id = arg.get_id().as_str();
            let values = matches
                .try_get_raw(id)
                .ok()?
                .filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))?;
            Some((arg.get_long()?.to_owned(), values.map(Into::into).collect()))
        };
        Self(DEFINITION.get_arguments().filter_map(given).collect())
    }
}

impl Options {
    pub(crate) fn shapes() -> Vec<(String, Shape)> {
        DEFINITION
            .get_arguments()
            .filter_map(|arg| Some((arg.get_long()?.to_owned(), shape(arg))))
            .collect()
    }

    /// Says what is wrong with one value.
    pub(crate) fn check(key: &str, value: &str) -> Result<(), String> {
        let cause = |error: clap::Error| {
            std::error::Error::source(&error).map_or(error.kind().to_string(), ToString::to_string)
        };
        Self::try_parse_from([format!("--{key}={value}")]).map(drop).map_err(cause)
    }

    /// Lays the user's config, `--config` files and flags over each other, in that order; lists add
    /// up. What the managed config sets replaces them all, with a warning if it differs.
    pub(crate) fn resolve(
        documents: &[Document],
        flags: &Given,
        places: &Places,
    ) -> Result<(Self, Vec<Warning>), clap::Error> {
        let in_scope = |scope| {
            let mut documents: Vec<_> = documents
                .iter()
                .filter(|document| document.source.scope == scope && !document.held)
                .collect();
            documents.sort_by_key(|document| !document.source.removal_held);
            documents.into_iter().flat_map(|document| &document.settings).filter_map(|setting| {
                match &setting.item {
                    Item::Option(key, values) => {
                        let file = places.expand(&setting.source.place);
                        Some((
                            key,
                            values
                                .iter()
                                .map(|value| anchored(key, value, &file, places))
                                .collect::<Vec<_>>(),
                            &setting.source,
                        ))
                    }
                    _ => None,
                }
            })
        };
        let from_file = |(key, values, _)| (key, values);
        let from_files = in_scope(Scope::User).chain(in_scope(Scope::CommandLine)).map(from_file);
        let mut given =
            lay_over(from_files.chain(flags.0.iter().map(|(key, values)| (key, values.clone()))));
        let mut warnings = Vec::new();
        for (key, values) in lay_over(in_scope(Scope::Managed).map(from_file)) {
            let overruled = given.insert(key, values.clone()).is_some_and(|other| other != values);
            let source =
                in_scope(Scope::Managed).find(|(managed, ..)| overruled && *managed == key);
            let message = format!("`{key}` is managed, so other values for it are ignored");
            warnings.extend(source.map(|(.., source)| Warning { source: source.clone(), message }));
        }

        let mut words = Vec::new();
        for (key, value) in given
            .into_iter()
            .flat_map(|(key, values)| values.into_iter().map(move |value| (key, value)))
        {
            match definition(key).map(shape) {
                Some(Shape::Switch) => {
                    words.extend((value == "true").then(|| format!("--{key}").into()))
                }
                _ => words.push(OsString::from_iter([format!("--{key}=").into(), value])),
            }
        }
        let options = Self::try_parse_from(words)?;
        match options.proxy.ca_cert.is_some() == options.proxy.ca_key.is_some() {
            true => Ok((options, warnings)),
            false => Err(clap::Error::raw(
                ErrorKind::MissingRequiredArgument,
                "ca-cert and ca-key must be given together",
            )),
        }
    }
}

/// A later value replaces an earlier one, except in a list.
fn lay_over<'a>(
    layers: impl Iterator<Item = (&'a String, Vec<OsString>)>,
) -> BTreeMap<&'a String, Vec<OsString>> {
    let mut given = BTreeMap::<_, Vec<_>>::new();
    for (key, values) in layers {
        let so_far = given.entry(key).or_default();
        so_far.retain(|_| definition(key).map(shape) == Some(Shape::List));
        so_far.extend(values);
    }
    given
}

fn definition(key: &str) -> Option<&'static Arg> {
    DEFINITION.get_arguments().find(|arg| arg.get_long() == Some(key))
}

fn shape(arg: &Arg) -> Shape {
    match arg.get_action() {
        ArgAction::SetTrue => Shape::Switch,
        ArgAction::Append => Shape::List,
        _ => Shape::Single,
    }
}

/// A path in a file is relative to that file, or starts with `~/`.
fn anchored(key: &str, value: &str, file: &Path, places: &Places) -> OsString {
    let is_path = definition(key)
        .is_some_and(|arg| arg.get_value_parser().type_id() == std::any::TypeId::of::<PathBuf>());
    match file.parent() {
        Some(folder) if is_path && value != "-" => folder.join(places.expand(value)).into(),
        _ => value.into(),
    }
}

/// A name picks one of a container's networks, whose addresses are not known ahead.
#[expect(clippy::disallowed_methods, reason = "the user's name for one of our own addresses")]
fn metrics_address(text: &str) -> Result<MetricsAddress, String> {
    let address = (text != "off").then(|| text.to_socket_addrs().map(|mut found| found.next()));
    let wrong = |error| format!("{error}; expected off, or an address such as 127.0.0.1:9464");
    Ok(MetricsAddress(address.transpose().map_err(wrong)?.flatten()))
}

pub(crate) fn name_server(text: &str) -> Result<SocketAddr, &'static str> {
    let address =
        text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, 53)));
    address.map_err(|_| "expected an IP address, with or without a port")
}

fn publish(text: &str) -> Result<Publish, &'static str> {
    match text.parse() {
        Ok(port @ 1..) => Ok(Publish::Port(port)),
        _ if text == "auto" => Ok(Publish::Auto),
        _ => Err("expected auto, or a port from 1 to 65535"),
    }
}

fn threads(text: &str) -> Result<NonZeroUsize, String> {
    let most = crate::limits::THREADS;
    text.parse()
        .ok()
        .filter(|count: &NonZeroUsize| count.get() <= most)
        .ok_or(format!("expected a number from 1 to {most}"))
}

/// As curl reads a size, `K`, `M` and `G` count in 1,024s. `KB` counts in 1,000s.
fn size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let scale = ["k", "m", "g", "t"].into_iter().zip(1..).find_map(|(prefix, power)| {
        match unit.strip_prefix(prefix)? {
            "" | "i" | "ib" => Some(1024_f64.powi(power)),
            "b" => Some(1000_f64.powi(power)),
            _ => None,
        }
    });
    let scale = scale.or(matches!(&*unit, "" | "b").then_some(1.0));
    let size = number.parse::<f64>().ok().zip(scale).map(|(number, scale)| (number * scale) as u64);
    size.ok_or("expected a size such as 4096, 64K or 10M")
}
