//! Heads on their way through. Names must agree with the connection, and what belongs to one hop
//! stays on it. Everything else passes as it came.

use fetchfence_policy::{Cleared, Reason, Refusal, Target};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Uri, Version, request, response};

use crate::stop::Stop;

pub(super) const REASON: HeaderName = HeaderName::from_static("fetchfence-reason");

pub(super) fn malformed(detail: &str) -> Stop {
    Stop::Malformed(Refusal::advising(Reason::NotHttp, detail, "send a well-formed proxy request"))
}

pub(super) fn check(head: &request::Parts, cleared: &Cleared) -> Result<(), Stop> {
    let target = cleared.target();
    if head.method == Method::CONNECT {
        let advice = "connect to the final host directly, or give this one a --tunnel rule";
        return Err(Refusal::advising(
            Reason::NotHttp,
            "a CONNECT inside a connection cannot be inspected",
            advice,
        )
        .into());
    }
    if let Some(authority) =
        head.uri.authority().filter(|authority| !cleared.is_named_by(authority.as_str()))
    {
        return Err(
            Refusal::name_mismatch(target, "the request's authority", authority.as_str()).into()
        );
    }
    let mut hosts = head.headers.get_all(header::HOST).iter();
    if let Some(host) = hosts.next().map(|host| host.to_str().unwrap_or_default())
        && !cleared.is_named_by(host)
    {
        return Err(Refusal::name_mismatch(target, "the Host header", host).into());
    }
    if hosts.next().is_some() {
        return Err(malformed("the request has two Host headers"));
    }
    if !head.uri.path().starts_with('/') && (head.uri != "*" || head.method != Method::OPTIONS) {
        return Err(malformed("the request has no path"));
    }
    // We frame the body afresh, which is right only if chunking was its one transfer coding.
    let mut codings = head.headers.get_all(header::TRANSFER_ENCODING).iter();
    if codings.next().is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
        || codings.next().is_some()
    {
        return Err(malformed("the only transfer coding accepted is chunked"));
    }
    Ok(())
}

/// Puts a checked head into origin form. True if it opens a WebSocket, the one upgrade passed on.
pub(super) fn prepare_request(head: &mut request::Parts, target: &Target) -> bool {
    let headers = &mut head.headers;
    let websocket = head.version == Version::HTTP_11 && names_websocket(headers);
    let trailers = lists(headers, &header::TE, "trailers");
    strip_hop(headers, websocket);
    // Compressed messages could not be scanned.
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    if trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if !headers.contains_key(header::HOST) {
        let host = head.uri.authority().map_or_else(|| target.brief(), ToString::to_string);
        headers.extend(HeaderValue::try_from(host).ok().map(|host| (header::HOST, host)));
    }
    if head.uri.authority().is_some() {
        head.uri = match head.uri.path_and_query() {
            Some(path) if path.as_str().starts_with('/') => path.clone().into(),
            // `http://host?query` has no path of its own.
            _ => head
                .uri
                .query()
                .and_then(|query| format!("/?{query}").parse::<Uri>().ok())
                .unwrap_or_default(),
        };
    }
    websocket
}

pub(super) fn prepare_response(head: &mut response::Parts, websocket: bool) {
    // With both, the length is void (RFC 9112 §6.3).
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    strip_hop(&mut head.headers, websocket);
    // hyper steps down for an older client by itself.
    head.version = Version::HTTP_11;
}

pub(super) fn names_websocket(headers: &HeaderMap) -> bool {
    lists(headers, &header::UPGRADE, "websocket")
}

pub(super) fn expects_continue(headers: &HeaderMap) -> bool {
    lists(headers, &header::EXPECT, "100-continue")
}

/// NTLM and Negotiate sign a connection in, and not a request.
pub(super) fn signs_connection_in(headers: &HeaderMap) -> bool {
    let scheme = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().split(|&b| b == b' ').next());
    scheme.is_some_and(|scheme| {
        scheme.eq_ignore_ascii_case(b"ntlm") || scheme.eq_ignore_ascii_case(b"negotiate")
    })
}

fn strip_hop(headers: &mut HeaderMap, websocket: bool) {
    let named: Vec<_> = items(headers, &header::CONNECTION).collect();
    let stays_here = |name: &&HeaderName| match name.as_str() {
        "connection"
        | "keep-alive"
        | "proxy-connection"
        | "proxy-authorization"
        | "proxy-authenticate"
        | "te"
        | "transfer-encoding"
        | "upgrade" => true,
        // One would invite the client to go around us over QUIC; the other is ours alone to send.
        "alt-svc" | "fetchfence-reason" => true,
        // Judged already, so `Connection` may not take them away.
        "host" | "content-length" | "content-encoding" => false,
        name => named.iter().any(|item| item.eq_ignore_ascii_case(name)),
    };
    let doomed: Vec<_> = headers.keys().filter(stays_here).cloned().collect();
    doomed.into_iter().for_each(|name| drop(headers.remove(name)));
    if websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn lists(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(wanted))
}

fn items<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a str> + use<'a> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}
