//! The request of a git fetch, in versions 0 to 2 of the protocol (gitprotocol-pack(5) and
//! gitprotocol-v2(5)).

/// Arguments and capabilities that take no value.
const WORDS: [&str; 23] = [
    "allow-reachable-sha1-in-want",
    "allow-tip-sha1-in-want",
    "deepen-not",
    "deepen-relative",
    "deepen-since",
    "done",
    "filter",
    "include-tag",
    "multi_ack",
    "multi_ack_detailed",
    "no-done",
    "no-progress",
    "ofs-delta",
    "peel",
    "shallow",
    "side-band",
    "side-band-64k",
    "sideband-all",
    "size",
    "symrefs",
    "thin-pack",
    "unborn",
    "wait-for-done",
];
const COMMANDS: [&str; 4] = ["bundle-uri", "fetch", "ls-refs", "object-info"];
const MAX_VALUE: usize = 255;
/// Ref names and the like are free text. This many bytes of them hold about 2,000 refspecs.
const MAX_TEXT: usize = 64 << 10;

pub(super) fn is_fetch(mut body: &[u8]) -> bool {
    let mut text = 0;
    while !body.is_empty() {
        let Some((line, rest)) = packet(body) else { return false };
        match free_text(line.strip_suffix('\n').unwrap_or(line)) {
            Some(length) if text + length <= MAX_TEXT => text += length,
            _ => return false,
        }
        body = rest;
    }
    true
}

/// Splits off one pkt-line. Flush and delimiter packets read as empty.
fn packet(body: &[u8]) -> Option<(&str, &[u8])> {
    let digits = body.get(..4).filter(|digits| digits.iter().all(u8::is_ascii_hexdigit))?;
    let end = match usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()? {
        0 | 1 => 4,
        length => length,
    };
    Some((str::from_utf8(body.get(4..end)?).ok()?, &body[end..]))
}

/// How much free text a line holds, or `None` if it is no part of a fetch.
fn free_text(line: &str) -> Option<usize> {
    match line.split_once(' ') {
        None => capability(line),
        Some(("want", rest)) => {
            let mut words = rest.split(' ');
            words.next().filter(|id| is_object_id(id))?;
            words.map(capability).sum()
        }
        Some(("have" | "shallow" | "oid", id)) => is_object_id(id).then_some(0),
        Some(("deepen" | "deepen-since", number)) => number.parse::<u64>().ok().map(|_| 0),
        Some(("ref-prefix" | "want-ref" | "deepen-not" | "filter" | "packfile-uris", text)) => {
            value(text)
        }
        // Some clients put spaces in their name.
        Some(_) => value(&line.strip_prefix("agent=")?.replace(' ', ".")),
    }
}

fn capability(word: &str) -> Option<usize> {
    match word.split_once('=') {
        None => (word.is_empty() || WORDS.contains(&word)).then_some(0),
        Some(("command", command)) => COMMANDS.contains(&command).then_some(0),
        Some(("object-format", "sha1" | "sha256")) => Some(0),
        Some(("agent" | "session-id" | "promisor-remote", text)) => value(text),
        Some(_) => None,
    }
}

fn value(text: &str) -> Option<usize> {
    let plain = !text.chars().any(|c| c.is_control() || c == ' ');
    (plain && text.len() <= MAX_VALUE).then_some(text.len())
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit())
}
