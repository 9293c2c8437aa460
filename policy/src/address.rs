//! Address classes, after the IANA special-purpose registries. Only global unicast is unguarded.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressClass {
    Global,
    Loopback,
    Private,
    LinkLocal,
    /// Carrier-grade NAT, which VPN overlays use too.
    Shared,
    /// A cloud's instance metadata or credential service.
    Metadata,
    /// An IPv6 address that a gateway turns into this IPv4 one.
    Wrapped(Ipv4Addr),
    /// Unspecified, multicast, broadcast, documentation, benchmarking or unassigned.
    Reserved,
}

/// The first match counts.
const RANGES: [(AddressClass, &[&str]); 7] = [
    (
        AddressClass::Metadata,
        &[
            "169.254.169.254/32", // most clouds
            "169.254.170.2/32",   // Amazon ECS
            "169.254.170.23/32",  // Amazon EKS
            "169.254.0.23/32",    // Tencent
            "169.254.42.42/32",   // Scaleway
            "100.100.100.200/32", // Alibaba
            "168.63.129.16/32",   // Azure's wire server
            "192.0.0.192/32",     // Oracle
            "fd00:ec2::254/128",
            "fd00:ec2::23/128",
            "fd20:ce::254/128",
            "fd00:c1::a9fe:a9fe/128",
            "fd00:42::42/128",
            "fd00:a9fe:a9fe::1/128",
            "fe80::a9fe:a9fe/128",
        ],
    ),
    (AddressClass::Loopback, &["127.0.0.0/8", "::1/128"]),
    (
        AddressClass::Private,
        &["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"],
    ),
    (AddressClass::LinkLocal, &["169.254.0.0/16", "fe80::/10"]),
    (AddressClass::Shared, &["100.64.0.0/10"]),
    (
        AddressClass::Reserved,
        &[
            "0.0.0.0/8",
            "192.0.0.0/24",
            "192.0.2.0/24",
            "192.88.99.0/24",
            "198.18.0.0/15",
            "198.51.100.0/24",
            "203.0.113.0/24",
            "224.0.0.0/3",
            "2001::/23",
            "2001:db8::/32",
            "3fff::/20",
        ],
    ),
    (AddressClass::Global, &["0.0.0.0/0", "2000::/3"]),
];

static TABLE: LazyLock<Vec<(IpNet, AddressClass)>> = LazyLock::new(|| {
    let parse = |range: &str| range.parse().expect("the table holds valid ranges");
    RANGES
        .iter()
        .flat_map(|(class, ranges)| ranges.iter().map(|range| (parse(range), *class)))
        .collect()
});

impl AddressClass {
    pub fn of(address: IpAddr) -> Self {
        let address = address.to_canonical();
        if let IpAddr::V6(address) = address
            && let Some(inner) = wrapped_ipv4(address)
        {
            return Self::Wrapped(inner);
        }
        let row = TABLE.iter().find(|(range, _)| range.contains(&address));
        row.map_or(Self::Reserved, |(_, class)| *class)
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Global => "this machine's own address",
            Self::Loopback => "a loopback address",
            Self::Private => "a private address",
            Self::LinkLocal => "a link-local address",
            Self::Shared => "a carrier-grade NAT address",
            Self::Metadata => "a cloud metadata address",
            Self::Wrapped(_) => "an IPv4 address wrapped in IPv6",
            Self::Reserved => "a reserved address",
        }
    }
}

fn wrapped_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let bits = address.to_bits();
    let inner = match address.segments() {
        _ if address.is_loopback() || address.is_unspecified() => return None,
        // Compatible (RFC 4291), translated (RFC 2765), NAT64 (RFC 6052, 8215), ISATAP (RFC 5214).
        [0, 0, 0, 0, 0 | 0xffff, 0, ..] | [0x64, 0xff9b, ..] | [.., 0 | 0x200, 0x5efe, _, _] => {
            bits
        }
        // 6to4 (RFC 3056).
        [0x2002, ..] => bits >> 80,
        // Teredo (RFC 4380).
        [0x2001, 0, ..] => !bits,
        _ => return None,
    };
    Some(Ipv4Addr::from_bits(inner as u32))
}
