//! The proxy's own port: SOCKS5, CONNECT, requests with an absolute URL, and our own pages.

use std::sync::Arc;

use fetchfence_policy::{Reason, Refusal, Target};
use http::header::{CONNECTION, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::timeout;

use super::passage::{self, Opened};
use super::{Client, Entry, socks};
use crate::audit::Subject;
use crate::fence::Fence;
use crate::inspect::{self, Answer, Caller, Handover, Reply, Served, Via};
use crate::limits;
use crate::relay::Socket;
use crate::stop::Stop;

/// `.invalid` never resolves (RFC 6761), so the name can be nobody else's.
pub(crate) const OWN_HOST: &str = "fetchfence.invalid";

enum Next {
    Passage(Box<Opened>),
    WebSocket(Handover),
}

pub(super) async fn serve(
    fence: Arc<Fence>,
    client: Arc<Client>,
    mut socket: Socket,
    admitted: bool,
) {
    let caller = Caller { fence, client, entry: Entry::Http };
    let greeting = timeout(limits::GREETING, socket.ahead.fill(&mut socket.tcp));
    let Some(Ok(Ok(1..))) = caller.fence.draining.run_until_cancelled(greeting).await else {
        return;
    };
    if socket.ahead.bytes()[0] == socks::VERSION {
        let barred = (!admitted).then(|| not_admitted(&caller));
        if let Some(opened) =
            Box::pin(socks::open(Caller { entry: Entry::Socks, ..caller }, &mut socket, barred))
                .await
        {
            Box::pin(passage::carry(opened, socket)).await;
        }
        return;
    }
    let respond = |request| respond(&caller, request, admitted);
    // Boxed, so that a tunnel does not keep the room that HTTP needed.
    match Box::pin(inspect::serve_http1(&caller.fence, socket, Via::Front, respond)).await {
        Served::Ended => {}
        Served::Unreadable(error) => {
            let refusal = inspect::unreadable(&error).unwrap_or_else(|| {
                let advice = "give clients the proxy's URL with the scheme http://";
                Refusal::advising(
                    Reason::NotHttp,
                    format!("the request is malformed: {error}"),
                    advice,
                )
            });
            caller.begin(Subject::default()).stopped(&Stop::Malformed(refusal));
        }
        Served::Upgraded(next, mut socket, rest) => {
            socket.unread(&rest);
            match next {
                Next::Passage(opened) => passage::carry(*opened, socket).await,
                Next::WebSocket(handover) => {
                    Box::pin(handover.relay(socket, Default::default())).await
                }
            }
        }
    }
}

async fn respond(caller: &Caller, request: Request<Incoming>, admitted: bool) -> Answer<Next> {
    if !admitted {
        let refusal = not_admitted(caller);
        return closing(inspect::stopped(&caller.begin(Subject::default()), &refusal.into()))
            .into();
    }
    if request.method() == Method::CONNECT {
        return Box::pin(connect(Caller { entry: Entry::Connect, ..caller.clone() }, request))
            .await;
    }
    if request.uri().host() == Some(OWN_HOST) {
        return own_page(caller, request.uri().path()).into();
    }
    let Answer { response, then } = inspect::absolute(caller, request).await;
    Answer { response, then: then.map(Next::WebSocket) }
}

async fn connect(caller: Caller, request: Request<Incoming>) -> Answer<Next> {
    // The whole text, since `Authority` drops a bad port and a user name without a word.
    let target = Target::parse(&request.uri().to_string(), None);
    let exchange = caller.begin(Subject { target: target.clone().ok(), ..Subject::default() });
    let opened = async { passage::open(caller, target?, &exchange).await };
    match opened.await {
        Ok(opened) => {
            exchange.answered(StatusCode::OK);
            Answer {
                response: Response::new(Reply::default()),
                then: Some(Next::Passage(Box::new(opened))),
            }
        }
        // Bytes sent along with the CONNECT must not be read as another request.
        Err(stop) => closing(inspect::stopped(&exchange, &stop)).into(),
    }
}

fn not_admitted(caller: &Caller) -> Refusal {
    let detail = format!("{} is not among this proxy's clients", caller.client.ip());
    Refusal::advising(Reason::NotAllowed, detail, "start fetchfence with --allow-client CIDR")
}

fn own_page(caller: &Caller, path: &str) -> Response<Reply> {
    match path {
        "/ca.pem" => {
            inspect::text(StatusCode::OK, caller.fence.leaves.authority().certificate_pem())
        }
        "/why" => inspect::text(StatusCode::OK, caller.fence.audit.why(caller.client.ip())),
        "/credentials" => inspect::text(
            StatusCode::OK,
            caller
                .fence
                .secrets
                .credentials
                .names()
                .iter()
                .map(|name| format!("{name}\n"))
                .collect(),
        ),
        _ => inspect::text(
            StatusCode::NOT_FOUND,
            "fetchfence serves /ca.pem, /credentials and /why\n".into(),
        ),
    }
}

fn closing(mut response: Response<Reply>) -> Response<Reply> {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
