//! An inspected connection: TLS with our certificate if the client starts it, then HTTP.

use std::io;
use std::sync::Arc;

use rustls::AlertDescription;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::server::StartHandshake;

use super::server::{self, Served, Via};
use super::{Site, request};
use crate::limits;
use crate::relay::{self, Opening, Socket, Tls};
use crate::stop::{Failure, FailureKind, Stop, tls_error};

pub(crate) async fn connection(site: Site, socket: Socket, opening: Opening) {
    let site = Arc::new(site);
    let outcome = match opening {
        Opening::Nothing => Ok(()),
        Opening::Http2 | Opening::Other => {
            Box::pin(serve(&site, socket, false, opening == Opening::Http2)).await
        }
        Opening::Tls => match Box::pin(handshake(&site, socket)).await {
            Ok(tls) => {
                let http2 = tls.is_http2();
                serve(&site, tls, true, http2).await
            }
            Err(stop) => Err(stop),
        },
    };
    if let Err(stop) = outcome {
        site.record(Some(stop));
    }
}

async fn handshake(site: &Site, mut socket: Socket) -> Result<Tls, Stop> {
    let (hello, taken) =
        relay::read_hello(&mut socket.ahead, &mut socket.tcp, &site.cleared()).await?;
    socket.ahead.consume(taken);
    let config = site.caller.fence.leaves.server_config(&site.target.host);
    let config =
        config.map_err(|error| FailureKind::Cut.caused_by("cannot make a certificate", &error))?;
    let handshake = StartHandshake::from_parts(hello, socket).into_stream(config);
    let outcome = tokio::time::timeout(limits::GREETING, handshake).await;
    outcome.unwrap_or_else(|elapsed| Err(elapsed.into())).map(Tls::to_client).map_err(|error| {
        match tls_error(&error) {
            Some(rustls::Error::NoApplicationProtocol) => {
                site.cleared().not_http("the client offers no HTTP inside TLS").into()
            }
            _ => handshake_failure(&error).into(),
        }
    })
}

fn handshake_failure(error: &io::Error) -> Failure {
    use AlertDescription::{
        BadCertificate, CertificateUnknown, DecryptError, UnknownCA, UnsupportedCertificate,
    };
    match tls_error(error) {
        Some(rustls::Error::AlertReceived(
            UnknownCA | BadCertificate | CertificateUnknown | UnsupportedCertificate | DecryptError,
        ))
        // OpenSSL sends that alert in the clear, where rustls expects it encrypted.
        | Some(rustls::Error::DecryptError) => {
            FailureKind::ClientRejectedCertificate.because("the client rejected our certificate")
        }
        _ => FailureKind::ClientAbandonedHandshake
            .caused_by("the client left the TLS handshake, perhaps over our certificate", error),
    }
}

async fn serve<T>(site: &Arc<Site>, io: T, tls: bool, http2: bool) -> Result<(), Stop>
where
    T: AsyncRead + AsyncWrite + Unpin,
{
    let fence = &site.caller.fence;
    let not_http = || site.cleared().not_http("the client's bytes are not HTTP");
    if http2 {
        let respond = |request| {
            let site = site.clone();
            async move { request::inside(&site, tls, request).await.response }
        };
        let outcome = Box::pin(server::serve_http2(site, io, respond)).await;
        let cause = outcome.as_ref().err().and_then(std::error::Error::source);
        let garbled =
            cause.and_then(|cause| cause.downcast_ref()).is_some_and(h2::Error::is_library);
        return if garbled && site.requests() == 0 { Err(not_http().into()) } else { Ok(()) };
    }
    match server::serve_http1(fence, io, Via::Inside, |request| request::inside(site, tls, request))
        .await
    {
        Served::Ended => Ok(()),
        Served::Unreadable(error) => {
            Err(server::unreadable(&error).unwrap_or_else(not_http).into())
        }
        Served::Upgraded(handover, io, rest) => {
            Box::pin(handover.relay(io, rest)).await;
            Ok(())
        }
    }
}
