//! The kernel's table of TCP sockets, for the network namespace of whoever asks.

/// From the kernel's tables, since trying the port would be a connection that no rule allowed.
pub(super) fn is_listening(port: u16) -> bool {
    let wanted = format!(":{port:04X}");
    let listens = |line: &str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, "0A", ..] if local.ends_with(&wanted));
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .iter()
        .any(|table| std::fs::read_to_string(table).is_ok_and(|text| text.lines().any(listens)))
}
