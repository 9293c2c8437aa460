//! Why a request did not go through. A refusal is ours; a failure is the network's or the origin's
//! and never reads as a refusal.

use std::error::Error;
use std::io;

use fetchfence_policy::{BadHost, Refusal};
use http::StatusCode;

#[derive(Clone, Debug)]
pub(crate) enum Stop {
    Refused(Refusal),
    /// Refused as well, but the client's fault: the answer is 400.
    Malformed(Refusal),
    Failed(Failure),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    pub(crate) detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    Dns,
    DnsTimeout,
    Connect,
    ConnectTimeout,
    OriginCertificate,
    OriginTls,
    /// The origin shares no HTTP version with our offer.
    OriginProtocol,
    Response,
    /// An HTTP/2 origin says that it has not acted on the request.
    Unprocessed(h2::Reason),
    ResponseTimeout,
    /// The client does not trust our CA.
    ClientRejectedCertificate,
    ClientAbandonedHandshake,
    /// The exchange ended before its last byte.
    Cut,
}

impl Stop {
    pub(crate) fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) | Self::Malformed(refusal) => Some(refusal),
            Self::Failed(_) => None,
        }
    }
}

impl FailureKind {
    /// The name in the log.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Dns => "dns",
            Self::DnsTimeout => "dns-timeout",
            Self::Connect => "connect",
            Self::ConnectTimeout => "connect-timeout",
            Self::OriginCertificate => "origin-certificate",
            Self::OriginTls | Self::OriginProtocol => "origin-tls",
            Self::Response | Self::Unprocessed(_) => "response",
            Self::ResponseTimeout => "response-timeout",
            Self::ClientRejectedCertificate => "client-rejected-certificate",
            Self::ClientAbandonedHandshake => "client-abandoned-handshake",
            Self::Cut => "cut",
        }
    }

    /// The status, and the error type of RFC 9209.
    pub(crate) fn in_http(self) -> (StatusCode, &'static str) {
        match self {
            Self::Dns => (StatusCode::BAD_GATEWAY, "dns_error"),
            Self::DnsTimeout => (StatusCode::GATEWAY_TIMEOUT, "dns_timeout"),
            Self::Connect => (StatusCode::BAD_GATEWAY, "connection_refused"),
            Self::ConnectTimeout => (StatusCode::GATEWAY_TIMEOUT, "connection_timeout"),
            Self::OriginCertificate => (StatusCode::BAD_GATEWAY, "tls_certificate_error"),
            Self::OriginTls | Self::OriginProtocol => {
                (StatusCode::BAD_GATEWAY, "tls_protocol_error")
            }
            Self::ResponseTimeout => (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout"),
            _ => (StatusCode::BAD_GATEWAY, "http_response_incomplete"),
        }
    }

    pub(crate) fn fix(self) -> Option<&'static str> {
        match self {
            Self::OriginCertificate => {
                Some("if a private CA signed it, start fetchfence with --upstream-ca FILE")
            }
            Self::ClientRejectedCertificate | Self::ClientAbandonedHandshake => Some(
                "make the client trust our CA with eval \"$(fetchfence env)\", or give a client \
                 that pins its certificates --tunnel HOST",
            ),
            _ => None,
        }
    }

    pub(crate) fn because(self, detail: impl Into<String>) -> Failure {
        Failure { kind: self, detail: detail.into() }
    }

    /// A failure whose detail is `context` and the innermost cause of `error`.
    pub(crate) fn caused_by(
        self,
        context: impl std::fmt::Display,
        error: &(dyn Error + 'static),
    ) -> Failure {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last();
        self.because(format!("{context}: {}", cause.unwrap_or(error)))
    }
}

/// The TLS error, if any, that tokio-rustls wrapped.
pub(crate) fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<BadHost> for Stop {
    fn from(error: BadHost) -> Self {
        Self::Refused(error.into())
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
