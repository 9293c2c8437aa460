//! The proxy's own port: SOCKS5, CONNECT, and requests with an absolute URL.

use std::sync::Arc;

use fetchfence_policy::{Reason, Refusal, Target};
use http::header::{CONNECTION, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::timeout;

use super::passage::{self, Opened};
use super::{Client, Entry, OWN_HOST, pages, socks};
use crate::audit::Subject;
use crate::fence::Fence;
use crate::inspect::{self, Answer, Caller, Handover, Reply, Served, Via};
use crate::limits;
use crate::relay::Socket;
use crate::stop::Stop;

enum Next {
    Passage(Box<Opened>),
    WebSocket(Handover),
}

/// With `barred`, that is the answer to whatever the client asks.
pub(super) async fn serve(
    fence: Arc<Fence>,
    client: Arc<Client>,
    socket: Socket,
    barred: Option<Box<Refusal>>,
) {
    // Each boxed, so that a tunnel does not keep the room that its request needed.
    let caller = Caller { fence, client, entry: Entry::Http };
    let opening = Box::pin(until_opened(caller, socket, barred));
    let carry = |(opened, socket)| Box::pin(passage::carry(opened, socket));
    let Some(carrying) = opening.await.map(carry) else { return };
    carrying.await;
}

/// Serves requests until one opens a passage, or the connection ends.
async fn until_opened(
    caller: Caller,
    mut socket: Socket,
    barred: Option<Box<Refusal>>,
) -> Option<(Opened, Socket)> {
    let greeting = timeout(limits::GREETING, socket.ahead.fill(&mut socket.tcp));
    let Ok(Ok(1..)) = caller.fence.draining.run_until_cancelled(greeting).await? else {
        return None;
    };
    if socket.ahead.bytes()[0] == socks::VERSION {
        let (caller, barred) =
            (Caller { entry: Entry::Socks, ..caller }, barred.map(|refusal| *refusal));
        return Some((socks::open(caller, &mut socket, barred).await?, socket));
    }
    let respond = |request| respond(&caller, request, barred.as_deref());
    match inspect::serve_http1(&caller.fence, socket, Via::Front, respond).await {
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
                Next::Passage(opened) => return Some((*opened, socket)),
                Next::WebSocket(handover) => {
                    Box::pin(handover.relay(socket, Default::default())).await
                }
            }
        }
    }
    None
}

async fn respond(
    caller: &Caller,
    request: Request<Incoming>,
    barred: Option<&Refusal>,
) -> Answer<Next> {
    let is_own = request.method() != Method::CONNECT && request.uri().host() == Some(OWN_HOST);
    match barred {
        // A full proxy can still say how it is, and why it refuses.
        Some(refusal) if !is_own || refusal.reason != Reason::Limit => {
            return closing(inspect::stopped(
                &caller.begin(Subject::default()),
                &refusal.clone().into(),
            ))
            .into();
        }
        _ if is_own => return pages::own(caller, request.uri()).into(),
        _ => {}
    }
    if request.method() == Method::CONNECT {
        return Box::pin(connect(Caller { entry: Entry::Connect, ..caller.clone() }, request))
            .await;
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

fn closing(mut response: Response<Reply>) -> Response<Reply> {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
