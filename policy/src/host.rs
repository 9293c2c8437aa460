//! The one host parser. A [`Host`] has a single spelling, so the name judged is the name dialled.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use idna::AsciiDenyList;

/// RFC 1035 §2.3.4, without the final dot.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
/// Unicode text can be longer than the name that it maps to, but not without bound.
const MAX_SPELLING: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(Name),
    Ip(IpAddr),
}

/// A DNS name in lower-case ASCII, without a final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Arc<str>);

/// Where a client asked to go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadHost {
    #[error("the host is empty or has an empty label")]
    Empty,
    #[error("the host or one of its labels is too long")]
    TooLong,
    #[error("the host holds a character that no name can have")]
    Character,
    #[error("the host ends in a number but is not an IPv4 address")]
    Ipv4,
    #[error("brackets must hold an IPv6 address, with no zone")]
    Ipv6,
    #[error("the port must be a number from 1 to 65535")]
    Port,
}

impl Host {
    /// Parses a name, an IPv4 address in any spelling that URLs allow, or `[IPv6]`.
    pub fn parse(text: &str) -> Result<Self, BadHost> {
        if let Some(rest) = text.strip_prefix('[') {
            let address = rest.strip_suffix(']').and_then(|inner| inner.parse::<Ipv6Addr>().ok());
            return address.map(|address| IpAddr::V6(address).into()).ok_or(BadHost::Ipv6);
        }
        let ascii = to_ascii(text)?;
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        check_labels(name)?;
        if !ends_in_number(name) {
            return Ok(Self::Name(Name(name.into())));
        }
        match url::Host::parse(name) {
            Ok(url::Host::Ipv4(address)) => Ok(Self::Ip(address.into())),
            _ => Err(BadHost::Ipv4),
        }
    }

    /// The text that patterns are matched against: IPv6 has its brackets.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Name(name) => name.as_str().into(),
            Self::Ip(IpAddr::V4(address)) => address.to_string().into(),
            Self::Ip(IpAddr::V6(address)) => format!("[{address}]").into(),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.is_localhost() || matches!(self, Self::Ip(address) if address.is_loopback())
    }

    /// Whether this is `localhost` or a name under it (RFC 6761 §6.3).
    pub fn is_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if is_under_localhost(name.as_str()))
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Ip(address.to_canonical())
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().into(), port: address.port() }
    }
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Target {
    /// Parses `host[:port]`. Without `default_port`, the port is required.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Result<Self, BadHost> {
        let (host, port) = split_port(authority)?;
        Ok(Self { host: Host::parse(host)?, port: port.or(default_port).ok_or(BadHost::Port)? })
    }

    /// Whether a `Host` header or `:authority` names this target. It may leave the port out.
    pub(crate) fn is_named_by(&self, authority: &str) -> bool {
        split_port(authority).is_ok_and(|(host, port)| {
            port.is_none_or(|port| port == self.port)
                && (host == self.host.text() || Host::parse(host).as_ref() == Ok(&self.host))
        })
    }

    /// The host, with the port unless it is one of the web's two.
    pub fn brief(&self) -> String {
        match self.port {
            80 | 443 => self.host.to_string(),
            _ => self.to_string(),
        }
    }
}

impl Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(crate) fn split_port(authority: &str) -> Result<(&str, Option<u16>), BadHost> {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => {
            let digits_only = port.bytes().all(|b| b.is_ascii_digit());
            let port = port.parse().ok().filter(|&port| digits_only && port != 0);
            Ok((host, Some(port.ok_or(BadHost::Port)?)))
        }
        _ => Ok((authority, None)),
    }
}

/// Maps case, width and Unicode as URLs do. Stars pass through.
pub(crate) fn to_ascii(text: &str) -> Result<Cow<'_, str>, BadHost> {
    if text.len() > MAX_SPELLING {
        return Err(BadHost::TooLong);
    }
    idna::domain_to_ascii_cow(text.as_bytes(), AsciiDenyList::URL).map_err(|_| BadHost::Character)
}

pub(crate) fn check_labels(name: &str) -> Result<(), BadHost> {
    let legal = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'_';
    name.split('.').try_for_each(|label| match label.len() {
        0 => Err(BadHost::Empty),
        length if length > MAX_LABEL || name.len() > MAX_NAME => Err(BadHost::TooLong),
        _ if !label.bytes().all(legal) => Err(BadHost::Character),
        _ => Ok(()),
    })
}

pub(crate) fn is_under_localhost(name: &str) -> bool {
    name.rsplit('.').next() == Some("localhost")
}

/// The URL Standard's test for a host that must be read as an IPv4 address.
fn ends_in_number(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|b| b.is_ascii_hexdigit()),
        None => last.bytes().all(|b| b.is_ascii_digit()),
    }
}
