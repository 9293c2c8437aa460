//! The metrics port: `/metrics` and `/healthz`. It changes nothing, and proxies nothing.

use std::os::fd::AsFd;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::pages;
use crate::fence::Fence;
use crate::inspect::{self, Answer, Reply, Via};
use crate::limits;

pub(crate) async fn serve_admin(fence: Arc<Fence>, listener: TcpListener) {
    let (mut spares, room) = (Vec::new(), Arc::new(Semaphore::new(limits::SCRAPERS)));
    loop {
        let wanted = limits::SPARE_DESCRIPTORS - spares.len();
        spares.extend((0..wanted).map_while(|_| listener.as_fd().try_clone_to_owned().ok()));
        let mut accepted = listener.accept().await;
        while accepted.is_err() {
            if spares.pop().is_none() {
                tokio::time::sleep(limits::ACCEPT_PAUSE).await;
            }
            accepted = listener.accept().await;
        }
        let (Ok((tcp, _)), Ok(place)) = (accepted, room.clone().try_acquire_owned()) else {
            continue;
        };
        let fence = fence.clone();
        tokio::spawn(async move {
            let respond = |request: http::Request<_>| {
                std::future::ready(Answer::<()>::from(page(&fence, request.uri().path())))
            };
            inspect::serve_http1(&fence, tcp, Via::Front, respond).await;
            drop(place);
        });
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
