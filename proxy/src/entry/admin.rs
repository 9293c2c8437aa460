//! The metrics port: `/metrics` and `/healthz`. It changes nothing, and proxies nothing.

use std::sync::Arc;

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use tokio::net::TcpListener;

use crate::fence::Fence;
use crate::inspect::{self, Answer, Reply, Via};

pub(crate) async fn serve_admin(fence: Arc<Fence>, listener: TcpListener) {
    loop {
        let ((tcp, _), fence) = (super::accept(&listener).await, fence.clone());
        tokio::spawn(async move {
            let respond = |request: http::Request<_>| {
                std::future::ready(Answer::<()>::from(page(&fence, request.uri().path())))
            };
            inspect::serve_http1(&fence, tcp, Via::Front, respond).await;
        });
    }
}

fn page(fence: &Fence, path: &str) -> Response<Reply> {
    let unwell = |why: &str| inspect::text(StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n"));
    match path {
        "/metrics" => match fence.audit.metrics.render() {
            Ok(text) => {
                let mut response = inspect::text(StatusCode::OK, text);
                response
                    .headers_mut()
                    .insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
                response
            }
            Err(error) => unwell(&error.to_string()),
        },
        "/healthz" if !fence.audit.is_recording() => unwell("the audit log cannot be written"),
        "/healthz" => inspect::text(StatusCode::OK, "ok\n".into()),
        _ => inspect::text(
            StatusCode::NOT_FOUND,
            "fetchfence serves /metrics and /healthz here\n".into(),
        ),
    }
}
