//! Every timeout and cap of the proxy, with its reason. docs/limits.md lists those that users meet.

use std::num::NonZeroU32;
use std::sync::OnceLock;
use std::time::Duration;

use crate::options::LimitKeys;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The limits that `[limits]` in our TOML can change. Their defaults are the private constants below.
pub(crate) struct Tuned {
    pub(crate) connect: Duration,
    pub(crate) first_byte: Duration,
    pub(crate) idle: Duration,
    pub(crate) drain: Duration,
    pub(crate) approval: Duration,
    pub(crate) connections: usize,
    pub(crate) client_connections: usize,
    pub(crate) log_size: u64,
    pub(crate) log_files: usize,
}

static TUNED: OnceLock<Tuned> = OnceLock::new();

pub(crate) fn tuned() -> &'static Tuned {
    tune(&LimitKeys::default())
}

/// Only the first call counts.
pub(crate) fn tune(keys: &LimitKeys) -> &'static Tuned {
    let time = |given: Option<NonZeroU32>, default| {
        given.map_or(default, |given| seconds(given.get().into()))
    };
    let count =
        |given: Option<NonZeroU32>, default| given.map_or(default, |given| given.get() as usize);
    TUNED.get_or_init(|| Tuned {
        connect: time(keys.connect_seconds, CONNECT),
        first_byte: time(keys.first_byte_seconds, FIRST_BYTE),
        idle: time(keys.idle_seconds, IDLE),
        drain: time(keys.drain_seconds, DRAIN),
        log_size: keys.log_mib.map_or(LOG_SIZE, |mib| u64::from(mib.get()) << 20),
        log_files: count(keys.log_files, LOG_FILES),
        approval: time(keys.approval_seconds, APPROVAL),
        connections: count(keys.connections, CONNECTIONS),
        client_connections: count(keys.client_connections, CLIENT_CONNECTIONS),
    })
}

// Clients

/// More would only cost memory.
pub(crate) const THREADS: usize = 256;

/// Open connections, in all and from one address. An install opens a few hundred.
const CONNECTIONS: usize = 40_000;
const CLIENT_CONNECTIONS: usize = 10_000;
/// Connections past those that are kept, each for a short while, to be told why they are refused.
pub(crate) const TURNED_AWAY: usize = 32;
pub(crate) const TURNING_AWAY: Duration = seconds(2);
/// Descriptors that no client may take: those connections, files, pipes, look-ups and listeners.
pub(crate) const OWN_DESCRIPTORS: u64 = 128;
/// Descriptors that the metrics port keeps, to answer even when all others are taken.
pub(crate) const SPARE_DESCRIPTORS: usize = 4;
/// Connections to the metrics port.
pub(crate) const SCRAPERS: usize = 64;
/// For a request head on the proxy's port, a tunnel's first bytes, and a TLS handshake. Each
/// takes a local client milliseconds.
pub(crate) const GREETING: Duration = seconds(30);
/// For the next request on an inspected connection. Clients drop idle connections sooner.
pub(crate) const KEEP_ALIVE: Duration = seconds(120);
/// Bytes in a request or response head. Large cookies and tokens reach tens of KiB.
pub(crate) const HEAD_SIZE: usize = 128 * KIB;
/// hyper's buffer for one HTTP/1.1 connection. Its default of 400 KiB falls out of the CPU's cache.
pub(crate) const HTTP_BUFFER: usize = HEAD_SIZE;
pub(crate) const HEADER_COUNT: usize = 256;
/// How long the rest of a refused upload is read and dropped. Many clients read no response until
/// they have sent everything, and would see a reset in place of the reason.
pub(crate) const DISCARD: Duration = seconds(10);
/// For a body that is held in memory until it is whole: a read that uses POST, or a conversation.
pub(crate) const HELD_BODY: Duration = seconds(60);
/// All such bodies together: four of the largest.
pub(crate) const HELD_BODIES: usize = 4 * CONVERSATION;
/// A request to a model that can be masked. Providers accept 32 MB.
pub(crate) const CONVERSATION: usize = 64 * MIB;
/// A body up to this size is scanned before its head is sent, if it comes within this time.
pub(crate) const SMALL_BODY: usize = 64 * KIB;
pub(crate) const PROMPT_BODY: Duration = Duration::from_millis(250);
/// A longer WebSocket frame is passed on in fragments. A multiple of the masking key's four bytes.
pub(crate) const WEBSOCKET_PIECE: u64 = MIB as u64;
/// A pause after a failed `accept`, so that running out of descriptors does not spin.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Agents start installs that open hundreds of connections at once.
pub(crate) const BACKLOG: u32 = 4096;
/// For open requests after SIGTERM. Kubernetes kills at 30 seconds.
const DRAIN: Duration = seconds(20);

// Origins

/// For a look-up, with the resolver's own retries.
pub(crate) const LOOKUP: Duration = seconds(15);
/// For a name server to answer before the next is asked too. The C library waits five.
pub(crate) const NEXT_NAME_SERVER: Duration = seconds(3);
/// With a parent proxy, where outside names often get no answer at all.
pub(crate) const LOOKUP_BESIDE_PARENT: Duration = seconds(3);
/// How long an IPv4 answer waits for the IPv6 one, which some resolvers never send.
pub(crate) const SECOND_FAMILY: Duration = Duration::from_millis(250);
/// The longest that an answer is kept, whatever its TTL.
pub(crate) const ANSWER_LIFE: Duration = seconds(300);
/// How long the hosts file's answers and this machine's addresses are taken as current.
pub(crate) const LOCAL_FACTS: Duration = seconds(2);
/// How long a client's connection keeps the addresses that it was opened with.
pub(crate) const ROUTE_LIFE: Duration = seconds(30);
/// Between attempts on the addresses of one name (RFC 8305 §5).
pub(crate) const STAGGER: Duration = Duration::from_millis(250);
/// For the TCP connection, and again for the TLS handshake.
const CONNECT: Duration = seconds(30);
/// From the last byte sent to the response head. A model call may take ten minutes.
const FIRST_BYTE: Duration = seconds(30 * 60);
/// How long a body waits for the origin's `100 Continue`, as curl does.
pub(crate) const CONTINUE: Duration = seconds(1);
/// A tunnel or stream with no byte either way is closed. Shells and database sessions sit idle
/// for hours; TCP keep-alives find dead peers long before.
const IDLE: Duration = seconds(8 * 3600);
/// Silence before a TCP keep-alive. It also keeps NAT entries through a long model call.
pub(crate) const TCP_KEEP_ALIVE: Duration = seconds(45);
/// An unused upstream connection is closed before the 60 seconds at which many origins close it.
pub(crate) const POOL_IDLE: Duration = seconds(40);
/// Unused connections kept for one origin.
pub(crate) const POOL_PER_ORIGIN: usize = 128;
/// Origins for which unused connections are kept.
pub(crate) const POOL_ORIGINS: usize = 1024;

// HTTP/2

/// A download moves at most this much in a round trip, so 670 Mbit/s at 100 ms. It is also all that
/// a stalled one can hold.
pub(crate) const DOWNLOAD_WINDOW: u32 = 8 * MIB as u32;
/// The same for an upload. Clients are near, so less will do.
pub(crate) const UPLOAD_WINDOW: u32 = 2 * MIB as u32;
/// Streams on one upstream connection; more open another.
pub(crate) const UPSTREAM_STREAMS: usize = 100;
/// For an origin to acknowledge bytes on a shared connection. After a change of network, the kernel
/// would keep every client on the dead one for a quarter of an hour.
pub(crate) const UNACKNOWLEDGED: Duration = seconds(30);
/// Clients share upstream connections, so their stalled streams must never use up the window.
pub(crate) const UPSTREAM_WINDOW: u32 = DOWNLOAD_WINDOW * (UPSTREAM_STREAMS as u32 + 1);
pub(crate) const CLIENT_STREAMS: u32 = 256;
/// Streams that a client has reset before we took them up, and that we reset for its errors. Past
/// either, its connection is closed. A browser that leaves a page resets all that it has open.
pub(crate) const PENDING_RESETS: usize = CLIENT_STREAMS as usize;
pub(crate) const ERROR_RESETS: usize = 1024;
pub(crate) const CLIENT_WINDOW: u32 = 16 * UPLOAD_WINDOW;

// Memory

/// A borrowed read buffer. It holds the largest TLS hello, and four records.
pub(crate) const BUFFER: usize = 72 * KIB;
pub(crate) const SPARE_BUFFERS: usize = 16;
/// A read this large is part of a transfer: half a TLS record.
pub(crate) const LARGE_READ: usize = 8 * KIB;
/// After this many bytes in such reads, we wake only for a batch, unless it takes longer than a lull.
pub(crate) const FAST_RUN: u32 = MIB as u32;
pub(crate) const READ_BATCH: i32 = 256 * KIB as i32;
pub(crate) const LULL: Duration = Duration::from_millis(2);
/// Pipes count against a budget of 64 MiB that all of the user's programs share.
#[cfg(target_os = "linux")]
pub(crate) const PIPES: usize = 12;
#[cfg(target_os = "linux")]
pub(crate) const PIPE_SIZE: usize = MIB;
/// Hosts with a cached certificate, and names with a cached answer.
pub(crate) const CACHED_HOSTS: usize = 4096;
/// Redirects waiting to be followed, and for how long.
pub(crate) const PENDING_REDIRECTS: usize = 1024;
pub(crate) const REDIRECT_LIFE: Duration = seconds(60);
/// Refusals kept for `/why`, over all clients, and shown to one.
pub(crate) const RECENT_REFUSALS: usize = 512;
pub(crate) const SHOWN_REFUSALS: usize = 20;
/// Distinct lines printed to the terminal. The log has every one.
pub(crate) const PRINTED_LINES: usize = 1000;

// Files

/// A settings file. 100,000 rules take 5 MiB; Claude Code's own record can reach tens.
pub(crate) const FILE_SIZE: u64 = 128 * MIB as u64;
/// A request that lasts longer is also recorded when it opens.
pub(crate) const LONG_REQUEST: Duration = seconds(1);
/// The longest that a record waits for others to be written with.
pub(crate) const LOG_BATCH: Duration = Duration::from_millis(10);
/// Unwritten records. Past this, traffic is refused until the log catches up.
pub(crate) const LOG_BACKLOG: usize = 16 * MIB;
pub(crate) const LOG_RETRY: Duration = Duration::from_millis(200);
/// The log is rotated at this size, and this many older files are kept.
const LOG_SIZE: u64 = 64 * MIB as u64;
const LOG_FILES: usize = 9;
/// Characters of a path in a record or message, which bounds a record's size.
pub(crate) const LOGGED_PATH: usize = 2 * KIB;
pub(crate) const RECORD_SIZE: u64 = 64 * KIB as u64;
/// Rules that are listed in the log when a policy takes effect. Large real policies have hundreds.
pub(crate) const LOGGED_RULES: usize = 10_000;
/// A CA that ends sooner draws a warning at start-up.
pub(crate) const CA_NOTICE: Duration = seconds(30 * 24 * 3600);

// The hook, `watch` and `report`

/// Tool calls that have begun and not ended, and clients that have announced one.
pub(crate) const TOOL_CALLS: usize = 1024;
/// A call that Claude Code refuses never ends. None lasts longer than this.
pub(crate) const LABEL_LIFE: Duration = seconds(600);
/// Characters of a session's or a tool call's name.
pub(crate) const LABEL: usize = 128;
/// Characters for the model. Claude Code takes 10,000.
pub(crate) const EXPLANATION: usize = 6000;
/// A tool call's input and output, which may hold a whole file.
pub(crate) const HOOK_INPUT: u64 = 128 * MIB as u64;
/// For a person's answer. Most clients wait longer than this for a connection.
const APPROVAL: Duration = seconds(60);
/// Requests that wait for one.
pub(crate) const QUESTIONS: usize = 256;
/// Between updates of `watch`, and the finished requests that one can carry.
pub(crate) const WATCH_FRAME: Duration = Duration::from_millis(100);
pub(crate) const WATCHED_ROWS: usize = 8192;
/// Distinct hosts, causes or redirects that a report or `watch` tells apart. Totals count them all.
pub(crate) const REPORTED_KINDS: usize = 5000;
/// Allowed requests that a report lists one by one, and as many others.
pub(crate) const REPORTED_ROWS: usize = 1000;

// Secrets

/// How far a search for secrets goes: names in folders, and `Read`-denied files with their bytes.
pub(crate) struct Effort {
    pub(crate) entries: usize,
    pub(crate) files: usize,
    pub(crate) bytes: u64,
}

/// At every poll.
pub(crate) const QUICK: Effort = Effort { entries: 100, files: 50, bytes: 256 * KIB as u64 };
/// Before the first request; a few milliseconds.
pub(crate) const AT_START: Effort = Effort { entries: 3000, files: 100, bytes: 256 * KIB as u64 };
/// At the first poll, and then after a rest of this many times what it took.
pub(crate) const THOROUGH: Effort =
    Effort { entries: 200_000, files: 2000, bytes: 16 * MIB as u64 };
pub(crate) const SEARCH_REST: u32 = 500;
/// A file that secrets are taken from. Those that hold them are far smaller.
pub(crate) const SECRET_FILE: u64 = MIB as u64;
/// Hosts with an upload budget.
pub(crate) const BUDGET_HOSTS: usize = 65_536;

// Confinement

/// Threads that make the command's connections. Only a server with a full queue keeps one busy.
pub(crate) const SUPERVISORS: usize = 256;
/// For process 1 to say whose a connection is, which it does before the program can use it.
pub(crate) const ANNOUNCEMENT: Duration = seconds(5);
/// Between process 1's looks at what the host has changed under the confinement.
pub(crate) const UPKEEP: Duration = Duration::from_millis(250);
/// Questions of different types about one name this close together are one look-up.
pub(crate) const ONE_LOOKUP: Duration = seconds(1);
/// Ports that `--publish auto` takes on the host.
pub(crate) const PUBLISHED_PORTS: usize = 256;

// Keeping the policy

/// Between looks at the sources, and for a changed file to stop changing. Narrowing must apply
/// within a second.
pub(crate) const POLL: Duration = Duration::from_millis(200);
pub(crate) const SETTLE: Duration = Duration::from_millis(40);
/// Between attempts while a source cannot be read.
pub(crate) const RELOAD_RETRY: Duration = seconds(1);
/// How long `allow` and `trust` wait for running proxies.
pub(crate) const ACKNOWLEDGEMENT: Duration = seconds(3);
/// The record of when commands ran: about 9,000 runs.
pub(crate) const HISTORY_SIZE: u64 = 256 * KIB as u64;
/// For a package manager's one read. apt fetches whole indexes.
pub(crate) const PROBE: Duration = seconds(120);
/// How long learned hosts are used before the package manager is asked again.
pub(crate) const LEARNED_LIFE: Duration = seconds(7 * 24 * 3600);
