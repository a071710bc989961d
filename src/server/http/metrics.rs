//! `/metrics`.

use std::convert::Infallible;
use std::time::Duration;

use actix_web::web::Bytes;
use actix_web::{HttpRequest, HttpResponse, web};
use fleetmind_actors::fleet::Status;
use futures_util::stream;
use tokio::sync::Semaphore;

use super::body::keep_connection;
use super::caller::{Right, admit, header_text};
use super::{ServerState, actor_failure, busy, refusal};
use crate::fleet::Fleet;
use crate::server::metrics::{self, gather};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Prometheus's own default.
const DEFAULT_TIMEOUT_SECONDS: f64 = 10.0;
const MAX_TIMEOUT_SECONDS: f64 = 60.0;
/// The share of a scrape's timeout that is spent on waiting for findings. The rest is for writing and sending them.
const WAITING_SHARE: f64 = 0.6;
const CHUNK_BYTES: usize = 64 << 10;
/// Each scrape of a fleet holds its whole text until that has been sent.
static FLEET_SCRAPES: Semaphore = Semaphore::const_new(4);

pub(super) async fn handle(request: HttpRequest, state: web::Data<ServerState>) -> HttpResponse {
    scrape(request, &state).await.unwrap_or_else(|refusal| refusal)
}

async fn scrape(request: HttpRequest, state: &ServerState) -> Result<HttpResponse, HttpResponse> {
    admit(&request, state, Right::Observe).await?;
    let is_of_fleet = is_of_fleet(request.query_string()).map_err(|why| refusal(HttpResponse::BadRequest(), why))?;
    let wait = time_to_wait(header_text(&request, "x-prometheus-scrape-timeout-seconds").as_deref());
    let (toolbox, fleet) = (state.toolbox(), state.toolbox().fleet());
    let failure = |error: &dyn std::error::Error| refusal(HttpResponse::InternalServerError(), &error.to_string());
    let registry = async |health| toolbox.metrics().registry(toolbox.queue_depth(), peers(fleet).await, health);
    if !is_of_fleet {
        let text = metrics::text(&registry(gather::of_this_node(toolbox, wait).await).await);
        return Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).body(text.map_err(|error| failure(&error))?));
    }

    if !fleet.always_keeps_roster {
        let why = "on NATS only a gateway knows of every node; scrape a node that runs with --gateway";
        return Err(refusal(HttpResponse::BadRequest(), why));
    }
    let permit = FLEET_SCRAPES.try_acquire().map_err(|_| refusal(busy(), "too many scrapes of the fleet at once"))?;
    keep_connection(&request);
    let registry = registry(gather::of_fleet(toolbox, wait).await.map_err(actor_failure)?).await;
    // The text of a large fleet takes long enough to write that it would hold up other callers.
    let written = web::block(move || metrics::text(&registry).map(|text| (text, permit))).await;
    let (text, permit) = written.map_err(|error| failure(&error))?.map_err(|error| failure(&error))?;
    // It is sent in chunks, since the server would copy a whole body into its buffer.
    let text = Bytes::from(text);
    let chunks = (0..text.len()).step_by(CHUNK_BYTES).map(move |start| {
        let _held_until_the_end = (&permit, &request);
        Ok::<_, Infallible>(text.slice(start..text.len().min(start + CHUNK_BYTES)))
    });
    Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).streaming(stream::iter(chunks)))
}

fn is_of_fleet(query: &str) -> Result<bool, &'static str> {
    let value = url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "fleet");
    match value.map(|(_, value)| value.to_ascii_lowercase()).as_deref() {
        None | Some("false" | "0") => Ok(false),
        Some("true" | "1") => Ok(true),
        Some(_) => Err("write fleet=true or fleet=false"),
    }
}

fn time_to_wait(timeout_header: Option<&str>) -> Duration {
    let seconds = timeout_header.and_then(|text| text.parse::<f64>().ok()).filter(|seconds| *seconds > 0.0);
    Duration::from_secs_f64(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).min(MAX_TIMEOUT_SECONDS) * WAITING_SHARE)
}

/// The number of other nodes in each status, if that is known. It does not make the node keep a roster: Prometheus may
/// scrape every node, and each would then track all the others.
async fn peers(fleet: &Fleet) -> Option<[(&'static str, usize); 3]> {
    let (roster, keeps_roster) = (fleet.registry.members().await.ok()?, fleet.registry.keeps_roster().await.ok()?);
    let count = |statuses: &[Status]| {
        roster.iter().filter(|member| !member.is_self && statuses.contains(&member.status)).count()
    };
    (keeps_roster && !fleet.has_outage()).then(|| {
        [
            ("alive", count(&[Status::Alive])),
            ("left", count(&[Status::Left])),
            ("lost", count(&[Status::Lost, Status::Unconfirmed])),
        ]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_a_share_of_the_scrapers_timeout() {
        let headers = ["5", "2.500000", "1e300", "inf", "NaN", "-1", "0", "soon"];
        let waits = headers.map(|header| time_to_wait(Some(header)).as_secs_f64());
        assert_eq!(waits, [3.0, 1.5, 36.0, 36.0, 6.0, 6.0, 6.0, 6.0]);
    }
}
