//! The metrics port: `/metrics` and `/healthz`. It changes nothing, and proxies nothing.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::pages;
use crate::fence::Fence;
use crate::inspect::{self, Answer, Reply, Via};
use crate::{limits, lock};

/// Descriptors that are held only to be closed when a connection needs one and none is free.
type Spares = Arc<Mutex<Vec<OwnedFd>>>;

pub(crate) async fn serve_admin(fence: Arc<Fence>, listener: TcpListener) {
    let (spares, room) = (Spares::default(), Arc::new(Semaphore::new(limits::SCRAPERS)));
    loop {
        let mut tcp = accept(&listener, &spares).await;
        let Ok(place) = room.clone().try_acquire_owned() else { continue };
        let (fence, spares) = (fence.clone(), spares.clone());
        tokio::spawn(async move {
            let respond = |request: http::Request<_>| {
                std::future::ready(Answer::<()>::from(page(&fence, request.uri().path())))
            };
            inspect::serve_http1(&fence, &mut tcp, Via::Front, respond).await;
            let _ = tcp.shutdown().await;
            // Closed, it would go to whichever client has waited longest.
            let mut spares = lock(&spares);
            if spares.len() < limits::SPARE_DESCRIPTORS {
                spares.extend(tcp.into_std().map(OwnedFd::from));
            }
            drop(place);
        });
    }
}

async fn accept(listener: &TcpListener, spares: &Spares) -> TcpStream {
    let reserve = || {
        let mut spares = lock(spares);
        let wanted = limits::SPARE_DESCRIPTORS.saturating_sub(spares.len());
        spares.extend((0..wanted).map_while(|_| listener.as_fd().try_clone_to_owned().ok()));
    };
    loop {
        reserve();
        if let Ok((tcp, _)) = listener.accept().await {
            return tcp;
        }
        // The error comes even if nobody is waiting, so this attempt must not wait either.
        lock(spares).pop();
        match listener.accept().now_or_never() {
            Some(Ok((tcp, _))) => return tcp,
            Some(Err(_)) => tokio::time::sleep(limits::ACCEPT_PAUSE).await,
            None => {}
        }
    }
}

fn page(fence: &Fence, path: &str) -> Response<Reply> {
    match path {
        "/metrics" => match fence.audit.metrics.render() {
            Ok(text) => {
                let mut response = inspect::text(StatusCode::OK, text);
                response
                    .headers_mut()
                    .insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
                response
            }
            Err(error) => inspect::text(StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
        },
        "/healthz" => pages::health(fence),
        _ => inspect::text(
            StatusCode::NOT_FOUND,
            "fetchfence serves /metrics and /healthz here\n".into(),
        ),
    }
}
