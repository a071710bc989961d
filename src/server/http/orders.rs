//! The routes of standing orders: those by which an administrator gives them, and the one by which nodes share them.

use actix_web::{HttpRequest, HttpResponse, web};
use fleetmind_actors::orders::OrderError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::caller::{Right, admit};
use super::fleet::{Answer, admit_to_fleet, parse_body, respond};
use super::{ServerState, actor_failure, refusal};
use crate::fleet::Fleet;

type State = web::Data<ServerState>;

pub(super) fn routes(config: &mut web::ServiceConfig) {
    config
        .service(web::resource("/fleet/orders").post(|request, body, state| respond(exchange(request, body, state))))
        .service(web::resource("/fleet/silences").get(|request, state| respond(silences(request, state))))
        .service(
            web::resource("/fleet/silence")
                .post(|request, body, state| respond(give(request, body, state, Fleet::silence))),
        )
        .service(
            web::resource("/fleet/unsilence")
                .post(|request, body, state| respond(give(request, body, state, Fleet::unsilence))),
        )
        .service(
            web::resource("/fleet/retire")
                .post(|request, body, state| respond(give(request, body, state, Fleet::retire))),
        );
}

fn reply(outcome: Result<impl Serialize, OrderError>) -> HttpResponse {
    match outcome {
        Ok(result) => HttpResponse::Ok().json(result),
        Err(OrderError::Refused(why)) => refusal(HttpResponse::BadRequest(), &why),
        Err(error @ OrderError::NotStored(_)) => refusal(HttpResponse::InsufficientStorage(), &error.to_string()),
        Err(OrderError::Actor(error)) => actor_failure(error),
    }
}

async fn exchange(request: HttpRequest, body: web::Payload, state: State) -> Answer {
    admit_to_fleet(&request, &state, Right::Join).await?;
    Ok(reply(state.toolbox().fleet().orders.receive(parse_body(&request, body).await?).await))
}

async fn silences(request: HttpRequest, state: State) -> Answer {
    admit(&request, &state, Right::Administer).await?;
    Ok(reply(state.toolbox().fleet().list_silences().await))
}

async fn give<Request: DeserializeOwned, Given: Serialize>(
    request: HttpRequest,
    body: web::Payload,
    state: State,
    order: impl AsyncFnOnce(&Fleet, Request) -> Result<Given, OrderError>,
) -> Answer {
    let caller = admit(&request, &state, Right::Administer).await?;
    let given = order(state.toolbox().fleet(), parse_body(&request, body).await?).await;
    if let Ok(given) = &given {
        state.toolbox().audit_order(&caller, request.path().trim_start_matches("/fleet/"), given);
    }
    Ok(reply(given))
}
