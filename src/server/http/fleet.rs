//! `/fleet/*`.

use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, Responder, web};
use actix_web_lab::sse::{Data, Event, Sse};
use fleetmind_actors::fleet::{Change, JoinError, Link, Member, Registry, Status};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::body::{keep_connection, read_body};
use super::caller::{Right, admit};
use super::{ServerState, actor_failure, busy, refusal};
use crate::fleet::ROSTER_TIMEOUT;
use crate::server::audit::Caller;
use crate::server::toolbox::{PeerQuestion, answer_peer};

/// Without writes, a subscriber that has gone would go unnoticed. The console takes a longer silence for a dead link.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub(super) type Answer = Result<HttpResponse, HttpResponse>;

pub(super) fn routes(config: &mut web::ServiceConfig) {
    config
        .service(web::resource("/fleet/join").post(|request, body, state| respond(join(request, body, state))))
        .service(web::resource("/fleet/call").post(|request, body, state| respond(call(request, body, state))))
        .service(web::resource("/fleet/peers").get(|request, state| respond(peers(request, state))))
        .service(web::resource("/fleet/self").get(|request, state| respond(describe_self(request, state))))
        .service(web::resource("/fleet/events").get(|request, state| respond(events(request, state))));
}

pub(super) async fn respond(answer: impl Future<Output = Answer>) -> HttpResponse {
    answer.await.unwrap_or_else(|refusal| refusal)
}

pub(super) async fn admit_to_fleet<'n>(
    request: &HttpRequest,
    state: &'n ServerState,
    right: Right,
) -> Result<(Caller, &'n dyn Link), HttpResponse> {
    let caller = admit(request, state, right).await?;
    match &state.toolbox().fleet().link {
        Some(link) => Ok((caller, link.as_ref())),
        None => Err(refusal(HttpResponse::NotFound(), "this node is not in a fleet; start it with --fleet")),
    }
}

pub(super) async fn parse_body<T: DeserializeOwned>(
    request: &HttpRequest,
    body: web::Payload,
) -> Result<T, HttpResponse> {
    crate::text::json::parse(&read_body(request, body).await?).map_err(|why| refusal(HttpResponse::BadRequest(), &why))
}

fn overloaded(why: &str) -> HttpResponse {
    refusal(busy(), why)
}

async fn join(request: HttpRequest, body: web::Payload, state: web::Data<ServerState>) -> Answer {
    let (_, link) = admit_to_fleet(&request, &state, Right::Join).await?;
    match link.handle_join(parse_body(&request, body).await?).await {
        Ok(response) => Ok(HttpResponse::Ok().json(response)),
        Err(JoinError::Refused(why)) => Err(refusal(HttpResponse::BadRequest(), &why)),
        Err(JoinError::Registry(error)) => Err(actor_failure(error)),
    }
}

async fn call(request: HttpRequest, body: web::Payload, state: web::Data<ServerState>) -> Answer {
    let (caller, _) = admit_to_fleet(&request, &state, Right::Join).await?;
    let question = PeerQuestion::parse(&read_body(&request, body).await?);
    let question = question.map_err(|why| refusal(HttpResponse::BadRequest(), &why))?;
    Ok(HttpResponse::Ok().json(answer_peer(state.toolbox(), &caller, question).await))
}

async fn wanted_registry(state: &ServerState) -> Result<&Registry, HttpResponse> {
    let registry = &state.toolbox().fleet().registry;
    registry.prepare_roster(ROSTER_TIMEOUT).await.map_err(actor_failure)?;
    Ok(registry)
}

async fn peers(request: HttpRequest, state: web::Data<ServerState>) -> Answer {
    admit_to_fleet(&request, &state, Right::Observe).await?;
    let members = wanted_registry(&state).await?.members().await.map_err(actor_failure)?;
    let alive = members.into_iter().filter(|member| member.status == Status::Alive);
    Ok(HttpResponse::Ok().json(json!({"peers": alive.map(|member| member.peer).collect::<Vec<_>>()})))
}

/// Tells a command on the same host whether it can ask the fleet through this node. A lone node serves this too.
async fn describe_self(request: HttpRequest, state: web::Data<ServerState>) -> Answer {
    admit(&request, &state, Right::Observe).await?;
    Ok(HttpResponse::Ok()
        .json(json!({"in_fleet": state.toolbox().fleet().link.is_some(), "subject": state.input_paths})))
}

/// A lone node serves this too, as a fleet of one.
async fn events(request: HttpRequest, state: web::Data<ServerState>) -> Answer {
    admit(&request, &state, Right::Observe).await?;
    let subscription = wanted_registry(&state).await?.subscribe().await.map_err(actor_failure)?;
    let subscription = subscription.ok_or_else(|| overloaded("this node has too many subscribers"))?;
    keep_connection(&request);
    let held = request.clone();
    // The stream holds the request, so that the connection counts as busy for as long as the stream lasts.
    let subscription = subscription.inspect(move |_| {
        let _keeps_its_connection = &held;
    });
    let events =
        Sse::from_stream(subscription.map(|news| event(news.change, &news.member))).with_keep_alive(KEEP_ALIVE);
    Ok(events.customize().insert_header(("x-accel-buffering", "no")).respond_to(&request).map_into_boxed_body())
}

fn event(change: Change, member: &Member) -> serde_json::Result<Event> {
    let name = match change {
        Change::PeerAdded => "peer_added",
        Change::PeerRemoved => "peer_removed",
        Change::Heartbeat => "heartbeat",
    };
    Ok(Data::new_json(member)?.event(name).into())
}
