//! The way of one request: name, head, body if that decides, secrets, address, origin, redirect.

use std::sync::Arc;

use fetchfence_certs::Offer;
use fetchfence_policy::secrets::Treatment;
use fetchfence_policy::{Action, Approval, BodySize, Reason, Refusal, Target};
use http::header::{ACCEPT_ENCODING, HeaderValue};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};

use super::gather::{self, Held};
use super::{Answer, Caller, Handover, Reply, Site, headers, redirect, reply, screen};
use crate::audit::{Exchange, Subject};
use crate::egress::Wire;
use crate::limits;
use crate::stop::{FailureKind, Stop};

/// Where a request is going, and the connection that it is inside of, if any.
struct Destination<'a> {
    target: Target,
    tls: bool,
    site: Option<&'a Site>,
}

/// A request with an absolute URL, on the proxy's own port.
pub(crate) fn absolute<'a>(
    caller: &'a Caller,
    request: Request<Incoming>,
) -> impl Future<Output = Answer<Handover>> + 'a {
    let uri = request.uri();
    let destination = match (uri.scheme_str(), uri.authority()) {
        (Some(scheme @ ("http" | "https" | "ws" | "wss")), Some(authority)) => {
            let tls = matches!(scheme, "https" | "wss");
            let target = Target::parse(authority.as_str(), Some(if tls { 443 } else { 80 }));
            target.map(|target| Destination { target, tls, site: None }).map_err(Stop::from)
        }
        (Some(_), _) => Err(Refusal::advising(
            Reason::NotHttp,
            "the URL's scheme is not HTTP",
            "use an http or https URL",
        )
        .into()),
        (None, _) => {
            Err(headers::malformed("this is a proxy, and the request has no absolute URL"))
        }
    };
    handle(caller, destination, request)
}

/// A request inside a connection to `site`.
pub(super) fn inside<'a>(
    site: &'a Site,
    tls: bool,
    request: Request<Incoming>,
) -> impl Future<Output = Answer<Handover>> + 'a {
    site.note_request();
    handle(
        &site.caller,
        Ok(Destination { target: site.target.clone(), tls, site: Some(site) }),
        request,
    )
}

async fn handle(
    caller: &Caller,
    destination: Result<Destination<'_>, Stop>,
    request: Request<Incoming>,
) -> Answer<Handover> {
    let (head, body) = request.into_parts();
    let size = body.size_hint().exact().filter(|&size| size > 0 || body.is_end_stream());
    let path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    let action = Action::new(
        head.method.clone(),
        path,
        &head.headers,
        size.map_or(BodySize::Unknown, BodySize::Known),
    );
    let target = destination.as_ref().ok().map(|destination| destination.target.clone());
    let redirected_from = target
        .as_ref()
        .and_then(|target| caller.fence.redirects.follow(&caller.client, target, &action));
    let exchange = caller.begin(Subject {
        target,
        action: Some(action.clone()),
        redirected_from,
        aside: None,
    });

    let waits = headers::expects_continue(&head.headers);
    let mut body = Some(body);
    let outcome = match destination {
        Ok(destination) => forward(caller, destination, head, &mut body, &action, &exchange).await,
        Err(stop) => Err(stop),
    };
    outcome.unwrap_or_else(|stop| {
        gather::discard(body.filter(|_| !waits));
        reply::stopped(&exchange, &stop).into()
    })
}

/// `body` is taken only once the request is on its way.
async fn forward(
    caller: &Caller,
    Destination { target, tls, site }: Destination<'_>,
    mut head: Parts,
    body: &mut Option<Incoming>,
    action: &Action,
    exchange: &Arc<Exchange>,
) -> Result<Answer<Handover>, Stop> {
    let fence = &caller.fence;
    fence.audit.check_recording()?;
    let site = site.filter(|site| site.lends_clearance());
    let cleared = match site {
        Some(site) => site.clear(action),
        None => fence.policy().clear(target.clone(), Some(action)).map(Arc::new),
    };
    let refusal = fence
        .approvals
        .is_used()
        .then(|| cleared.clone().and_then(|cleared| cleared.approve(action).map(drop)));
    let (cleared, site) = match refusal {
        // What is granted to this request must not stay with its connection.
        Some(Err(refusal)) => {
            let inherited = site.map(|site| site.cleared().grants().to_vec()).unwrap_or_default();
            (Arc::new(Box::pin(caller.appeal(exchange, &inherited, refusal)).await?), None)
        }
        _ => (cleared?, site),
    };
    exchange.cleared_as(&cleared);
    headers::check(&head, &cleared)?;
    let (approved, held) = match cleared.approve(action)? {
        Approval::Granted(approved) => (approved, Held::default()),
        Approval::IfBodyReads(provisional) => {
            let held = Box::pin(gather::whole(body, provisional.body_limit())).await?;
            (provisional.confirm(&head.headers, held.whole())?, held)
        }
    };
    exchange.allowed_by(approved.warrant().clone(), None);
    let credentials = fence.secrets.credentials.for_host(&target);
    let screened =
        screen::head(&fence.secrets, &credentials, &cleared, approved, action, &head.headers)?;
    let route = match site {
        Some(site) => site.route(&cleared).await?,
        None => fence.route(&cleared).await?,
    };

    let wire = match (tls, head.version == Version::HTTP_2) {
        (true, true) => Wire::Tls(Offer::Either),
        (true, false) => Wire::Tls(Offer::Http1),
        (false, true) => Wire::PlainHttp2,
        (false, false) => Wire::Plain,
    };
    if headers::signs_connection_in(&head.headers) {
        caller.client.keep_apart();
    }
    let websocket = headers::prepare_request(&mut head, &target);
    let allowance = fence.budget.for_host(&target.host);
    let upload = screen::body(&screened, &mut head, held, body, &allowance, exchange).await?;
    let is_old = head.version == Version::HTTP_10;
    let signs_in = screened.treatment() == Treatment::SignIn;
    if signs_in {
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    let request = Request::from_parts(head, upload);
    let sent = fence.egress.send(&screened, &credentials, &route, wire, request, exchange).await;
    // A body that was refused on its way makes the sending fail.
    exchange.refusal().map_or(Ok(()), Err)?;
    let (mut response, lease, echo) = sent?;
    exchange.answered(response.status());

    if response.status().is_redirection()
        && let Some(refusal) =
            Box::pin(redirect::judge(caller, &cleared, action, tls, &response)).await?
    {
        return Ok(refusal.into());
    }
    let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switching && !(websocket && headers::names_websocket(response.headers())) {
        return Err(FailureKind::Response
            .because("the origin switched to a protocol that nobody asked for")
            .into());
    }
    let upgrade = switching.then(|| hyper::upgrade::on(&mut response));
    let (mut head, body) = response.into_parts();
    headers::prepare_response(&mut head, switching);
    if let Some(echo) = &echo {
        echo.mask_headers(&mut head.headers);
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
    }
    let (mut body, mut held) = (Some(body), Held::default());
    if signs_in && head.status.is_success() {
        // The client may use its new token at once.
        held = Box::pin(gather::whole(&mut body, limits::SMALL_BODY)).await?;
        fence.secrets.issued(screened.issued(&held.data));
    }
    let (echo, then) = match upgrade {
        Some(origin) => (
            None,
            Some(Handover {
                origin,
                exchange: exchange.clone(),
                screened: screened.into(),
                allowance,
                echo: echo.map(Box::new),
            }),
        ),
        None => (echo, None),
    };
    let body = Reply::origin(held, body, echo, lease, exchange)?;
    caller.client.set_unframed(is_old && body.size_hint().exact().is_none());
    Ok(Answer { response: Response::from_parts(head, body), then })
}
